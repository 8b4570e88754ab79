"""What decoding a sound file takes and gives with either library, and decoding with libsndfile."""

import io
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import soundfile

from asrpipe.audio.formats.part import AudioPart, Bytes
from asrpipe.config.features import INT16_FULL_SCALE

Warn = Callable[[str], None]

_BLOCK_SAMPLES = 1 << 20
_MAX_MISSING_SECONDS = 0.15  # codecs pad and trim a little, so a stated length is never exact


class UnreadableAudio(Exception):
    """Why some bytes give no samples. The caller, which knows the recording, makes it an InputError."""


class SampleBlock(NamedTuple):
    """Consecutive samples of a recording."""

    samples: np.ndarray  # [samples, channels] in the 16-bit range, as int16 or float32
    rate: int


class PartFile(io.RawIOBase):
    """A part of a recording's bytes as a file of its own, with its header mended."""

    def __init__(self, data: Bytes, part: AudioPart, suffix: str = "") -> None:
        self.name = f"audio{suffix}"  # FFmpeg knows formats that have no header, such as G.722, by their suffix
        self._data = data
        self._part = part
        self._size = part.end - part.start
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        self._position = max(0, origin + offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        start = min(self._position, self._size)
        stop = min(start + len(buffer), self._size)
        header = self._part.mended_header[start:stop]
        buffer[: stop - start] = header + self._data[self._part.start + start + len(header) : self._part.start + stop]
        self._position += stop - start
        return stop - start


class SoundReader(soundfile.SoundFile):
    """A file that is read from its start to its end."""

    def seekable(self) -> bool:
        """soundfile seeks after each read if it can. In an MP3 that loses the bit reservoir, and spoils a frame."""
        return self.format != "MP3" and super().seekable()


def libsndfile_blocks(sound: soundfile.SoundFile) -> Iterator[SampleBlock]:
    """Yield the samples of an open file, in at least one block."""
    while True:
        try:
            if sound.subtype == "PCM_16":  # reading it as integers saves libsndfile a slow conversion
                samples = sound.read(_BLOCK_SAMPLES, "int16", always_2d=True)
            else:
                samples = in_16_bit_range(sound.read(_BLOCK_SAMPLES, "float32", always_2d=True))
        except soundfile.LibsndfileError as error:
            raise UnreadableAudio(f"it is damaged ({error.error_string.rstrip('.')})") from None
        yield SampleBlock(samples, sound.samplerate)
        if len(samples) < _BLOCK_SAMPLES:
            return


def warn_of_missing_audio(seconds: float, stated_seconds: float, warn: Warn) -> None:
    if seconds < stated_seconds - _MAX_MISSING_SECONDS:
        warn(f"it is damaged or has gaps, so that only {seconds:.2f} s of its {stated_seconds:.2f} s are read")


def in_16_bit_range(samples: np.ndarray) -> np.ndarray:
    """Scale floats between -1 and 1, or integers of any width, to float32 in the range of int16."""
    if samples.dtype.kind == "f":
        scaled = INT16_FULL_SCALE * samples.astype(np.float32, copy=False)
        if not np.isfinite(scaled).all():
            raise UnreadableAudio("it holds NaN or infinite samples")
        return scaled
    half_range = 1 << 8 * samples.itemsize - 1
    middle = half_range if samples.dtype.kind == "u" else 0
    return (samples.astype(np.float32) - middle) * (INT16_FULL_SCALE / half_range)
