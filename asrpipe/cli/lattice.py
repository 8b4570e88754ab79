"""Work with lattices: ours or Kaldi's. LATTICES is a decode folder, an archive, or 'ark:COMMAND |'.

Our decode folders say what their lattices mean, and which weights were chosen. Others need --graph.

examples:
  asrpipe lattice best exp/demo/decode_graph_test --mbr --format ctm
  asrpipe lattice nbest tri3/decode --graph tri3/graph --lm-weight 14 -n 5
  asrpipe lattice oracle exp/demo/decode_graph_test data/test/text
  asrpipe lattice rescore exp/demo/decode_graph_test rescored --lms small.arpa large.arpa
  asrpipe lattice combine exp/ctc/decode_graph_test exp/hybrid/decode_graph_test combined
  asrpipe lattice search exp/demo/decode_graph_test keywords.txt --ref data/test/text
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from asrpipe.cli.arguments import number_between, positive_int, positive_numbers
from asrpipe.errors import InputError, some_of
from asrpipe.progress import log

if TYPE_CHECKING:
    from asrpipe.decoding.decode_folder import DecodeSummary
    from asrpipe.lattices.sets import LatticeSet
    from asrpipe.scoring.wer import Transcripts

_POSITIVE = number_between(1e-6, 1e6)


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)

    def add_action(name: str, run: Callable[[Namespace], None], purpose: str) -> Callable[..., object]:
        action = actions.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        action.set_defaults(run=run)
        action.add_argument("lattices", nargs="+" if name == "combine" else 1, metavar="LATTICES")
        _add_lattice_options(action)
        return action.add_argument

    add = add_action("best", _best, "print each utterance's words")
    add("--mbr", action="store_true", help="the words with the fewest expected errors, not the best path's")
    add("--format", choices=["text", "ctm", "network"], default="text", help="network: the confusion networks")

    add = add_action("nbest", _n_best, "print each utterance's best distinct word sequences")
    add("-n", type=positive_int, default=10, metavar="N", help="default: 10")
    add("--costs", action="store_true", help="put the graph cost and the unscaled acoustic cost before the words")

    add = add_action("oracle", _oracle, "print the error rate of the paths that are nearest to the references")
    add("ref", type=Path, metavar="REF")

    add = add_action("rescore", _rescore, "write a decode folder with the costs of another LM")
    add("out", type=Path, metavar="OUT_DIR")
    add("--lms", type=Path, nargs=2, metavar=("OLD", "NEW"), help="replace the graph's LM; both are ARPA files")
    add("--neural-lm", metavar="NAME", help="a causal LM's name on the Hugging Face hub, or its folder")
    add("--neural-share", type=number_between(1e-6, 1), default=0.5, metavar="S", help="of the costs (default: 0.5)")
    add("-n", type=positive_int, default=20, metavar="N", help="the sentences that the neural LM scores (default: 20)")
    add("--mbr", action="store_true", help="write the words with the fewest expected errors")
    add("--ref", type=Path, metavar="TEXT", help="print the error rate")

    add = add_action(
        "combine", _combine, "write a decode folder with the paths of several systems, and their MBR words"
    )
    add("out", type=Path, metavar="OUT_DIR")
    add("--shares", type=positive_numbers, metavar="S,S", help="of each system in the probability (default: equal)")
    add("--ref", type=Path, metavar="TEXT", help="print the error rate")

    add = add_action("search", _search, "print 'utterance start duration score YES|NO keyword' for each hit")
    add("keywords", type=Path, metavar="KEYWORDS", help="a word or a phrase on each line")
    add("--threshold", type=number_between(0, 1), metavar="P", help="for YES (default: each keyword's own)")
    add("--ref", type=Path, metavar="FILE", help="transcripts, or a .ctm by utterance: add the term-weighted value")


def _add_lattice_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("what the lattices mean, if their folder does not say").add_argument
    add("--graph", type=Path, metavar="DIR", help="their graph or lang folder, with words.txt")
    add("--model", type=Path, metavar="final.mdl", help="for exact word times (default: the one beside their folder)")
    add("--lm-weight", type=_POSITIVE, metavar="W", help="the inverse of the acoustic scale (default: 10)")
    add("--word-penalty", type=number_between(-1e6, 1e6), metavar="P", help="a graph cost for each word")
    add("--frame-shift", type=_POSITIVE, metavar="SECONDS", help="default: 0.01, times the model's subsampling")


def execute(arguments: Namespace) -> None:
    arguments.run(arguments)


def _open(arguments: Namespace, number: int = 0) -> "LatticeSet":
    from asrpipe.lattices.sets import LatticeOptions, open_lattices

    options = LatticeOptions(*(getattr(arguments, name) for name in LatticeOptions._fields))
    return open_lattices(arguments.lattices[number], options)


def _references(path: Path | None) -> "Transcripts":
    from asrpipe.scoring.transcripts import read_transcripts

    references = read_transcripts(path) if path else {}
    if path and not any(references.values()):
        raise InputError(f"{path}: there are no words in it. Give a Kaldi text file.")
    return references


def _best(arguments: Namespace) -> None:
    from asrpipe.decoding.decode_folder import ctm_lines, read_calibration

    lattices = _open(arguments)
    lang, weights, mbr = lattices.lang, lattices.weights, arguments.mbr
    has_own_weights = arguments.lm_weight is None and arguments.word_penalty is None
    calibration = read_calibration(lattices.folder) if lattices.folder and has_own_weights else None
    if arguments.format == "ctm" and not lang.has_exact_times:
        log.warning(
            "the word times are rough. For exact ones, add --model, and a --graph with phones/align_lexicon.int"
        )
    needs_determinizing = mbr or arguments.format != "text"
    for key, lattice in lattices.determinized() if needs_determinizing else lattices:
        if arguments.format == "text":
            print(" ".join([key, *lang.best(lattice, weights, mbr)]))
        elif arguments.format == "ctm":
            for line in ctm_lines({key: lang.timed(lattice, weights, mbr)}, lattices.frame_shift, calibration):
                print(line)
        else:
            print(" ".join([key, *map(lang.slot_text, lang.slots(lattice, weights, mbr))]))


def _n_best(arguments: Namespace) -> None:
    from asrpipe.decoding.graph_decoder import n_best_entries

    lattices = _open(arguments)
    for key, lattice in lattices:
        for rank, entry in enumerate(n_best_entries(lattices.lang, lattice, lattices.weights, arguments.n), 1):
            costs = [f"{entry.graph:.7g}", f"{entry.acoustic:.7g}"] if arguments.costs else []
            print(" ".join([f"{key}-{rank}", *costs, *entry.words]))


def _oracle(arguments: Namespace) -> None:
    from asrpipe.lattices.oracle import oracle_errors

    lattices, references = _open(arguments), _references(arguments.ref)
    if lattices.lang.has_pieces:
        raise InputError(f"{lattices.name}: these lattices are over pieces of words, so they have no oracle WER.")
    errors = {
        key: oracle_errors(lattice, references[key], lambda word: [lattices.lang.words[word]], lattices.weights)
        for key, lattice in lattices
        if key in references
    }
    words = sum(len(references[key]) for key in errors)
    if not words:
        raise InputError(f"{arguments.ref}: it has no words for these lattices' utterances. Give their transcripts.")
    if missing := [key for key in references if key not in errors]:
        log.warning("%d utterance(s) have no lattice, and are left out: %s", len(missing), some_of(missing))
    print(f"%WER {100 * sum(errors.values()) / words:.2f} [ {sum(errors.values())} / {words} ]")


def _rescore(arguments: Namespace) -> None:
    from asrpipe.decoding.graph_decoder import Rescoring
    from asrpipe.decoding.lattice_tools import rescore_set
    from asrpipe.lattices.neural_lm import NeuralRescorer
    from asrpipe.lattices.rescoring import open_rescorer

    if not (arguments.lms or arguments.neural_lm):
        raise InputError("name the LM to rescore with: --lms OLD NEW, --neural-lm NAME, or both.")
    lattices, references = _open(arguments), _references(arguments.ref)
    rescorings: list[Rescoring] = []
    if arguments.lms:
        if lattices.is_rescored:
            log.warning(
                "these lattices were rescored, and no longer have their graph's LM. Unless %s is the LM that they "
                "have now, the new costs are wrong.",
                arguments.lms[0],
            )
        rescorings.append(open_rescorer(lattices.lang.words, *arguments.lms))
    if arguments.neural_lm:
        rescorings.append(NeuralRescorer(lattices.lang.words, arguments.neural_lm, arguments.neural_share, arguments.n))
    _print_summary(rescore_set(lattices, rescorings, arguments.out, references, arguments.mbr), arguments.out)


def _combine(arguments: Namespace) -> None:
    from asrpipe.decoding.lattice_tools import combine_sets

    count = len(arguments.lattices)
    if count < 2 or len(shares := arguments.shares or [1.0] * count) != count:
        raise InputError("name the lattices of at least two systems, then OUT_DIR. --shares has a number for each.")
    sets = [_open(arguments, number) for number in range(count)]
    _print_summary(combine_sets(sets, shares, arguments.out, _references(arguments.ref)), arguments.out)


def _print_summary(summary: "DecodeSummary", out: Path) -> None:
    if summary.counts:
        print(summary.counts.wer_line())
    print(f"Done {summary.utterances} utterances: {out / 'hyp.txt'}")


def _search(arguments: Namespace) -> None:
    from asrpipe.decoding.keyword_search import keywords_said, read_keywords, read_reference, search_set
    from asrpipe.scoring.term_weighted_value import decide, term_weighted_value

    keywords = read_keywords(arguments.keywords)
    reference = read_reference(arguments.ref) if arguments.ref else None
    hits, seconds = search_set(_open(arguments), keywords)
    accepted = decide(hits, sum(seconds.values()))
    if arguments.threshold is not None:
        accepted = [hit.score >= arguments.threshold for hit in hits]
    for (keyword, key, start, end, score), is_accepted in zip(hits, accepted, strict=True):
        print(f"{key} {start:.3f} {end - start:.3f} {score:.3f} {'YES' if is_accepted else 'NO'} {keyword}")
    if reference is None:
        return
    if not (said := list(keywords_said(reference, keywords, seconds))):
        raise InputError(
            f"{arguments.ref}: no keyword is said in these utterances, so there is no term-weighted value."
        )
    if unknown := [key for key in seconds if key not in reference]:
        log.warning("%d utterance(s) have no reference, so their hits are false: %s", len(unknown), some_of(unknown))
    value = term_weighted_value(hits, accepted, said, sum(seconds.values()))
    print(
        f";; ATWV {value.actual:.4f} for {value.keywords} keywords: {value.correct} correct, {value.false_alarms} "
        f"false alarms, {value.misses} misses. MTWV {value.maximum:.4f} at the threshold {value.best_threshold:.3f}"
    )
