"""Search a graph with any Kaldi table of scores, and write OUT_DIR/hyp.txt and hyp.ctm.

With --model, the graph's input labels are transition-ids and the scores' columns pdfs, as for latgen-faster-mapped.
Without it, label n reads column n - 1.

example: asrpipe decode tri3/graph ark:loglikes.ark out --model tri3/final.mdl --lattice-beam 6 --ref data/dev/text
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from asrpipe.cli.arguments import add_jobs, number_between, positive_int

_POSITIVE = number_between(1e-9, 1e30)
_AT_LEAST_ZERO = number_between(0, 1e30)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("graph", type=Path, metavar="GRAPH_DIR", help="holds words.txt, and HCLG.fst or TLG.fst")
    add("scores", metavar="RSPECIFIER", help="such as scp:FILE, ark:FILE or 'ark:COMMAND |'")
    add("out", type=Path, metavar="OUT_DIR")
    add("--model", type=Path, metavar="final.mdl")
    add("--beam", type=_POSITIVE, default=16.0, metavar="B", help="default: 16")
    add("--max-active", type=positive_int, default=7000, metavar="N", help="default: 7000")
    add("--min-active", type=_AT_LEAST_ZERO, default=200, metavar="N", help="default: 200")
    add(
        "--acoustic-scale",
        type=number_between(1e-6, 1e6),
        metavar="S",
        help="default: 1, or 0.1 with a --model other than a chain model",
    )
    add("--word-penalty", type=number_between(-1e6, 1e6), default=0.0, metavar="P", help="a graph cost for each word")
    add("--skip-blanks", type=number_between(0.5, 1), metavar="P", help="for CTC: skip frames with a blank this likely")
    add("--frame-shift", type=_POSITIVE, metavar="SECONDS", help="for hyp.ctm (default: the scores' or model's)")
    add("--lattice-beam", type=_AT_LEAST_ZERO, metavar="B", help="write lat.1.gz, and confidences in hyp.ctm")
    add("--nbest", type=positive_int, default=0, metavar="N", help="write nbest.txt and its costs")
    add("--ref", type=Path, metavar="TEXT", help="sweep LM weight and penalty, and decode at the best: for dev only")
    add("--rescore", type=Path, nargs=2, metavar=("OLD", "NEW"), help="replace the graph's LM; both are ARPA files")
    add("--mbr", action="store_true", help="write the words with the fewest expected errors, not the best path's")
    add("--calibration", type=Path, metavar="DIR", help="calibrate the confidences as dev's decode with --ref did")
    add("--data", type=Path, metavar="DIR", help="a data directory with segments: also write recordings.ctm")
    add_jobs(parser)


def execute(arguments: Namespace) -> None:
    from asrpipe.decoding.decode_table import DecodeRequest, decode_table
    from asrpipe.workers import available_cores

    arguments.nj = arguments.nj or available_cores()
    decoded = decode_table(DecodeRequest(**vars(arguments)))
    if decoded.counts:
        lm_weight, word_penalty = decoded.weights
        print(f"{decoded.counts.wer_line()} at LM weight {lm_weight:g}, word penalty {word_penalty:g}")
    print(f"Done {decoded.utterances} utterances, {decoded.partial} of them partial: {arguments.out / 'hyp.txt'}")
