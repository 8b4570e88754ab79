"""Count the errors of HYP against REF, both Kaldi text files. A missing hypothesis counts as deletions.

example: asrpipe score data/test/text exp/demo/decode_graph_test/hyp.txt
"""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("reference", type=Path, metavar="REF")
    parser.add_argument("hypothesis", type=Path, metavar="HYP")
    parser.add_argument("--cer", action="store_true", help="count characters, without the spaces")
    parser.add_argument("--json", action="store_true", help="print the counts as JSON")


def execute(arguments: Namespace) -> None:
    from asrpipe.kaldi.tables import read_text
    from asrpipe.scoring.wer import as_characters, score

    references, hypotheses = read_text(arguments.reference), read_text(arguments.hypothesis)
    if arguments.cer:
        references, hypotheses = as_characters(references), as_characters(hypotheses)
    counts = score(references, hypotheses, arguments.reference)
    missing = len(references.keys() - hypotheses.keys())
    print(json.dumps(counts.as_dict()) if arguments.json else counts.report(missing).rstrip())
