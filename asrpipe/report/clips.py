"""The audio that the report plays."""

import base64
import io
from collections.abc import Collection
from pathlib import Path

import numpy as np
import soundfile

from asrpipe.audio import read_segments, resample
from asrpipe.errors import InputError
from asrpipe.kaldi.datadir import read_data_dir
from asrpipe.progress import log

MAX_CLIP_SECONDS = 30
CLIP_SAMPLE_RATE = 16000
_CLIP_GAIN = 0.9  # leaves headroom for the MP3 encoder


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
