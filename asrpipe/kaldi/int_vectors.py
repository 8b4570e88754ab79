"""Archives of integer vectors, such as alignments."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from asrpipe.errors import InputError
from asrpipe.files import open_input
from asrpipe.files.kinds import ALIGNMENTS, refuse_other_kinds
from asrpipe.kaldi.ark import Location
from asrpipe.kaldi.streams import open_stream, read_keys

MAX_LENGTH = 1 << 24
_MAX_LINE_BYTES = 8 * MAX_LENGTH

# In binary, Kaldi writes each integer, the vector's length included, after a byte that gives its width.
_INT_BYTES = 4
_ELEMENT = np.dtype([("width", "i1"), ("value", "<i4")])
_HEADER = struct.Struct("<cbi")  # "B", and the length with its width; a zero byte comes before it


def read_int_vectors(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Yield (key, int32 vector) from an archive that is binary or text, compressed or not."""
    with open_stream(path) as stream:
        refuse_other_kinds(stream.peek(), ALIGNMENTS.name, path)
        for key, ends_line in read_keys(stream, str(path)):
            if ends_line:
                yield key, np.zeros(0, np.int32)
            else:
                yield key, _read_vector(stream, path, key)


def read_int_vector(location: Location, key: str) -> np.ndarray:
    """Read the vector at a location. The key only names it in an error message."""
    path = Path(location.ark)
    with open_input(path) as file:
        file.seek(location.offset)
        return _read_vector(file, path, key)


def _read_vector(stream: IO[bytes], path: Path, key: str) -> np.ndarray:
    try:
        first_byte = stream.read(1)
        if first_byte == b"\0":
            return _read_binary(stream)
        if first_byte == b"\n":
            return np.zeros(0, np.int32)
        line = first_byte + stream.readline(_MAX_LINE_BYTES)
        return np.array(line.split(), np.int32)
    except (ValueError, OverflowError, struct.error):
        raise InputError(
            f"{path}: '{key}' is not a whole vector of integers. Copy or write the archive again."
        ) from None


def _read_binary(stream: IO[bytes]) -> np.ndarray:
    marker, width, length = _HEADER.unpack(stream.read(_HEADER.size))
    if marker != b"B" or width != _INT_BYTES or not 0 <= length <= MAX_LENGTH:
        raise ValueError("the header is damaged")
    elements = np.frombuffer(stream.read(length * _ELEMENT.itemsize), _ELEMENT)
    if len(elements) != length or not (elements["width"] == _INT_BYTES).all():
        raise ValueError("the elements are damaged")
    return elements["value"].copy()


def write_int_vector(file: IO[bytes], key: str, values: np.ndarray) -> int:
    """Write one binary entry, and return the offset that an scp file gives for it."""
    elements = np.empty(len(values), _ELEMENT)
    elements["width"] = _INT_BYTES
    elements["value"] = values
    file.write(f"{key} ".encode())
    offset = file.tell()
    file.write(b"\0" + _HEADER.pack(b"B", _INT_BYTES, len(values)) + elements.tobytes())
    return offset
