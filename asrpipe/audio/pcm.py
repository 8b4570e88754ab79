"""Raw 16-bit samples from a pipe, as arecord and ffmpeg write them."""

import io
import wave
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from asrpipe.audio.formats.frames import starts_frames
from asrpipe.audio.formats.part import FILE_START
from asrpipe.errors import InputError

_SAMPLE = np.dtype("<i2")
_MAX_CHUNK_BYTES = 1 << 14
_ADVICE = "Give 16-bit samples, as from 'arecord -f S16_LE' or 'ffmpeg -i FILE -f s16le -ar 16000 -ac 1 -'."


class PcmStream(NamedTuple):
    """A sample rate, and chunks of int16 [samples, channels], each as soon as it has arrived."""

    rate: int
    chunks: Iterator[np.ndarray]


def read_pcm(pipe: io.BufferedReader, rate: int) -> PcmStream:
    """The samples are mono and at `rate`, unless a WAV header says otherwise."""
    head = pipe.peek()
    if not head.startswith(b"RIFF"):
        if FILE_START.match(head) or head.startswith(b"ID3") or starts_frames(head, 0):
            raise InputError(f"standard input has a sound file, not raw samples. {_ADVICE}")
        return PcmStream(rate, _chunks(pipe, channels=1))
    try:
        with wave.open(pipe, "rb") as header:  # it reads no further than the header
            channels, width, rate, *_ = header.getparams()
    except (wave.Error, EOFError) as error:
        raise InputError(f"standard input has a WAV header that cannot be used ({error}). {_ADVICE}") from None
    if width != _SAMPLE.itemsize:
        raise InputError(f"standard input has {8 * width}-bit samples. {_ADVICE}")
    return PcmStream(rate, _chunks(pipe, channels))


def _chunks(pipe: io.BufferedReader, channels: int) -> Iterator[np.ndarray]:
    frame_bytes = channels * _SAMPLE.itemsize
    pending = b""
    while data := pipe.read1(_MAX_CHUNK_BYTES):
        pending += data
        whole = len(pending) - len(pending) % frame_bytes  # a read may end inside a sample
        yield np.frombuffer(pending[:whole], _SAMPLE).reshape(-1, channels)
        pending = pending[whole:]
