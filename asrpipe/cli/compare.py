"""Tell whether two systems really differ on a set, by a paired bootstrap over its utterances.

example: asrpipe compare data/test/text exp/ctc/decode_graph_test/hyp.txt exp/hybrid/decode_graph_test/hyp.txt
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from asrpipe.cli.transcripts import add_transcript_options, chosen_measure, read_for_scoring
from asrpipe.scoring.wer import ErrorCounts, score_utterances


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("reference", type=Path, metavar="REF")
    parser.add_argument("a", type=Path, metavar="HYP_A")
    parser.add_argument("b", type=Path, metavar="HYP_B")
    add_transcript_options(parser)


def execute(arguments: Namespace) -> None:
    from asrpipe.scoring.bootstrap import compare

    references, hypotheses_a, hypotheses_b = read_for_scoring(arguments, arguments.reference, arguments.a, arguments.b)
    counts_a = list(score_utterances(references, hypotheses_a, arguments.reference).values())
    counts_b = list(score_utterances(references, hypotheses_b, arguments.reference).values())
    measure = chosen_measure(arguments)
    print(f"A: {sum(counts_a, ErrorCounts()).wer_line(measure)} {arguments.a}")
    print(f"B: {sum(counts_b, ErrorCounts()).wer_line(measure)} {arguments.b}")
    print(compare(counts_a, counts_b).verdict())
