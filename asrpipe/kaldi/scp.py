"""What a line of an scp file points at: `FILE`, `FILE:OFFSET` or `COMMAND |`, perhaps with `[ROWS,COLUMNS]`."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple, Self

import numpy as np

from asrpipe.errors import InputError
from asrpipe.files import open_input
from asrpipe.kaldi.extended import BadEntry
from asrpipe.kaldi.matrix import read_header, read_matrix_from
from asrpipe.kaldi.streams import open_stream

_ENTRY = re.compile(r"(?P<name>.*?)(:(?P<offset>\d{1,18}))?(\[(?P<ranges>[\d:,]{0,80})\])?", re.ASCII | re.DOTALL)
_ROWS_PAST_END = 3  # that a range may ask for, as in Kaldi


class Entry(NamedTuple):
    name: str
    offset: int | None = None
    ranges: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = _ENTRY.fullmatch(text)
        assert parts
        return cls(parts["name"], int(parts["offset"]) if parts["offset"] else None, parts["ranges"] or "")

    def __str__(self) -> str:
        return self.name + ("" if self.offset is None else f":{self.offset}") + (self.ranges and f"[{self.ranges}]")

    @property
    def is_pipe(self) -> bool:
        return self.name.endswith("|")


def locate_entry(text: str, folder: Path, moved: bool = False) -> Entry:
    """A relative path is tried against the working directory, as in Kaldi, and then against the table's folder.

    With `moved`, an archive that is in neither place is also sought beside the table.
    """
    entry = Entry.parse(text) if text[-1] in "0123456789]" else Entry(text)
    if entry.is_pipe or (os.path.isabs(entry.name) and not moved):
        return entry
    places: list[str | Path] = [entry.name, folder / entry.name, *[folder / os.path.basename(entry.name)] * moved]
    return entry._replace(name=os.path.abspath(next(filter(os.path.exists, places), entry.name)))


def read_entry(entry: Entry, key: str) -> np.ndarray:
    with open_stream(entry.name if entry.is_pipe else Path(entry.name)) as stream:
        if entry.offset and stream.seekable():
            stream.seek(entry.offset)
        matrix = read_keyed_matrix(stream, entry.name, key)
    if not entry.ranges:
        return matrix
    rows, _, columns = entry.ranges.partition(",")
    return matrix[_range(rows, len(matrix), _ROWS_PAST_END), _range(columns, matrix.shape[1], 0)]


def entry_shape(entry: Entry) -> tuple[int, ...]:
    """From the header alone, where that is enough."""
    if not (entry.is_pipe or entry.ranges):
        with open_input(Path(entry.name)) as file, suppress(BadEntry):
            file.seek(entry.offset or 0)
            header = read_header(file) if file.read(1) == b"\0" else None
            if header and file.tell() + header.size <= os.fstat(file.fileno()).st_size:
                return header.rows, header.columns
    return read_entry(entry, "the entry").shape


def read_keyed_matrix(stream: IO[bytes], name: str, key: str) -> np.ndarray:
    offset = f" at offset {stream.tell()}" if stream.seekable() else ""
    try:
        return read_matrix_from(stream)
    except BadEntry as problem:
        raise InputError(f"{name}: '{key}'{offset}: {problem}. Write the archive again.") from None


def _range(text: str, size: int, slack: int) -> slice:
    """Both ends count."""
    first, _, last = text.partition(":")
    if text in ("", ":"):
        return slice(None)
    if not (first.isdecimal() and last.isdecimal() and int(first) <= int(last) < size + slack and int(first) < size):
        raise InputError(f"the range {text} does not lie within 0:{size - 1}. Correct it.")
    return slice(int(first), int(last) + 1)
