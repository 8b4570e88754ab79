"""Count the errors of HYP against REF, each a Kaldi text or sclite trn file.

example: asrpipe score data/test/text exp/demo/decode_graph_test/hyp.txt --interval --details wer_details
"""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from asrpipe.cli.transcripts import add_transcript_options, read_all
from asrpipe.errors import InputError
from asrpipe.scoring.transcripts import speakers_of
from asrpipe.scoring.wer import ErrorCounts, score_each


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("reference", type=Path, metavar="REF")
    add("hypothesis", type=Path, metavar="HYP")
    add_transcript_options(parser)
    add("--json", action="store_true", help="print the counts as JSON")
    add("--interval", action="store_true", help="add a 95%% bootstrap interval")
    add("--details", type=Path, metavar="DIR", help="write Kaldi's per_utt, per_spk and ops there")
    add("--utt2spk", type=Path, metavar="FILE", help="for per_spk (default: the one beside REF, else the ids' start)")
    modes = (
        "a missing hypothesis counts as deletions (all, the default), is left out (present), or is an error (strict)"
    )
    add("--mode", choices=["all", "present", "strict"], default="all", help=modes)


def execute(arguments: Namespace) -> None:
    if arguments.utt2spk and not arguments.utt2spk.is_file():
        raise InputError(f"--utt2spk: there is no file {arguments.utt2spk}. Correct the path.")
    references, hypotheses = read_all(arguments, arguments.reference, arguments.hypothesis)
    each = score_each(references, hypotheses, arguments.reference, arguments.mode)
    counts = sum(each.values(), ErrorCounts())
    figures, report = counts.as_dict(), counts.report(len(references.keys() - hypotheses.keys()))
    if arguments.interval:
        from asrpipe.scoring.bootstrap import interval

        figures["ci_low"], figures["ci_high"] = interval(list(each.values()))
        report += "95% interval: {ci_low:.2f} to {ci_high:.2f}\n".format(**figures)
    if arguments.details:
        from asrpipe.scoring.details import align_all, write_details

        speakers = speakers_of(list(each), arguments.utt2spk or arguments.reference.with_name("utt2spk"))
        write_details(arguments.details, align_all({key: references[key] for key in each}, hypotheses), speakers)
    print(json.dumps(figures) if arguments.json else report.rstrip())
