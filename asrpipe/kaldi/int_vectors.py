"""Archives of integer vectors, such as alignments."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from asrpipe.errors import InputError
from asrpipe.files import open_input
from asrpipe.kaldi.ark import Location
from asrpipe.kaldi.streams import open_stream, read_key

MAX_LENGTH = 1 << 24
_ELEMENT = np.dtype([("width", "i1"), ("value", "<i4")])


def read_int_vectors(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Binary or text, gzipped or not."""
    with open_stream(path) as stream:
        while (entry := read_key(stream, str(path)))[0]:
            key, ends_line = entry
            yield key, np.zeros(0, np.int32) if ends_line else _read_vector(stream, path, key)


def read_int_vector(location: Location, key: str) -> np.ndarray:
    with open_input(Path(location.ark)) as file:
        file.seek(location.offset)
        return _read_vector(file, Path(location.ark), key)


def _read_vector(stream: IO[bytes], path: Path, key: str) -> np.ndarray:
    try:
        if (first := stream.read(1)) != b"\0":
            return np.array((b"" if first == b"\n" else first + stream.readline(8 * MAX_LENGTH)).split(), np.int32)
        mark, length = struct.unpack("<2si", stream.read(6))
        if mark == b"B\4" and 0 <= length <= MAX_LENGTH:
            elements = np.frombuffer(stream.read(length * _ELEMENT.itemsize), _ELEMENT)
            if len(elements) == length and (elements["width"] == 4).all():
                return elements["value"].copy()
    except (ValueError, OverflowError, struct.error):
        pass
    raise InputError(f"{path}: '{key}' is not a whole vector of integers. Copy or write the archive again.")


def write_int_vector(file: IO[bytes], key: str, values: np.ndarray) -> int:
    """Returns its offset."""
    elements = np.empty(len(values), _ELEMENT)
    elements["width"], elements["value"] = 4, values
    file.write(f"{key} ".encode())
    offset = file.tell()
    file.write(b"\0B\4" + struct.pack("<i", len(values)) + elements.tobytes())
    return offset
