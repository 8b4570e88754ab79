"""Archive entries that are not Kaldi matrices: audio, and the NumPy arrays of kaldiio. Nothing here unpickles."""

import io
import math
import re
import tokenize
import warnings
from typing import IO

import numpy as np

from asrpipe.kaldi.entry_bytes import BadEntry, read_up_to, refuse_pickle

MAX_ENTRY_BYTES = 1 << 32
_RIFF_HEADER_BYTES = 8  # "RIFF", and the size of the rest of the file
_WAV_HEADER_BYTES = 44
SMALLEST_PLACEHOLDER = 0x7F000000  # programs that cannot know the size write one of about 2 GB or more
_SEARCH_BYTES = 1 << 16
_NEXT_SOUND = re.compile(rb"RIFF....WAVE|fLaC[\0\x80]\0\0\x22", re.DOTALL)
_MARK_BYTES = 12
_KEY_CHARACTERS = bytes(range(ord("!"), ord("~") + 1))


def read_audio_entry(stream: IO[bytes]) -> bytes:
    """Read the bytes of a sound file: a WAV as wav-copy stores it, or any format as ESPnet's dumps do."""
    magic = stream.read(len(b"AUDIO"))
    refuse_pickle(magic)
    if magic == b"AUDIO":
        return _read_length_prefixed(stream)
    if magic.startswith(b"fLaC"):  # FLAC does not say where it ends
        return _read_to_next_entry(stream, magic)
    if not magic.startswith(b"RIFF"):
        raise BadEntry("there is no audio at this offset")
    header = magic + stream.read(_RIFF_HEADER_BYTES - len(magic))
    size = int.from_bytes(header.removeprefix(b"RIFF"), "little")
    is_placeholder = not _WAV_HEADER_BYTES < size + _RIFF_HEADER_BYTES < SMALLEST_PLACEHOLDER
    return _read_to_next_entry(stream, header) if is_placeholder else header + _read_exactly(stream, size)


def _read_to_next_entry(stream: IO[bytes], start: bytes) -> bytes:
    """Read the rest of a sound file that does not state its size: up to the key of the next one, or to the end."""
    data = bytearray(start)
    while chunk := stream.read(_SEARCH_BYTES):
        searched = max(1, len(data) - _MARK_BYTES)
        data += chunk
        if match := _NEXT_SOUND.search(data, searched):
            entry = bytes(data[: match.start()])
            if start.startswith(b"fLaC"):  # its last bytes may look like a key, and its decoder passes over the key
                return entry
            return entry.removesuffix(b" ").rstrip(_KEY_CHARACTERS)
    return bytes(data)


def read_numpy_entry(stream: IO[bytes]) -> np.ndarray:
    """Read a NumPy array as a float32 matrix. The stream must be just past the entry's magic bytes, `NPY`."""
    data = io.BytesIO(_read_length_prefixed(stream))
    try:
        with warnings.catch_warnings(action="ignore"):
            if np.lib.format.read_magic(data) == (1, 0):
                shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(data)
            else:
                shape, fortran_order, dtype = np.lib.format.read_array_header_2_0(data)
        is_numeric = dtype.kind in "fiu"
        if not is_numeric or len(shape) != 2 or min(shape) < 0:
            raise BadEntry("this array is not a matrix of numbers; pickled objects are always refused")
        values = np.frombuffer(data.read(), dtype, math.prod(shape))
        matrix = values.reshape(shape, order="F" if fortran_order else "C")
        return matrix.astype(np.float32, order="C")
    except (ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError):
        raise BadEntry("this NumPy array is damaged") from None


def _read_length_prefixed(stream: IO[bytes]) -> bytes:
    """Read data as kaldiio frames it: one byte for the width of the length, then the length, then the data."""
    length_width = int.from_bytes(stream.read(1), "little")
    length = int.from_bytes(stream.read(length_width), "little")
    return _read_exactly(stream, length)


def _read_exactly(stream: IO[bytes], size: int) -> bytes:
    if size <= MAX_ENTRY_BYTES:
        data = read_up_to(stream, size)
        if len(data) == size:
            return bytes(data)
    raise BadEntry("the entry is longer than the data")
