"""Reading one Kaldi matrix from a stream: plain, compressed or text.

A header may be damaged, so the size that it claims is checked against the data behind it.
"""

import struct
from collections.abc import Iterator
from itertools import chain
from typing import IO, NamedTuple

import numpy as np

from asrpipe.files.text import MAX_BLANK_LINES, TOO_MANY_BLANK_LINES
from asrpipe.kaldi.entry_bytes import BadEntry, read_up_to, refuse_pickle
from asrpipe.kaldi.extended import read_numpy_entry

MAX_VALUES = 1 << 30
_MAX_LINE_BYTES = 1 << 24

# A binary matrix names its format with a token: FM and DM are plain, and CM, CM2 and CM3 are compressed.
PLAIN_DTYPES: dict[bytes, np.dtype] = {b"FM": np.dtype("<f4"), b"DM": np.dtype("<f8")}
_CODE_DTYPES: dict[bytes, np.dtype] = {b"CM": np.dtype("u1"), b"CM2": np.dtype("<u2"), b"CM3": np.dtype("u1")}
_VECTOR_FORMATS = {b"FV": b"FM", b"DV": b"DM"}  # a vector is read as a matrix of one row, as it is from text
_EMPTY_COMPRESSED_BYTES = 4  # what Kaldi writes after the header of an empty compressed matrix

# CM stores each column's 0th, 25th, 75th and 100th percentile. Four of the one-byte codes stand for those, and the
# other codes are interpolated between them.
_NUM_CODES = 256
_PERCENTILE_CODES = (0, 64, 192, 255)
_NUM_PERCENTILES = len(_PERCENTILE_CODES)
_PERCENTILE_DTYPE = np.dtype("<u2")
_COLUMN_HEADER_BYTES = _NUM_PERCENTILES * _PERCENTILE_DTYPE.itemsize
_INTERPOLATION_WEIGHTS = np.array(  # [percentiles, codes]
    [np.interp(range(_NUM_CODES), _PERCENTILE_CODES, one_hot) for one_hot in np.eye(_NUM_PERCENTILES)], np.float32
)


class MatrixHeader(NamedTuple):
    """The header of a binary matrix. Only a compressed one has a `min_value` and a `value_range`."""

    format: bytes
    rows: int
    columns: int
    data_bytes: int  # the size of what follows the header
    min_value: float = 0.0
    value_range: float = 0.0

    def size_error(self) -> BadEntry:
        """The error for a header whose size the data cannot match."""
        return BadEntry(f"a matrix of {self.rows} x {self.columns} does not fit in the data")


def read_matrix_from(stream: IO[bytes]) -> np.ndarray:
    """Read the matrix at the stream's position, in whichever format its first bytes announce."""
    first_byte = stream.read(1)
    if first_byte == b"\0":
        return _read_binary(stream)
    if first_byte in (b"N", b"P"):  # perhaps kaldiio's NPY or PKL
        magic = first_byte + stream.read(2)
        refuse_pickle(magic)
        if magic == b"NPY":
            return read_numpy_entry(stream)
    return _read_text(stream, first_byte)


def read_header(stream: IO[bytes]) -> MatrixHeader:
    """Read and check the header of a binary matrix. The stream must be just past the zero byte that begins it."""
    matrix_format = _read_format(stream)
    try:
        if matrix_format in PLAIN_DTYPES:
            header = _read_plain_header(stream, matrix_format)
        elif matrix_format in _VECTOR_FORMATS:
            header = _read_vector_header(stream, _VECTOR_FORMATS[matrix_format])
        elif matrix_format in _CODE_DTYPES:
            header = _read_compressed_header(stream, matrix_format)
        else:
            raise BadEntry("there is no matrix here")
    except struct.error:
        raise BadEntry("the data ends inside a header") from None
    rows, columns = header.rows, header.columns
    if min(rows, columns) < 0 or (rows and not columns):
        raise header.size_error()
    if rows * columns > MAX_VALUES:
        raise BadEntry(f"a matrix of {rows} x {columns} is past the limit of {MAX_VALUES:,} values")
    return header


def _read_format(stream: IO[bytes]) -> bytes:
    """Read the format's token, which stands between a `B` and a space. It is empty if those are not there."""
    text = stream.read(4)
    if text in (b"BCM2", b"BCM3"):
        text += stream.read(1)
    if text.startswith(b"B") and text.endswith(b" "):
        return text[1:-1]
    return b""


def _read_plain_header(stream: IO[bytes], matrix_format: bytes) -> MatrixHeader:
    rows, columns = struct.unpack("<xixi", stream.read(10))  # each integer follows a byte that gives its width
    return MatrixHeader(matrix_format, rows, columns, rows * columns * PLAIN_DTYPES[matrix_format].itemsize)


def _read_vector_header(stream: IO[bytes], matrix_format: bytes) -> MatrixHeader:
    (columns,) = struct.unpack("<xi", stream.read(5))
    return MatrixHeader(matrix_format, 1, columns, columns * PLAIN_DTYPES[matrix_format].itemsize)


def _read_compressed_header(stream: IO[bytes], matrix_format: bytes) -> MatrixHeader:
    min_value, value_range, rows, columns = struct.unpack("<ffii", stream.read(16))
    column_bytes = rows * _CODE_DTYPES[matrix_format].itemsize
    if matrix_format == b"CM":
        column_bytes += _COLUMN_HEADER_BYTES
    data_bytes = columns * column_bytes or _EMPTY_COMPRESSED_BYTES
    return MatrixHeader(matrix_format, rows, columns, data_bytes, min_value, value_range)


def _read_binary(stream: IO[bytes]) -> np.ndarray:
    header = read_header(stream)
    data = read_up_to(stream, header.data_bytes)
    if len(data) < header.data_bytes:
        raise header.size_error()
    if header.format in PLAIN_DTYPES:
        return np.frombuffer(data, PLAIN_DTYPES[header.format]).reshape(header.rows, header.columns)
    return _decompress(header, data)


def _decompress(header: MatrixHeader, data: bytearray) -> np.ndarray:
    rows, columns = header.rows, header.columns
    if not rows or not columns:
        return np.zeros((0, 0), np.float32)
    if header.format != b"CM":
        codes = np.frombuffer(data, _CODE_DTYPES[header.format], rows * columns)
        return _dequantise(header, codes).reshape(rows, columns)

    column_headers = np.frombuffer(data, _PERCENTILE_DTYPE, columns * _NUM_PERCENTILES)
    percentiles = _dequantise(header, column_headers).reshape(columns, _NUM_PERCENTILES)
    value_of_code = percentiles @ _INTERPOLATION_WEIGHTS  # [columns, codes]
    codes = np.frombuffer(data, np.uint8, offset=columns * _COLUMN_HEADER_BYTES).reshape(columns, rows).T
    flat_indices = codes + _NUM_CODES * np.arange(columns)  # [rows, columns]
    return np.ascontiguousarray(value_of_code.ravel().take(flat_indices))


def _dequantise(header: MatrixHeader, codes: np.ndarray) -> np.ndarray:
    """Map unsigned integers linearly onto the header's range of values."""
    step = np.float32(header.value_range / np.iinfo(codes.dtype).max)
    return np.float32(header.min_value) + step * codes


def _read_text(stream: IO[bytes], first_byte: bytes) -> np.ndarray:
    """Read a matrix in brackets, one row a line. Its first byte has been read already."""
    lines = _filled_lines(stream, first_byte)
    first_line = next(lines, b"").lstrip()
    if not first_line.startswith(b"["):
        raise BadEntry("there is no matrix here")
    rows: list[np.ndarray] = []
    for line in chain([first_line.removeprefix(b"[")], lines):
        numbers, closing_bracket, _ = line.partition(b"]")
        if fields := numbers.split():
            _append_row(rows, fields)
        if closing_bracket:
            return np.stack(rows) if rows else np.zeros((0, 0), np.float32)
    raise BadEntry("the data ends before the matrix's ']'")


def _filled_lines(stream: IO[bytes], first_byte: bytes) -> Iterator[bytes]:
    """Yield the lines that are not blank, without reading ahead."""
    line = first_byte + stream.readline(_MAX_LINE_BYTES)
    blank_lines = 0
    while line:
        blank_lines = blank_lines + 1 if line.isspace() else 0
        if blank_lines > MAX_BLANK_LINES:
            raise BadEntry(TOO_MANY_BLANK_LINES)
        if not blank_lines:
            yield line
        line = stream.readline(_MAX_LINE_BYTES)


def _append_row(rows: list[np.ndarray], fields: list[bytes]) -> None:
    """Parse a row of a text matrix, and check it against the rows before it."""
    try:
        row = np.array(fields, np.float32)
    except ValueError:
        raise BadEntry(f"row {len(rows)} has something that is not a number") from None
    if rows and len(row) != len(rows[0]):
        raise BadEntry(f"row {len(rows)} has {len(row)} values, but the first has {len(rows[0])}")
    rows.append(row)
    if len(rows) * len(row) > MAX_VALUES:
        raise BadEntry(f"the matrix is past the limit of {MAX_VALUES:,} values")
