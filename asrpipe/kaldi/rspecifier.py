"""Kaldi's names for tables of matrices: `ark:FILE`, `ark:-`, `ark:COMMAND |`, `scp:FILE`, with any options."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from asrpipe.errors import InputError
from asrpipe.files import text_lines
from asrpipe.kaldi.scp import locate_entry, read_entry, read_keyed_matrix
from asrpipe.kaldi.streams import open_stream, read_key
from asrpipe.kaldi.tables import split_key
from asrpipe.progress import log

_OPTIONS = {"b", "t", "o", "no", "s", "ns", "cs", "ncs", "p", "np", "bg"}


def read_matrices(rspecifier: str) -> Iterator[tuple[str, np.ndarray]]:
    """In the table's order. With the option `p`, scp entries that cannot be read are reported and passed over."""
    head, _, name = rspecifier.partition(":")
    options = set(head.split(","))
    if not name.strip() or options - _OPTIONS not in ({"ark"}, {"scp"}):
        raise InputError(f"'{rspecifier}' is not an rspecifier. Write ark:FILE, scp:FILE or 'ark:COMMAND |'.")
    seen: set[str] = set()
    with open_stream(name.strip()) as stream:
        for key, matrix in _archive(stream, name) if "ark" in options else _script(stream, name, "p" in options):
            if key in seen:
                raise InputError(f"{name}: the id '{key}' appears twice. Remove or rename one.")
            seen.add(key)
            yield key, matrix
    if not seen:
        raise InputError(f"{name}: this table is empty. Check the program that wrote it.")


def _archive(stream: IO[bytes], name: str) -> Iterator[tuple[str, np.ndarray]]:
    while key := read_key(stream, name)[0]:
        yield key, read_keyed_matrix(stream, name, key)


def _script(stream: IO[bytes], name: str, permissive: bool) -> Iterator[tuple[str, np.ndarray]]:
    if b" \0B" in stream.peek(4096):  # type: ignore[attr-defined]
        raise InputError(f"{name}: this is an archive. Write ark: in place of scp:.")
    for number, line in enumerate(text_lines(stream, name), 1):
        key, value = split_key(line.strip(" \t\n"))
        try:
            if key and not value:
                raise InputError("expected an id and a file. For an archive, write ark: in place of scp:.")
            if key:
                yield key, read_entry(locate_entry(value, Path(name).parent, moved=True), key)
        except InputError as error:
            if not permissive:
                raise InputError(f"{name}:{number}: {error}") from None
            log.warning("passing over %s:%d: %s", name, number, error)
