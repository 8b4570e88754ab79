"""Gathering what the report shows of one experiment, as data for JSON.

Stage 7 stores the result, so that a report can be made later without the experiment's other files.
"""

import base64
import io
import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from asrpipe.audio import read_segments, resample
from asrpipe.errors import InputError
from asrpipe.kaldi.datadir import read_data_dir
from asrpipe.progress import log
from asrpipe.scoring.details import WordAlignments
from asrpipe.scoring.edits import Edit
from asrpipe.scoring.wer import ErrorCounts

REPORT_VERSION = 1
CLIPS_PER_DECODE = 8
MAX_CLIP_SECONDS = 30
CLIP_SAMPLE_RATE = 16000
_CLIP_GAIN = 0.9  # leaves headroom for the MP3 encoder
_WER_FILE = re.compile(r"wer_(?P<lm_weight>[^_]+)_(?P<word_penalty>[^_]+)")
_PLOTTED_METRICS = ("loss", "ter", "wer")


def utterance_rows(
    alignments: WordAlignments, counts: Mapping[str, ErrorCounts], speakers: Mapping[str, str]
) -> list[list[Any]]:
    """A row of [id, speaker, errors, words, alignment] for each utterance.

    In the alignment, a correct word is a string. An error is a pair of reference and hypothesis, with None for a gap.
    """
    rows = []
    for utterance, edits in alignments.items():
        alignment: list[str | Edit | None] = [edit.reference if edit.kind == "C" else edit for edit in edits]
        rows.append([utterance, speakers[utterance], counts[utterance].errors, counts[utterance].words, alignment])
    return rows


def worst(counts: Mapping[str, ErrorCounts]) -> list[str]:
    """The utterances whose audio goes into the report: those with the most errors, the shorter first among equals."""

    def sort_key(utterance: str) -> tuple[int, int, str]:
        return -counts[utterance].errors, counts[utterance].words, utterance

    with_errors = [utterance for utterance in counts if counts[utterance].errors]
    return sorted(with_errors, key=sort_key)[:CLIPS_PER_DECODE]


def sweep_points(folder: Path) -> list[list[float]]:
    """A point of [LM weight, word penalty, WER] for each wer_WEIGHT_PENALTY file in a decode's folder, sorted."""
    points = []
    for path in folder.glob("wer_*_*"):
        if name := _WER_FILE.fullmatch(path.name):
            wer = path.read_text().split()[1]  # the file begins with "%WER 12.34"
            points.append([float(name["lm_weight"]), float(name["word_penalty"]), float(wer)])
    return sorted(points)


def curves(metrics_file: Path) -> dict[str, list[list[float]]]:
    """The learning curves in metrics.jsonl, as [epoch, value] points under names such as "valid/loss"."""
    if not metrics_file.exists():
        return {}
    points: dict[str, list[list[float]]] = {}
    for line in metrics_file.read_text("utf-8").splitlines():
        try:
            record = json.loads(line)
        except ValueError:
            continue  # a run that was killed may have left half a line
        if record["split"] == "train":
            continue  # these are the records within an epoch; the "train_epoch" ones are plotted
        split = record["split"].removesuffix("_epoch")
        for metric in _PLOTTED_METRICS:
            if record.get(metric) is not None:
                points.setdefault(f"{split}/{metric}", []).append([record["epoch"], record[metric]])
    return points


def clips(data_dir: Path, utterances: Collection[str], channel: int | None) -> dict[str, str]:
    """The audio of these utterances, as MP3 in base 64. Audio that cannot be read is left out, with a warning."""
    if not utterances or not (data_dir / "wav.scp").exists():
        return {}
    encoded = {}
    for recording in read_data_dir(data_dir, ()).recordings:
        segments = [segment for segment in recording.segments if segment.utterance in utterances]
        if not segments:
            continue
        try:
            for utterance, samples, rate in read_segments(recording._replace(segments=segments), channel):
                clip = resample(samples[: MAX_CLIP_SECONDS * rate], rate, CLIP_SAMPLE_RATE)
                encoded[utterance] = _as_base64_mp3(clip)
        except InputError as error:
            log.warning("the report has no sound for %s: %s", recording.id, error)
    return encoded


def _as_base64_mp3(samples: np.ndarray) -> str:
    peak = np.abs(samples).max(initial=1)  # at least 1, so that silence does not divide by zero
    mp3 = io.BytesIO()
    soundfile.write(mp3, _CLIP_GAIN * samples / peak, CLIP_SAMPLE_RATE, format="MP3")
    return base64.b64encode(mp3.getvalue()).decode()
