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


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s train TEXT OUT_ARPA [--order N] [--keyed]\n       %(prog)s ppl ARPA TEXT [--json] [--keyed]"
    )
    parser.add_argument("action", choices=["train", "ppl"])
    parser.add_argument("files", type=Path, nargs=2, metavar="FILE")
    parser.add_argument(
        "--order", type=int, choices=range(1, 10), default=3, metavar="N", help="for train (default: 3)"
    )
    parser.add_argument("--keyed", action="store_true", help="TEXT is a Kaldi text file, with an id on each line")
    parser.add_argument("--json", action="store_true", help="for ppl: print the figures as JSON")


def _sentences(path: Path, keyed: bool) -> Iterator[list[str]]:
    any_words = False
    for _, line in read_lines(path):
        words = split_fields(line)[keyed:]
        any_words |= bool(words)
        yield words
    if not any_words:
        raise InputError(f"{path}: there are no words in it. Give a text with one sentence a line.")


def execute(arguments: Namespace) -> None:
    if arguments.action == "train":
        _train(arguments, *arguments.files)
    else:
        _measure(arguments, *arguments.files)


def _train(arguments: Namespace, text: Path, arpa: Path) -> None:
    from asrpipe.lang.arpa import write_arpa
    from asrpipe.lang.kneser_ney import train_kneser_ney

    words, tables = train_kneser_ney(_sentences(text, arguments.keyed), arguments.order)
    if arpa.is_dir() or (arpa.exists() and arpa.samefile(text)):
        raise InputError(f"{arpa}: this is a folder, or the text itself. Name a new file for the LM.")
    write_arpa(arpa, words, tables)
    print(f"Wrote {arpa}: " + ", ".join(f"{len(table.words)} {n}-grams" for n, table in enumerate(tables, 1)))


def _measure(arguments: Namespace, arpa: Path, text: Path) -> None:
    from asrpipe.lang.lm_lookup import perplexity
    from asrpipe.lang.lm_store import load_lm
    from asrpipe.progress import log

    figures = perplexity(load_lm(arpa), _sentences(text, arguments.keyed))
    if 2 * figures["oovs"] > figures["words"]:
        log.warning("most words of %s are not in the LM. Is it in another letter case, or --keyed?", text)
    summary = "{sentences} sentences, {words} words, {oovs} OOVs\nlog10 probability {log10_prob:.3f}, "
    summary += "perplexity {ppl:.2f} ({ppl_without_oovs:.2f} without the OOVs)"
    print(json.dumps(figures) if arguments.json else summary.format(**figures))
