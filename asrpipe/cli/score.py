"""Count the errors of HYP against REF: each a Kaldi text or sclite trn file, or NIST's STM and CTM.

examples: asrpipe score data/test/text exp/demo/decode_graph_test/hyp.txt --interval --details wer_details
          asrpipe score ref.stm exp/demo/decode_graph_test/recordings.ctm --glm english.glm
"""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import NamedTuple

from asrpipe.cli.transcripts import add_transcript_options, chosen_measure, read_for_scoring, text_config_of
from asrpipe.errors import InputError
from asrpipe.scoring.transcripts import characters_of, speakers_of
from asrpipe.scoring.wer import ErrorCounts, score_utterances


class _ScoringResult(NamedTuple):
    """The errors of each utterance, and how many of them had no hypothesis."""

    counts: list[ErrorCounts]
    missing: int
    nce: float | None = None  # of the confidences


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("reference", type=Path, metavar="REF")
    add("hypothesis", type=Path, metavar="HYP")
    add_transcript_options(parser, formats=["auto", "text", "trn", "stm"])
    add("--glm", type=Path, metavar="FILE", help="for STM and CTM: NIST's rules, which rewrite both")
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
    scored = _score_by_time(arguments) if _is_stm_and_ctm(arguments) else _score_by_id(arguments)
    total = sum(scored.counts, ErrorCounts())
    figures = total.as_dict()
    report = total.report(scored.missing, chosen_measure(arguments))
    if scored.nce is not None:
        figures["nce"] = scored.nce
        report += f"Normalised cross entropy of the confidences: {scored.nce:.3f}\n"
    if arguments.interval:
        from asrpipe.scoring.bootstrap import interval  # it imports numpy, which a plain run does without

        low, high = interval(scored.counts)
        figures.update(ci_low=low, ci_high=high)
        report += f"95% interval: {low:.2f} to {high:.2f}\n"
    print(json.dumps(figures) if arguments.json else report.rstrip())


def _is_stm_and_ctm(arguments: Namespace) -> bool:
    """A name such as `stm`, `test.STM` or `hyp.ctm.gz` tells."""
    is_named = [
        kind in path.name.lower().split(".")
        for kind, path in (("stm", arguments.reference), ("ctm", arguments.hypothesis))
    ]
    if arguments.format == "stm" or (arguments.format == "auto" and (any(is_named) or arguments.glm)):
        return True
    if arguments.glm:
        raise InputError(f"--glm is for STM and CTM files. For --format {arguments.format}, use map=FILE.")
    return False


def _score_by_id(arguments: Namespace) -> _ScoringResult:
    if arguments.utt2spk and not arguments.utt2spk.is_file():
        raise InputError(f"--utt2spk: there is no file {arguments.utt2spk}. Correct the path.")
    references, hypotheses = read_for_scoring(arguments, arguments.reference, arguments.hypothesis)
    by_utterance = score_utterances(references, hypotheses, arguments.reference, arguments.mode)
    if arguments.details:
        from asrpipe.scoring.details import align_all, write_details

        utt2spk = arguments.utt2spk or arguments.reference.with_name("utt2spk")
        speakers = speakers_of(list(by_utterance), utt2spk)
        scored_references = {utterance: references[utterance] for utterance in by_utterance}
        write_details(arguments.details, align_all(scored_references, hypotheses), speakers, chosen_measure(arguments))
    return _ScoringResult(list(by_utterance.values()), len(references.keys() - hypotheses.keys()))


def _score_by_time(arguments: Namespace) -> _ScoringResult:
    from asrpipe.lang.normalise import Normaliser
    from asrpipe.scoring.confidences import normalised_cross_entropy
    from asrpipe.scoring.details import write_details
    from asrpipe.scoring.nist.segments import align_files

    if arguments.per or arguments.utt2spk:
        raise InputError("--per and --utt2spk are not for STM and CTM files. Leave them out.")
    settings = text_config_of(arguments)
    lowercases = "case" not in settings.model_fields_set
    normalise = Normaliser(settings)

    def spell(word: str) -> list[str]:
        words = [part.lower() if lowercases else part for part in normalise([word])]
        return characters_of(words) if arguments.cer else words

    ignores_case = lowercases or settings.case != "keep"
    segments = align_files(
        arguments.reference, arguments.hypothesis, arguments.glm, spell, ignores_case, arguments.mode
    )
    if arguments.details:
        alignments = {segment.key: segment.edits for segment in segments}
        speakers = {segment.key: segment.speaker for segment in segments}
        write_details(arguments.details, alignments, speakers, chosen_measure(arguments))
    rated = [
        (confidence, edit.kind == "C")
        for segment in segments
        for edit, confidence in zip(segment.edits, segment.confidences, strict=True)
        if confidence is not None
    ]
    counts = [ErrorCounts.of_alignment(edit.kind for edit in segment.edits) for segment in segments]
    return _ScoringResult(
        counts, sum(not segment.has_hypothesis for segment in segments), normalised_cross_entropy(rated)
    )
