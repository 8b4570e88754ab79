"""Gathering what the report shows of one experiment, as data for JSON.

Stage 7 stores the result, so that a report can be made later without the experiment's other files.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from asrpipe.scoring.causes import Cause
from asrpipe.scoring.edits import Edit
from asrpipe.scoring.scored_set import ScoredSet
from asrpipe.scoring.wer import ErrorCounts

REPORT_VERSION = 2
CLIPS_PER_DECODE = 8
_RATE_FILE = re.compile(r"[wc]er_(?P<lm_weight>[^_]+)_(?P<word_penalty>[^_]+)")
_PLOTTED_METRICS = ("loss", "ter", "wer")


def decode_section(scored: ScoredSet, seconds: Mapping[str, float]) -> dict[str, Any]:
    """One row of the results, with a list for each utterance.

    That list is [id, speaker, errors, words, alignment, seconds, character errors, characters].
    """
    rows = []
    for utterance, edits in scored.alignments.items():
        counts = scored.by_utterance[utterance]
        causes = scored.known_words.causes(edits) if scored.known_words else None
        alignment = compact_alignment(edits, causes)
        speaker = scored.speakers[utterance]
        characters = scored.characters_by_utterance[utterance]
        rows.append([utterance, speaker, counts.errors, counts.words, alignment, seconds.get(utterance), *characters])
    return {
        "result": scored.result,
        "sweep": scored.sweep,
        "tuned_on": scored.tuned_on,
        "causes": {cause: counts._asdict() for cause, counts in scored.by_cause.items()},
        "utterances": rows,
    }


def compact_alignment(edits: Sequence[Edit], causes: Sequence[Cause] | None = None) -> list[object]:
    """A correct word is a string. An error is [reference, hypothesis], with None for a gap, and then any cause."""
    alignment: list[object] = []
    for position, edit in enumerate(edits):
        if edit.kind == "C":
            alignment.append(edit.reference)
        else:
            alignment.append([*edit, causes[position]] if causes else edit)
    return alignment


def worst(counts: Mapping[str, ErrorCounts]) -> list[str]:
    """The utterances whose audio goes into the report: those with the most errors, the shorter first among equals."""

    def sort_key(utterance: str) -> tuple[int, int, str]:
        return -counts[utterance].errors, counts[utterance].words, utterance

    with_errors = [utterance for utterance in counts if counts[utterance].errors]
    return sorted(with_errors, key=sort_key)[:CLIPS_PER_DECODE]


def swept_rate(folder: Path) -> str:
    """The error rate by which the weights in a decode's folder were chosen: `wer` or `cer`."""
    return "cer" if any(folder.glob("cer_*_*")) else "wer"


def sweep_points(folder: Path) -> list[list[float]]:
    """A point of [LM weight, word penalty, error rate] for each pair that was tried in a decode's folder, sorted."""
    points = []
    for path in folder.glob(f"{swept_rate(folder)}_*_*"):
        if name := _RATE_FILE.fullmatch(path.name):
            rate = path.read_text().split()[1]  # the file begins with "%WER 12.34"
            points.append([float(name["lm_weight"]), float(name["word_penalty"]), float(rate)])
    return sorted(points)


def curves(metrics_file: Path) -> dict[str, list[list[float]]]:
    """The learning curves in metrics.jsonl, as [epoch, value] points under names such as "valid/loss"."""
    points: dict[str, list[list[float]]] = {}
    for record in _epoch_records(metrics_file):
        split = record["split"].removesuffix("_epoch")
        for metric in _PLOTTED_METRICS:
            if record.get(metric) is not None:
                points.setdefault(f"{split}/{metric}", []).append([record["epoch"], record[metric]])
    return points


def first_mmi_epoch(metrics_file: Path) -> int | None:
    return next((record["epoch"] for record in _epoch_records(metrics_file) if "mmi_loss" in record), None)


def _epoch_records(metrics_file: Path) -> Iterator[dict[str, Any]]:
    """The records of metrics.jsonl that sum up an epoch or a validation. An evaluation has no such file."""
    lines = metrics_file.read_text("utf-8").splitlines() if metrics_file.exists() else []
    for line in lines:
        with suppress(ValueError):  # a run that was killed may have left half a line
            record = json.loads(line)
            if record["split"] != "train":
                yield record
