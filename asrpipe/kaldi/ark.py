"""The binary archives and scp files that we write, and read back by offset."""

import os
import struct
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from asrpipe.errors import InputError, RunError
from asrpipe.files import open_input, published_path
from asrpipe.kaldi.extended import BadEntry
from asrpipe.kaldi.matrix import PLAIN, Header, read_header, read_matrix_from
from asrpipe.kaldi.tables import read_rows, write_table


class Location(NamedTuple):
    ark: str
    offset: int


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
    file.write(key.encode() + b" " + _plain_header(form, rows, columns))
    file.write(np.ascontiguousarray(matrix, PLAIN[form]).data)


def _plain_header(form: bytes, rows: int, columns: int) -> bytes:
    return b"\0B" + form + struct.pack("<cbibi", b" ", 4, rows, 4, columns)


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
    """Every entry of a binary archive, without its values."""
    with open_input(path) as file:
        size, start = os.fstat(file.fileno()).st_size, 0
        while start < size:
            key = os.pread(file.fileno(), 4096, start).partition(b" ")[0]
            location = Location(str(path), start + len(key) + 1)
            file.seek(location.offset + 1)
            with _placed(location, key.decode(errors="replace")):
                header = read_header(file)
                if (start := file.tell() + header.size) > size:
                    raise header.cut_short()
            yield key.decode(), location, header


def read_matrix(location: Location, key: str) -> np.ndarray:
    with open_input(Path(location.ark)) as file, _placed(location, key):
        file.seek(location.offset)
        return read_matrix_from(file)


def read_known_matrix(location: Location, key: str, shape: tuple[int, int]) -> np.ndarray:
    """For the training loop: where the shape is known, a plain matrix takes one read."""
    expected, matrix = _plain_header(b"FM", *shape), np.empty(shape, np.float32)
    header = bytearray(len(expected))
    with suppress(OSError), open(location.ark, "rb", buffering=0) as file:
        size = os.preadv(file.fileno(), [header, matrix.reshape(-1).data], location.offset)
        if header == expected and size == len(header) + matrix.nbytes:
            return matrix
    return read_matrix(location, key).reshape(shape)


@contextmanager
def _placed(location: Location, key: str) -> Iterator[None]:
    try:
        yield
    except BadEntry as problem:
        raise InputError(
            f"{location.ark}: '{key}' at offset {location.offset}: {problem}. "
            "The archive is truncated, or does not match its scp. Write it again."
        ) from None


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

    def __init__(self, scp: Path | Mapping[str, Location]) -> None:
        self._locations = read_scp(scp) if isinstance(scp, Path) else scp

    def __getitem__(self, key: str) -> np.ndarray:
        return read_matrix(self._locations[key], key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._locations)

    def __len__(self) -> int:
        return len(self._locations)
