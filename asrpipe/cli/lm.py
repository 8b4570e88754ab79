"""Train an interpolated modified Kneser-Ney model, or measure a model's perplexity. TEXT has a sentence a line.

examples:
  asrpipe lm train data/train/text lm.arpa.gz --keyed --order 4
  asrpipe lm ppl lm.arpa.gz data/dev/text --keyed
"""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

from asrpipe.errors import InputError
from asrpipe.files import read_lines, split_fields

_MAX_ORDER = 9
_PERPLEXITY_SUMMARY = (
    "{sentences} sentences, {words} words, {oovs} OOVs\n"
    "log10 probability {log10_prob:.3f}, perplexity {ppl:.2f} ({ppl_without_oovs:.2f} without the OOVs)"
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s train TEXT OUT_ARPA [--order N] [--keyed]\n       %(prog)s ppl ARPA TEXT [--json] [--keyed]"
    )
    parser.add_argument("action", choices=["train", "ppl"])
    parser.add_argument("files", type=Path, nargs=2, metavar="FILE")
    parser.add_argument(
        "--order", type=int, choices=range(1, _MAX_ORDER + 1), default=3, metavar="N", help="for train (default: 3)"
    )
    parser.add_argument("--keyed", action="store_true", help="TEXT is a Kaldi text file, with an id on each line")
    parser.add_argument("--json", action="store_true", help="for ppl: print the figures as JSON")


def execute(arguments: Namespace) -> None:
    if arguments.action == "train":
        text, arpa = arguments.files
        _train(text, arpa, arguments.order, arguments.keyed)
    else:
        arpa, text = arguments.files
        _print_perplexity(arpa, text, arguments.keyed, as_json=arguments.json)


def _train(text: Path, arpa: Path, order: int, keyed: bool) -> None:
    from asrpipe.lang.arpa import write_arpa
    from asrpipe.lang.kneser_ney import train_kneser_ney

    words, tables = train_kneser_ney(_read_sentences(text, keyed), order)
    if arpa.is_dir() or (arpa.exists() and arpa.samefile(text)):
        raise InputError(f"{arpa}: this is a folder, or the text itself. Name a new file for the LM.")
    write_arpa(arpa, words, tables)
    sizes = [f"{len(table.words)} {n}-grams" for n, table in enumerate(tables, 1)]
    print(f"Wrote {arpa}: {', '.join(sizes)}")


def _print_perplexity(arpa: Path, text: Path, keyed: bool, as_json: bool) -> None:
    from asrpipe.lang.lm_lookup import perplexity
    from asrpipe.lang.lm_store import load_lm
    from asrpipe.progress import log

    figures = perplexity(load_lm(arpa), _read_sentences(text, keyed))
    if figures["oovs"] > figures["words"] / 2:
        log.warning("most words of %s are not in the LM. Is it in another letter case, or --keyed?", text)
    print(json.dumps(figures) if as_json else _PERPLEXITY_SUMMARY.format(**figures))


def _read_sentences(path: Path, keyed: bool) -> Iterator[list[str]]:
    """Yield the words of each line. If the file is `keyed`, each line begins with an id, which is dropped."""
    has_words = False
    for _, line in read_lines(path):
        fields = split_fields(line)
        words = fields[1:] if keyed else fields
        if words:
            has_words = True
        yield words
    if not has_words:
        raise InputError(f"{path}: there are no words in it. Give a text with one sentence a line.")
