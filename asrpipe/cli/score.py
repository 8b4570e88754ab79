"""Count the errors of HYP against REF, each a Kaldi text or sclite trn file.

example: asrpipe score data/test/text exp/demo/decode_graph_test/hyp.txt --interval --details wer_details
"""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from asrpipe.cli.transcripts import add_transcript_options, chosen_measure, read_for_scoring
from asrpipe.errors import InputError
from asrpipe.scoring.transcripts import speakers_of
from asrpipe.scoring.wer import ErrorCounts, score_utterances


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("reference", type=Path, metavar="REF")
    add("hypothesis", type=Path, metavar="HYP")
    add_transcript_options(parser)
    add("--json", action="store_true", help="print the counts as JSON")
    add("--interval", action="store_true", help="add a 95%% bootstrap interval")
    add("--details", type=Path, metavar="DIR", help="write Kaldi's per_utt, per_spk and ops there")
    add("--utt2spk", type=Path, metavar="FILE", help="for per_spk (default: the one beside REF, else the ids' start)")
    add(
        "--mode",
        choices=["all", "present", "strict"],
        default="all",
        help="a missing hypothesis counts as deletions (all, the default), is left out (present), "
        "or is an error (strict)",
    )


def execute(arguments: Namespace) -> None:
    if arguments.utt2spk and not arguments.utt2spk.is_file():
        raise InputError(f"--utt2spk: there is no file {arguments.utt2spk}. Correct the path.")
    references, hypotheses = read_for_scoring(arguments, arguments.reference, arguments.hypothesis)
    by_utterance = score_utterances(references, hypotheses, arguments.reference, arguments.mode)
    total = sum(by_utterance.values(), ErrorCounts())
    figures = total.as_dict()
    measure = chosen_measure(arguments)
    report = total.report(len(references.keys() - hypotheses.keys()), measure)
    # The next two options import numpy, which a plain run does without.
    if arguments.interval:
        from asrpipe.scoring.bootstrap import interval

        low, high = interval(list(by_utterance.values()))
        figures.update(ci_low=low, ci_high=high)
        report += f"95% interval: {low:.2f} to {high:.2f}\n"
    if arguments.details:
        from asrpipe.scoring.details import align_all, write_details

        utt2spk = arguments.utt2spk or arguments.reference.with_name("utt2spk")
        speakers = speakers_of(list(by_utterance), utt2spk)
        scored_references = {utterance: references[utterance] for utterance in by_utterance}
        write_details(arguments.details, align_all(scored_references, hypotheses), speakers, measure)
    print(json.dumps(figures) if arguments.json else report.rstrip())
