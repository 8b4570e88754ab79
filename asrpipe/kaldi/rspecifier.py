"""Reading a table of matrices by its Kaldi rspecifier: `ark:FILE`, `ark:-`, `ark:COMMAND |` or `scp:FILE`."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from asrpipe.errors import InputError
from asrpipe.files import text_lines
from asrpipe.kaldi.scp import locate_entry, read_entry, read_keyed_matrix
from asrpipe.kaldi.streams import open_stream, read_keys
from asrpipe.kaldi.tables import split_key
from asrpipe.progress import log

# All of Kaldi's options are accepted, as in `ark,s,cs:FILE`, but only `p` (permissive) has an effect.
_OPTIONS = {"b", "t", "o", "no", "s", "ns", "cs", "ncs", "p", "np", "bg"}
_PEEK_BYTES = 4096  # how far an scp file is searched for the marker of a binary matrix


def read_matrices(rspecifier: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yield (key, matrix) in the table's order. With the option `p`, unreadable scp entries are logged and skipped."""
    prefix, _, name = rspecifier.partition(":")
    options = set(prefix.split(","))
    table_types = options - _OPTIONS
    if not name.strip() or table_types not in ({"ark"}, {"scp"}):
        raise InputError(f"'{rspecifier}' is not an rspecifier. Write ark:FILE, scp:FILE or 'ark:COMMAND |'.")
    seen: set[str] = set()
    with open_stream(name.strip()) as stream:
        if "ark" in table_types:
            matrices = _read_archive(stream, name)
        else:
            matrices = _read_script(stream, name, permissive="p" in options)
        for key, matrix in matrices:
            if key in seen:
                raise InputError(f"{name}: the id '{key}' appears twice. Remove or rename one.")
            seen.add(key)
            yield key, matrix
    if not seen:
        raise InputError(f"{name}: this table is empty. Check the program that wrote it.")


def _read_archive(stream: IO[bytes], name: str) -> Iterator[tuple[str, np.ndarray]]:
    for key, _ in read_keys(stream, name):
        yield key, read_keyed_matrix(stream, name, key)


def _read_script(stream: IO[bytes], name: str, permissive: bool) -> Iterator[tuple[str, np.ndarray]]:
    if b" \0B" in stream.peek(_PEEK_BYTES):  # type: ignore[attr-defined]
        raise InputError(f"{name}: this is an archive. Write ark: in place of scp:.")
    for line_number, line in enumerate(text_lines(stream, name), 1):
        key, value = split_key(line.strip(" \t\n"))
        if not key:
            continue
        try:
            if not value:
                raise InputError("expected an id and a file. For an archive, write ark: in place of scp:.")
            entry = locate_entry(value, Path(name).parent, may_have_moved=True)
            yield key, read_entry(entry, key)
        except InputError as error:
            if not permissive:
                raise InputError(f"{name}:{line_number}: {error}") from None
            log.warning("passing over %s:%d: %s", name, line_number, error)
