"""Tell whether two systems really differ on a set, by a paired bootstrap over its utterances.

example: asrpipe compare data/test/text exp/ctc/decode_graph_test/hyp.txt exp/hybrid/decode_graph_test/hyp.txt
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from asrpipe.cli.transcripts import add_transcript_options, read_all
from asrpipe.scoring.wer import ErrorCounts, score_each


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("reference", type=Path, metavar="REF")
    parser.add_argument("a", type=Path, metavar="HYP_A")
    parser.add_argument("b", type=Path, metavar="HYP_B")
    add_transcript_options(parser)


def execute(arguments: Namespace) -> None:
    from asrpipe.scoring.bootstrap import compare

    references, *systems = read_all(arguments, arguments.reference, arguments.a, arguments.b)
    a, b = (list(score_each(references, hypotheses, arguments.reference).values()) for hypotheses in systems)
    for name, counts, path in (("A", a, arguments.a), ("B", b, arguments.b)):
        print(f"{name}: {sum(counts, ErrorCounts()).wer_line()} {path}")
    print(compare(a, b).verdict())
