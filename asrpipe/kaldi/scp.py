"""The entries of an scp file: parsing them, finding their files, and reading their matrices."""

import io
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from asrpipe.errors import InputError
from asrpipe.files import open_input
from asrpipe.files.kinds import MATRICES, wrong_kind_message
from asrpipe.kaldi.entry_bytes import BadEntry, read_up_to
from asrpipe.kaldi.matrix import read_header, read_matrix_from
from asrpipe.kaldi.streams import open_stream

_ENTRY = re.compile(r"(?P<name>.*?)(:(?P<offset>\d{1,18}))?(\[(?P<ranges>[\d:,]{0,80})\])?", re.ASCII | re.DOTALL)
_VECTOR_STARTS = (b"\0BFV ", b"\0BDV ")
_MAX_ROWS_PAST_END = 3  # how far a range of rows may overshoot its matrix, as in Kaldi


class ScpEntry(NamedTuple):
    """What a line of an scp file points at: `FILE`, `FILE:OFFSET` or `COMMAND |`, perhaps with `[ROWS,COLUMNS]`.

    For example, `feats.ark:12[0:99,0:12]` is `Entry("feats.ark", 12, "0:99,0:12")`.
    """

    name: str
    offset: int | None = None
    ranges: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _ENTRY.fullmatch(text)
        assert match  # any text is at least a name
        offset = int(match["offset"]) if match["offset"] else None
        return cls(match["name"], offset, match["ranges"] or "")

    def __str__(self) -> str:
        text = self.name
        if self.offset is not None:
            text += f":{self.offset}"
        if self.ranges:
            text += f"[{self.ranges}]"
        return text

    @property
    def is_pipe(self) -> bool:
        return self.name.endswith("|")


def locate_entry(text: str, folder: Path, may_have_moved: bool = False) -> ScpEntry:
    """Parse an entry of a table in `folder`, and make its path absolute.

    A relative path is tried against the working directory, as in Kaldi, and then against `folder`. With
    `may_have_moved`, a file that is in neither place is also looked for in `folder` by its base name.
    """
    may_have_suffix = text[-1] in "0123456789]"  # a plain path skips the slower regular expression
    entry = ScpEntry.parse(text) if may_have_suffix else ScpEntry(text)
    if entry.is_pipe or (os.path.isabs(entry.name) and not may_have_moved):
        return entry
    candidates: list[str | Path] = [entry.name, folder / entry.name]
    if may_have_moved:
        candidates.append(folder / os.path.basename(entry.name))
    path = next(filter(os.path.exists, candidates), entry.name)
    return entry._replace(name=os.path.abspath(path))


def read_entry(entry: ScpEntry, key: str, may_be_vector: bool = False) -> np.ndarray:
    """Read an entry's matrix, cut to its ranges. The key only names it in an error message."""
    with open_stream(entry.name if entry.is_pipe else Path(entry.name)) as stream:
        if entry.offset and stream.seekable():
            stream.seek(entry.offset)
        elif entry.offset:  # in a compressed file
            read_up_to(stream, entry.offset)
        matrix = read_keyed_matrix(stream, entry.name, key, may_be_vector)
    if not entry.ranges:
        return matrix
    row_range, _, column_range = entry.ranges.partition(",")
    rows = _parse_range(row_range, len(matrix), max_past_end=_MAX_ROWS_PAST_END)
    columns = _parse_range(column_range, matrix.shape[1], max_past_end=0)
    return matrix[rows, columns]


def entry_shape(entry: ScpEntry) -> tuple[int, ...]:
    """The shape of an entry's matrix. Only the header is read, where that is enough."""
    if not (entry.is_pipe or entry.ranges):
        with open_input(Path(entry.name)) as file, suppress(BadEntry):  # the full read below reports a bad entry
            file.seek(entry.offset or 0)
            is_binary = file.read(1) == b"\0"
            if is_binary:
                header = read_header(file)
                if file.tell() + header.data_bytes <= os.fstat(file.fileno()).st_size:
                    return header.rows, header.columns
    return read_entry(entry, "the entry", may_be_vector=True).shape


def read_keyed_matrix(stream: io.BufferedReader, name: str, key: str, may_be_vector: bool = False) -> np.ndarray:
    """Read the matrix at the stream's position. A bad one raises an InputError that gives the name and the key."""
    at_offset = f" at offset {stream.tell()}" if stream.seekable() else ""
    head = stream.peek()
    try:
        if head.startswith(_VECTOR_STARTS) and not may_be_vector:
            raise BadEntry("there is no matrix here")
        return read_matrix_from(stream)
    except BadEntry as problem:
        message = wrong_kind_message(head, MATRICES.name) or f"{problem}. Write the archive again."
        raise InputError(f"{name}: '{key}'{at_offset}: {message}") from None


def _parse_range(text: str, size: int, max_past_end: int) -> slice:
    """Turn Kaldi's `FIRST:LAST`, which includes both ends, into a slice of an axis of this size."""
    if text in ("", ":"):
        return slice(None)
    first_text, _, last_text = text.partition(":")
    if first_text.isdecimal() and last_text.isdecimal():
        first, last = int(first_text), int(last_text)
        if first < size and first <= last < size + max_past_end:
            return slice(first, last + 1)
    raise InputError(f"the range {text} does not lie within 0:{size - 1}. Correct it.")
