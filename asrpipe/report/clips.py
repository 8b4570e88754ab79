"""The audio that the report plays."""

import base64
import io
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import numpy as np
import soundfile

from asrpipe.audio import segment_blocks
from asrpipe.errors import InputError
from asrpipe.kaldi.datadir import Recording, read_data_dir
from asrpipe.progress import log

MAX_CLIP_SECONDS = 30
CLIP_SAMPLE_RATE = 16000
_CLIP_GAIN = 0.9  # leaves headroom for the MP3 encoder


def clips(data_dir: Path, utterances: Collection[str], channel: int | None) -> dict[str, str]:
    """The audio of these utterances, as MP3 in base 64. Audio that cannot be read is left out, with a warning."""
    if not utterances or not (data_dir / "wav.scp").exists():
        return {}
    encoded: dict[str, str] = {}
    for recording in read_data_dir(data_dir, ()).recordings:
        segments = [segment for segment in recording.segments if segment.utterance in utterances]
        if segments:
            encoded |= clips_of(recording._replace(segments=segments), channel)
    return encoded


def clips_of(recording: Recording, channel: int | None) -> dict[str, str]:
    """The same for the segments of one recording, of any length."""
    encoded = {}
    begun: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(0, np.float32))
    try:
        for (utterance, *_), samples, is_last in segment_blocks(recording, CLIP_SAMPLE_RATE, channel):
            begun[utterance] = np.append(begun[utterance], samples)[: MAX_CLIP_SECONDS * CLIP_SAMPLE_RATE]
            if is_last:
                encoded[utterance] = _as_base64_mp3(begun.pop(utterance))
    except InputError as error:
        log.warning("the report has no sound for %s: %s", recording.id, error)
    return encoded


def _as_base64_mp3(samples: np.ndarray) -> str:
    peak = np.abs(samples).max(initial=1)  # at least 1, so that silence does not divide by zero
    mp3 = io.BytesIO()
    soundfile.write(mp3, _CLIP_GAIN * samples / peak, CLIP_SAMPLE_RATE, format="MP3")
    return base64.b64encode(mp3.getvalue()).decode()
