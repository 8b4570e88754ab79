"""The binary archives of matrices and the scp files that asrpipe writes itself, and reads back by offset.

Tables that other programs wrote, in any of Kaldi's forms, are read by `rspecifier` and `scp`.
"""

import os
import struct
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from asrpipe.errors import InputError, RunError
from asrpipe.files import open_input, published_path
from asrpipe.files.kinds import MATRICES, refuse_other_kinds
from asrpipe.kaldi.entry_bytes import BadEntry
from asrpipe.kaldi.matrix import PLAIN_DTYPES, MatrixHeader, read_header, read_matrix_from
from asrpipe.kaldi.streams import MAX_KEY_BYTES, decode_key
from asrpipe.kaldi.tables import read_rows, write_table

_WRITE_BUFFER_BYTES = 1 << 20
# A plain header has 15 bytes. With a byte of padding it takes the room of four floats, and its values are aligned.
_HEADER_PADDING_BYTES = 1
_HEADER_FLOATS = 4


class Location(NamedTuple):
    """The position of an entry in an archive. As in an scp file, the offset points just past the key and its space."""

    ark: str
    offset: int


def write_ark(path: Path, matrices: Iterable[tuple[str, np.ndarray]], compress: bool = False) -> None:
    """Write (key, matrix) pairs as they come, so that they need not all be in memory."""
    if compress:
        _write_compressed(path, matrices)
        return
    with open(path, "wb", buffering=_WRITE_BUFFER_BYTES) as file:
        for key, matrix in matrices:
            write_matrix(file, key, matrix)


def write_matrix(file: BinaryIO, key: str, matrix: np.ndarray) -> None:
    """Write one uncompressed entry. A float64 matrix stays float64, and any other is stored as float32."""
    matrix_format = b"DM" if matrix.dtype == np.float64 else b"FM"
    rows, columns = matrix.shape if matrix.size else (0, 0)  # Kaldi knows only one empty matrix
    file.write(key.encode() + b" " + _plain_header(matrix_format, rows, columns))
    file.write(np.ascontiguousarray(matrix, PLAIN_DTYPES[matrix_format]).data)


def _plain_header(matrix_format: bytes, rows: int, columns: int) -> bytes:
    shape = struct.pack("<bibi", 4, rows, 4, columns)  # each integer follows a byte that gives its width
    return b"\0B" + matrix_format + b" " + shape


def _write_compressed(path: Path, matrices: Iterable[tuple[str, np.ndarray]]) -> None:
    """Empty matrices go last and uncompressed, because Kaldi cannot read on past an empty compressed one."""
    from kaldi_native_io import CompressedMatrixWriter, CompressionMethod

    empty_matrices = {}
    try:
        with CompressedMatrixWriter(f"ark:{path.absolute()}") as writer:
            for key, matrix in matrices:
                if matrix.size:
                    writer.write(key, np.ascontiguousarray(matrix, np.float32), CompressionMethod.kAutomaticMethod)
                else:
                    empty_matrices[key] = matrix
    except RuntimeError:
        raise RunError(f"{path}: writing failed. Is the disk full?") from None
    with open(path, "ab") as file:
        for key, matrix in empty_matrices.items():
            write_matrix(file, key, matrix)


def scan_ark(path: Path) -> Iterator[tuple[str, Location, MatrixHeader]]:
    """Yield the key, location and header of each entry of a binary archive, without reading its values."""
    with open_input(path) as file:
        refuse_other_kinds(file.peek(), MATRICES.name, path)
        file_size = os.fstat(file.fileno()).st_size
        next_entry = 0
        while next_entry < file_size:
            file.seek(next_entry)
            raw_key = file.read(MAX_KEY_BYTES).partition(b" ")[0]
            key = decode_key(raw_key, str(path))
            location = Location(str(path), next_entry + len(raw_key) + len(b" "))
            file.seek(location.offset + len(b"\0"))
            with _reporting_bad_entry(location, key):
                header = read_header(file)
                next_entry = file.tell() + header.data_bytes
                if next_entry > file_size:
                    raise header.size_error()
            yield key, location, header


def read_matrix(location: Location, key: str) -> np.ndarray:
    """Read the matrix at a location. The key only names it in an error message."""
    with open_input(Path(location.ark)) as file, _reporting_bad_entry(location, key):
        file.seek(location.offset)
        return read_matrix_from(file)


def read_matrix_of_shape(location: Location, key: str, shape: tuple[int, int]) -> np.ndarray:
    """A faster `read_matrix` for the training loop: with its shape known, a plain float32 matrix takes one read."""
    expected_header = _plain_header(b"FM", *shape)
    rows, columns = shape
    buffer = np.empty(_HEADER_FLOATS + rows * columns, np.float32)
    entry = buffer.data.cast("B")[_HEADER_PADDING_BYTES:]
    with suppress(OSError), open(location.ark, "rb", buffering=0) as file:
        file.seek(location.offset)
        if file.readinto(entry) == len(entry) and entry[: len(expected_header)] == expected_header:
            return buffer[_HEADER_FLOATS:].reshape(shape)
    # The general reader handles the other formats, and reports any error.
    return read_matrix(location, key).reshape(shape)


@contextmanager
def _reporting_bad_entry(location: Location, key: str) -> Iterator[None]:
    """Turn a BadEntry into an InputError that says where the entry is."""
    try:
        yield
    except BadEntry as problem:
        raise InputError(
            f"{location.ark}: '{key}' at offset {location.offset}: {problem}. "
            "The archive is truncated, or does not match its scp. Write it again."
        ) from None


def read_ark(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    for key, location, _ in scan_ark(path):
        yield key, read_matrix(location, key)


def write_scp(path: Path, locations: Mapping[str, Location]) -> None:
    """Write an scp file with absolute paths, as Kaldi needs them."""
    arks = {location.ark for location in locations.values()}
    absolute_paths = {ark: published_path(Path(ark)) for ark in arks}
    write_table(path, {key: f"{absolute_paths[ark]}:{offset}" for key, (ark, offset) in locations.items()})


def read_scp(path: Path) -> dict[str, Location]:
    """Read what `write_scp` wrote. Archives are looked for beside it first, so that a folder can be moved or copied."""
    resolved_arks: dict[str, str] = {}
    locations = {}
    for line_number, key, value in read_rows(path):
        ark, _, offset = value.rpartition(":")
        if not (ark and offset.isdecimal()):
            raise InputError(f"{path}:{line_number}: expected 'id file.ark:offset', but got '{value}'.")
        if ark not in resolved_arks:
            beside_scp = path.parent / Path(ark).name
            resolved_arks[ark] = str(beside_scp) if beside_scp.exists() else ark
        locations[key] = Location(resolved_arks[ark], int(offset))
    return locations


class MatrixTable(Mapping[str, np.ndarray]):
    """A mapping from the keys of an scp file to their matrices, each of which is read when it is asked for."""

    def __init__(self, scp: Path | Mapping[str, Location]) -> None:
        self._locations = read_scp(scp) if isinstance(scp, Path) else scp

    def __getitem__(self, key: str) -> np.ndarray:
        return read_matrix(self._locations[key], key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._locations)

    def __len__(self) -> int:
        return len(self._locations)
