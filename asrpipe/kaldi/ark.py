"""Binary matrix archives and their scp files.

kaldi-native-io does the compressed forms. Like Kaldi it trusts headers, so each one is checked here first.
"""

import os
import struct
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from asrpipe.errors import InputError, RunError
from asrpipe.files import open_input, published_path
from asrpipe.kaldi.tables import read_rows, write_table

_PLAIN: dict[bytes, np.dtype] = {b"FM": np.dtype("<f4"), b"DM": np.dtype("<f8")}
_COMPRESSED = {b"CM": (1, 8), b"CM2": (2, 0), b"CM3": (1, 0)}  # bytes for each value, and for each column
_LONGEST_HEADER = 22


class Location(NamedTuple):
    ark: str
    offset: int


class Header(NamedTuple):
    form: bytes
    rows: int
    columns: int
    data_start: int
    end: int


def write_ark(path: Path, matrices: Iterable[tuple[str, np.ndarray]], compress: bool = False) -> None:
    """Streams the matrices to the file."""
    if compress:
        _write_compressed(path, matrices)
        return
    with open(path, "wb", buffering=1 << 20) as file:
        for key, matrix in matrices:
            write_matrix(file, key, matrix)


def write_matrix(file: BinaryIO, key: str, matrix: np.ndarray) -> None:
    """Float64 stays double; anything else is stored as float."""
    form = b"DM" if matrix.dtype == np.float64 else b"FM"
    rows, columns = matrix.shape if matrix.size else (0, 0)  # Kaldi knows only one empty matrix
    file.write(key.encode() + b" \0B" + form + struct.pack("<cbibi", b" ", 4, rows, 4, columns))
    file.write(np.ascontiguousarray(matrix, _PLAIN[form]).data)


def _write_compressed(path: Path, matrices: Iterable[tuple[str, np.ndarray]]) -> None:
    from kaldi_native_io import CompressedMatrixWriter, CompressionMethod

    empty = {}
    try:
        with CompressedMatrixWriter(f"ark:{path.absolute()}") as writer:
            for key, matrix in matrices:
                if matrix.size:
                    writer.write(key, np.ascontiguousarray(matrix, np.float32), CompressionMethod.kAutomaticMethod)
                else:
                    empty[key] = matrix
    except RuntimeError:
        raise RunError(f"{path}: writing failed. Is the disk full?") from None
    with open(path, "ab") as file:  # Kaldi cannot read on past an empty matrix that is compressed
        for key, matrix in empty.items():
            write_matrix(file, key, matrix)


def scan_ark(path: Path) -> Iterator[tuple[str, Location, Header]]:
    """Every entry of an archive, without its values."""
    with open_input(path) as file:
        size = os.fstat(file.fileno()).st_size
        while file.tell() < size:
            start = file.tell()
            key = file.read(4096).partition(b" ")[0]
            location = Location(str(path), start + len(key) + 1)
            header = _read_header(file, location, key.decode(errors="replace"))
            yield key.decode(), location, header
            file.seek(header.end)


def _read_header(file: BinaryIO, location: Location, key: str) -> Header:
    start = os.pread(file.fileno(), _LONGEST_HEADER, location.offset).ljust(_LONGEST_HEADER, b"\xff")
    form = start[2:6].partition(b" ")[0] if start.startswith(b"\0B") else b""
    if form in _PLAIN:
        rows, columns = struct.unpack_from("<xixi", start, 5)
        length, size = 15, rows * columns * _PLAIN[form].itemsize
    elif form in _COMPRESSED:
        rows, columns = struct.unpack_from("<8xii", start, 3 + len(form))
        value_bytes, column_bytes = _COMPRESSED[form]
        # Kaldi writes an empty compressed matrix with four bytes more than it reads back.
        length, size = 19 + len(form), columns * (rows * value_bytes + column_bytes) if columns else 4
    else:
        raise _damaged(location, key, "there is no binary matrix here")
    end = location.offset + length + size
    if min(rows, columns) < 0 or end > os.fstat(file.fileno()).st_size:
        raise _damaged(location, key, f"a matrix of {rows} x {columns} does not fit in the file")
    return Header(form, rows, columns, location.offset + length, end)


def _damaged(location: Location, key: str, problem: str) -> InputError:
    return InputError(
        f"{location.ark}: '{key}' at offset {location.offset}: {problem}. "
        "The archive is truncated, or does not match its scp. Write it again."
    )


def read_matrix(location: Location, key: str) -> np.ndarray:
    with open_input(Path(location.ark)) as file:
        header = _read_header(file, location, key)
        if header.form in _PLAIN or not header.columns:
            matrix = np.empty((header.rows, header.columns), _PLAIN.get(header.form, np.float32))
            file.seek(header.data_start)
            file.readinto(matrix.reshape(-1).data)
            return matrix
    from kaldi_native_io import FloatMatrix

    return np.array(FloatMatrix.read(f"{os.path.abspath(location.ark)}:{location.offset}").numpy())


def read_ark(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    return ((key, read_matrix(location, key)) for key, location, _ in scan_ark(path))


def write_scp(path: Path, locations: Mapping[str, Location]) -> None:
    """With absolute paths, as Kaldi needs them."""
    arks = {ark: published_path(Path(ark)) for ark in {location.ark for location in locations.values()}}
    write_table(path, {key: f"{arks[ark]}:{offset}" for key, (ark, offset) in locations.items()})


def read_scp(path: Path) -> dict[str, Location]:
    """Our archives lie beside their scp. They are sought there first, so that a folder can be moved or copied."""
    found: dict[str, str] = {}
    locations = {}
    for number, key, value in read_rows(path):
        ark, _, offset = value.rpartition(":")
        if not (ark and offset.isdecimal()):
            raise InputError(f"{path}:{number}: expected 'id file.ark:offset', but got '{value}'.")
        if ark not in found:
            beside = path.parent / Path(ark).name
            found[ark] = str(beside) if beside.exists() else ark
        locations[key] = Location(found[ark], int(offset))
    return locations


class MatrixTable(Mapping[str, np.ndarray]):
    """The matrices of an scp file, each read when it is asked for."""

    def __init__(self, scp: Path) -> None:
        self._locations = read_scp(scp)

    def __getitem__(self, key: str) -> np.ndarray:
        return read_matrix(self._locations[key], key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._locations)

    def __len__(self) -> int:
        return len(self._locations)
