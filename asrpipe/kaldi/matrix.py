"""One Kaldi matrix from a stream, in any of its forms. No header is trusted further than the data behind it."""

import struct
from typing import IO, NamedTuple

import numpy as np

from asrpipe.kaldi.extended import BadEntry, read_exactly, read_numpy_entry, refuse_pickle

PLAIN: dict[bytes, np.dtype] = {b"FM": np.dtype("<f4"), b"DM": np.dtype("<f8")}
_COMPRESSED = {b"CM": (1, 8), b"CM2": (2, 0), b"CM3": (1, 0)}  # bytes for each value, and for each column
MAX_VALUES = 1 << 30
_LONGEST_LINE = 1 << 24


class Header(NamedTuple):
    form: bytes
    rows: int
    columns: int
    size: int  # of the values, in bytes
    lowest: float = 0.0
    span: float = 0.0

    def cut_short(self) -> BadEntry:
        return BadEntry(f"a matrix of {self.rows} x {self.columns} does not fit in the data")


def read_matrix_from(stream: IO[bytes]) -> np.ndarray:
    if (first := stream.read(1)) in (b"N", b"P"):
        refuse_pickle(mark := first + stream.read(2))
        if mark == b"NPY":
            return read_numpy_entry(stream)
    if first != b"\0":
        return _read_text(stream, first)
    header = read_header(stream)
    if len(data := read_exactly(stream, header.size)) < header.size:
        raise header.cut_short()
    if header.form in PLAIN:
        return np.frombuffer(data, PLAIN[header.form]).reshape(header.rows, header.columns)
    return _decompress(header, data)


def read_header(stream: IO[bytes]) -> Header:
    """Of a binary matrix, from after its zero byte."""
    start = stream.read(4)
    start += stream.read(1) if start in (b"BCM2", b"BCM3") else b""
    form = start[1:-1] if start.startswith(b"B") and start.endswith(b" ") else b""
    try:
        if form in PLAIN:
            rows, columns = struct.unpack("<xixi", stream.read(10))
            header = Header(form, rows, columns, rows * columns * PLAIN[form].itemsize)
        elif form in _COMPRESSED:
            lowest, span, rows, columns = struct.unpack("<ffii", stream.read(16))
            value_bytes, column_bytes = _COMPRESSED[form]
            # Kaldi writes an empty compressed matrix with four bytes more than its header.
            header = Header(form, rows, columns, columns * (rows * value_bytes + column_bytes) or 4, lowest, span)
        else:
            raise BadEntry("there is no matrix here")
    except struct.error:
        raise BadEntry("the data ends inside a header") from None
    if min(rows, columns) < 0 or (rows and not columns):
        raise header.cut_short()
    if rows * columns > MAX_VALUES:
        raise BadEntry(f"a matrix of {rows} x {columns} is past the limit of {MAX_VALUES:,} values")
    return header


def _decompress(header: Header, data: bytearray) -> np.ndarray:
    form, rows, columns, _, lowest, span = header
    if not rows * columns:
        return np.zeros((0, 0), np.float32)

    def scaled(dtype: str, count: int) -> np.ndarray:
        codes = np.frombuffer(data, dtype, count)
        return np.float32(lowest) + np.float32(span / np.iinfo(codes.dtype).max) * codes

    if form != b"CM":
        return scaled("<u2" if form == b"CM2" else "u1", rows * columns).reshape(rows, columns)
    # Each column has its 0th, 25th, 75th and 100th percentile, which the codes 0, 64, 192 and 255 stand for.
    values = scaled("<u2", 4 * columns).reshape(columns, 4) @ _BETWEEN_PERCENTILES
    codes = np.frombuffer(data, np.uint8, offset=8 * columns).reshape(columns, rows).T
    return np.ascontiguousarray(values.ravel().take(codes + 256 * np.arange(columns)))


_BETWEEN_PERCENTILES = np.array([np.interp(range(256), [0, 64, 192, 255], row) for row in np.eye(4)], np.float32)


def _read_text(stream: IO[bytes], first: bytes) -> np.ndarray:
    line = first + stream.readline(_LONGEST_LINE)
    while line.isspace():
        line = stream.readline(_LONGEST_LINE)
    if not line.lstrip().startswith(b"["):
        raise BadEntry("there is no matrix here")
    line, rows = line.lstrip()[1:] or b" ", []
    while line:
        numbers, closed, _ = line.partition(b"]")
        try:
            if fields := numbers.split():
                rows.append(np.array(fields, np.float32))
        except ValueError:
            raise BadEntry(f"row {len(rows)} has something that is not a number") from None
        if rows and len(rows[-1]) != len(rows[0]):
            raise BadEntry(f"row {len(rows) - 1} has {len(rows[-1])} values, but the first has {len(rows[0])}")
        if rows and len(rows) * len(rows[0]) > MAX_VALUES:
            raise BadEntry(f"the matrix is past the limit of {MAX_VALUES:,} values")
        if closed:
            return np.stack(rows) if rows else np.zeros((0, 0), np.float32)
        line = stream.readline(_LONGEST_LINE)
    raise BadEntry("the data ends before the matrix's ']'")
