"""What the report shows of one experiment, as plain data. Stage 7 stores it, so a report needs nothing else."""

import base64
import io
import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from asrpipe.audio import read_segments, resample
from asrpipe.errors import InputError
from asrpipe.kaldi.datadir import read_data_dir
from asrpipe.progress import log
from asrpipe.scoring.details import Aligned
from asrpipe.scoring.edits import Edit
from asrpipe.scoring.wer import ErrorCounts

REPORT_VERSION = 1
HEARD_PER_DECODE = 8
LONGEST_CLIP = 30  # seconds
CLIP_RATE = 16000
_WER_FILE = re.compile(r"wer_([^_]+)_([^_]+)")


def utterance_rows(aligned: Aligned, counts: Mapping[str, ErrorCounts], speakers: Mapping[str, str]) -> list[list[Any]]:
    """[id, speaker, errors, words, alignment]. A right word stands alone; an error is a pair, with null for a gap."""

    def shown(edit: Edit) -> object:
        return edit.reference if edit.kind == "C" else edit

    return [
        [key, speakers[key], counts[key].errors, counts[key].words, list(map(shown, aligned[key]))] for key in aligned
    ]


def worst(counts: Mapping[str, ErrorCounts]) -> list[str]:
    wrong = (key for key, count in counts.items() if count.errors)
    return sorted(wrong, key=lambda key: (-counts[key].errors, counts[key].words, key))[:HEARD_PER_DECODE]


def sweep_points(folder: Path) -> list[list[float]]:
    """[LM weight, word penalty, WER]."""
    files = ((path, _WER_FILE.fullmatch(path.name)) for path in folder.glob("wer_*_*"))
    return sorted([float(name[1]), float(name[2]), float(path.read_text().split()[1])] for path, name in files if name)


def curves(metrics: Path) -> dict[str, list[list[float]]]:
    """By "split/key": [epoch, value]."""
    found: dict[str, list[list[float]]] = {}
    for line in metrics.read_text("utf-8").splitlines() if metrics.exists() else []:
        with suppress(ValueError):
            record = json.loads(line)
            for key in ("loss", "ter", "wer") if record["split"] != "train" else ():
                if record.get(key) is not None:
                    found.setdefault(f"{record['split'].removesuffix('_epoch')}/{key}", []).append(
                        [record["epoch"], record[key]]
                    )
    return found


def clips(data: Path, keys: Collection[str], channel: int | None) -> dict[str, str]:
    """As MP3 in base 64. Audio that is gone costs the report only its sound."""
    found = {}
    for recording in read_data_dir(data, ()).recordings if keys and (data / "wav.scp").exists() else ():
        if wanted := [segment for segment in recording.segments if segment.utterance in keys]:
            try:
                for key, samples, rate in read_segments(recording._replace(segments=wanted), channel):
                    found[key] = _mp3(resample(samples[: LONGEST_CLIP * rate], rate, CLIP_RATE))
            except InputError as error:
                log.warning("the report has no sound for %s: %s", recording.id, error)
    return found


def _mp3(samples: np.ndarray) -> str:
    sound = io.BytesIO()
    soundfile.write(sound, 0.9 * samples / np.abs(samples).max(initial=1), CLIP_RATE, format="MP3")
    return base64.b64encode(sound.getvalue()).decode()
