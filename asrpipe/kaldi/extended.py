"""Archive entries that are no Kaldi matrix: audio, and what kaldiio writes. Nothing here unpickles."""

import io
import math
import tokenize
import warnings
from typing import IO

import numpy as np

LARGEST_ENTRY = 1 << 32  # bytes
_PIECE = 1 << 26


class BadEntry(Exception):
    """The caller knows the place, and adds it."""


def refuse_pickle(start: bytes) -> None:
    if start.startswith(b"PKL"):
        raise BadEntry("this entry is pickled, and opening it could run any code, so it is always refused")


def read_exactly(stream: IO[bytes], size: int) -> bytearray:
    """In pieces, so that a false size allocates little. The result is short if the data is."""
    data = bytearray(min(size, _PIECE))
    del data[stream.readinto(data) :]  # type: ignore[attr-defined]
    while len(data) < size and (piece := stream.read(min(size - len(data), _PIECE))):
        data += piece
    return data


def read_audio_entry(stream: IO[bytes]) -> bytes:
    """The bytes of a sound file: a WAV as wav-copy stores it, or any format as ESPnet's dumps do."""
    refuse_pickle(start := stream.read(5))
    if start == b"AUDIO":
        return _sized(stream)
    if start.startswith(b"fLaC"):  # which does not say where it ends
        return start + stream.read(_PIECE)
    if not start.startswith(b"RIFF"):
        raise BadEntry("there is no audio at this offset")
    start += stream.read(3)
    return start + _whole(stream, int.from_bytes(start[4:], "little"))


def read_numpy_entry(stream: IO[bytes]) -> np.ndarray:
    """From after its mark, NPY."""
    data = io.BytesIO(_sized(stream))
    try:
        with warnings.catch_warnings(action="ignore"):
            first_version = np.lib.format.read_magic(data) == (1, 0)
            read_header = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
            shape, by_columns, dtype = read_header(data)
        if dtype.kind not in "fiu" or len(shape) != 2 or min(shape) < 0:
            raise BadEntry("this array is not a matrix of numbers; pickled objects are always refused")
        values = np.frombuffer(data.read(), dtype, math.prod(shape))
        return values.reshape(shape, order="F" if by_columns else "C").astype(np.float32, order="C")
    except (ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError):
        raise BadEntry("this NumPy array is damaged") from None


def _sized(stream: IO[bytes]) -> bytes:
    return _whole(stream, int.from_bytes(stream.read(int.from_bytes(stream.read(1), "little")), "little"))


def _whole(stream: IO[bytes], size: int) -> bytes:
    if size > LARGEST_ENTRY or len(data := read_exactly(stream, size)) < size:
        raise BadEntry("the entry is longer than the data")
    return bytes(data)
