"""Train an interpolated modified Kneser-Ney model, measure its perplexity, prune it, or mix several.

TEXT has a sentence on each line. Any file may be compressed, and an LM is written so if it is named .gz, .bz2 or .xz.

examples:
  asrpipe lm train books.txt.xz books.arpa.gz --order 4 --vocab-size 100000
  asrpipe lm mix train.arpa books.arpa.gz mixed.arpa.gz --dev data/dev/text --keyed
  asrpipe lm prune mixed.arpa.gz small.arpa.gz --size 500000
  asrpipe lm ppl small.arpa.gz data/dev/text --keyed
"""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from asrpipe.cli.arguments import number_between, positive_int, positive_numbers, refuse_overwriting
from asrpipe.errors import InputError
from asrpipe.files import read_lines, split_fields
from asrpipe.progress import Progress, log

if TYPE_CHECKING:
    from asrpipe.lang.ngram import NgramModel

_MAX_ORDER = 9
_USAGE = {
    "train": "TEXT OUT_ARPA [--order N] [--vocab-size N] [--min-count N] [--keyed]",
    "ppl": "ARPA TEXT [--json] [--keyed]",
    "prune": "ARPA OUT_ARPA (--size N | --threshold T)",
    "mix": "ARPA ARPA... OUT_ARPA (--dev TEXT [--keyed] | --weights W,W...)",
}
_ACTION_OF_OPTION = {"vocab_size": "train", "min_count": "train", "size": "prune", "threshold": "prune"}
_ACTION_OF_OPTION |= {"dev": "mix", "weights": "mix"}
_PERPLEXITY_SUMMARY = (
    "{sentences} sentences, {words} words, {oovs} OOVs\n"
    "log10 probability {log10_prob:.3f}, perplexity {ppl:.2f} ({ppl_without_oovs:.2f} without the OOVs)"
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "\n       ".join(f"%(prog)s {action} {usage}" for action, usage in _USAGE.items())
    add = parser.add_argument
    add("action", choices=_USAGE)
    add("files", type=Path, nargs="+", metavar="FILE")
    add("--keyed", action="store_true", help="TEXT is a Kaldi text file, with an id on each line")
    add("--order", type=int, choices=range(1, _MAX_ORDER + 1), default=3, metavar="N", help="for train (default: 3)")
    add("--vocab-size", type=positive_int, metavar="N", help="for train: all but the commonest N words become <unk>")
    add("--min-count", type=positive_int, metavar="N", help="for train: leave out the n-grams that are rarer")
    add("--json", action="store_true", help="for ppl: print the figures as JSON")
    add("--size", type=positive_int, metavar="N", help="for prune: the most n-grams to keep, the unigrams among them")
    add("--threshold", type=number_between(0, 1), metavar="T", help="for prune: as SRILM's -prune, such as 1e-7")
    add("--dev", type=Path, metavar="TEXT", help="for mix: fit the weights on this text")
    add("--weights", type=positive_numbers, metavar="W,W", help="for mix: a weight for each LM")


def execute(arguments: Namespace) -> None:
    action, files = arguments.action, arguments.files
    has_its_files = len(files) >= 3 if action == "mix" else len(files) == 2
    if not has_its_files:
        raise InputError(f"the number of files is wrong. Write: asrpipe lm {action} {_USAGE[action]}")
    for option, owner in _ACTION_OF_OPTION.items():
        if owner != action and getattr(arguments, option) is not None:
            raise InputError(f"--{option.replace('_', '-')} is for 'lm {owner}'. Leave it out.")
    if action == "ppl":
        _print_perplexity(files[0], files[1], arguments.keyed, as_json=arguments.json)
        return
    from asrpipe.lang.arpa_writer import write_arpa

    *sources, out = files
    refuse_overwriting(out, [*sources, arguments.dev])
    model = {"train": _train, "prune": _prune, "mix": _mix}[action](sources, arguments)
    write_arpa(out, model)
    print(f"Wrote {out}: {', '.join(f'{size} {order}-grams' for order, size in enumerate(model.sizes, 1))}")


def _train(texts: list[Path], arguments: Namespace) -> "NgramModel":
    from asrpipe.lang.kneser_ney import train_kneser_ney

    sentences = _read_sentences(texts[0], arguments.keyed)
    return train_kneser_ney(sentences, arguments.order, (), arguments.vocab_size, arguments.min_count or 1)


def _prune(arpas: list[Path], arguments: Namespace) -> "NgramModel":
    from asrpipe.lang.lm_pruning import prune_lm
    from asrpipe.lang.lm_store import load_lm

    if arguments.size is None and arguments.threshold is None:
        raise InputError("say how far to prune: --size N, such as 500000, or --threshold T, such as 1e-7.")
    model = load_lm(arpas[0])
    if arguments.size and arguments.size < len(model.words):
        log.warning("all %d unigrams stay. For fewer words, train with --vocab-size", len(model.words))
    return prune_lm(model, arguments.threshold, arguments.size)


def _mix(arpas: list[Path], arguments: Namespace) -> "NgramModel":
    from asrpipe.lang.lm_mixing import fit_weights, mix_lms
    from asrpipe.lang.lm_store import load_lm

    weights = arguments.weights
    if bool(arguments.dev) == bool(weights) or (weights and len(weights) != len(arpas)):
        raise InputError(f"give either --dev TEXT to fit the weights on, or --weights with {len(arpas)} numbers.")
    models = list(map(load_lm, arpas))
    if arguments.dev:
        sentences = list(_read_sentences(arguments.dev, arguments.keyed))
        is_known = [any(word in model.numbers for model in models) for words in sentences for word in words]
        _warn_if_mostly_unknown(is_known.count(False), len(is_known), arguments.dev)
        weights = fit_weights(models, sentences).tolist()
    for arpa, weight in zip(arpas, weights, strict=True):
        print(f"{weight / sum(weights):.4f} {arpa}")
    return mix_lms(models, weights)


def _print_perplexity(arpa: Path, text: Path, keyed: bool, as_json: bool) -> None:
    from asrpipe.lang.lm_lookup import perplexity
    from asrpipe.lang.lm_store import load_lm

    figures = perplexity(load_lm(arpa), _read_sentences(text, keyed))
    _warn_if_mostly_unknown(figures["oovs"], figures["words"], text)
    print(json.dumps(figures) if as_json else _PERPLEXITY_SUMMARY.format(**figures))


def _warn_if_mostly_unknown(unknown: float, words: float, text: Path) -> None:
    if unknown > words / 2:
        log.warning("most words of %s are not in the LM. Is it in another letter case, or --keyed?", text)


def _read_sentences(path: Path, keyed: bool) -> Iterator[list[str]]:
    """Yield the words of each line. If the file is `keyed`, each line begins with an id, which is dropped."""
    has_words = False
    with Progress(f"read {path.name}", None, "line") as progress:
        for _, line in read_lines(path):
            progress.advance()
            fields = split_fields(line)
            words = fields[1:] if keyed else fields
            if words:
                has_words = True
            yield words
    if not has_words:
        raise InputError(f"{path}: there are no words in it. Give a text with one sentence a line.")
