"""Reading a table of matrices by its Kaldi rspecifier: `ark:FILE`, `ark:-`, `ark:COMMAND |` or `scp:FILE`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from asrpipe.errors import InputError
from asrpipe.files.kinds import MATRICES, refuse_other_kinds
from asrpipe.files.text import filled_lines, text_lines
from asrpipe.kaldi.scp import locate_entry, read_entry, read_keyed_matrix
from asrpipe.kaldi.streams import open_stream, read_keys
from asrpipe.kaldi.tables import split_key
from asrpipe.progress import log

# All of Kaldi's options are accepted, as in `ark,s,cs:FILE`, but only `p` (permissive) and `np` have an effect.
_OPTIONS = {"b", "t", "o", "no", "s", "ns", "cs", "ncs", "p", "np", "bg"}

KeyedMatrices = Iterator[tuple[str, np.ndarray]]


def read_matrices(rspecifier: str) -> KeyedMatrices:
    """Yield (key, matrix) in the table's order.

    With the option `p`, as in Kaldi, a damaged archive ends at its last whole entry, and the unreadable entries of an
    scp file are skipped. Both are logged.
    """
    prefix, _, name = rspecifier.partition(":")
    name = name.strip()
    options = prefix.split(",")
    table_types = set(options) - _OPTIONS
    if not name or table_types not in ({"ark"}, {"scp"}):
        raise InputError(f"'{rspecifier}' is not an rspecifier. Write ark:FILE, scp:FILE or 'ark:COMMAND |'.")
    last_choice = next((option for option in reversed(options) if option in ("p", "np")), "np")
    permissive = last_choice == "p"
    matrices = _read_archive(name) if "ark" in table_types else _read_script(name, permissive)
    if permissive:
        matrices = _up_to_damage(matrices)
    seen: set[str] = set()
    for key, matrix in matrices:
        if key in seen:
            raise InputError(f"{name}: the id '{key}' appears twice. Remove or rename one.")
        seen.add(key)
        yield key, matrix
    if not seen:
        raise InputError(f"{name}: this table is empty. Check the program that wrote it.")


def _up_to_damage(matrices: KeyedMatrices) -> KeyedMatrices:
    """Yield the entries before the first fault. A fault before any entry is still an error, as in Kaldi."""
    last_key = None
    try:
        for last_key, matrix in matrices:
            yield last_key, matrix
    except InputError as error:
        if last_key is None:
            raise
        log.warning("passing over all entries after '%s': %s", last_key, error)


def _read_archive(name: str) -> KeyedMatrices:
    with open_stream(name) as stream:
        refuse_other_kinds(stream.peek(), MATRICES.name, name)
        for key, _ in read_keys(stream, name):
            yield key, read_keyed_matrix(stream, name, key)


def _read_script(name: str, permissive: bool) -> KeyedMatrices:
    with open_stream(name) as stream:
        if MATRICES.matches(stream.peek()):
            raise InputError(f"{name}: this is an archive. Write ark: in place of scp:.")
        for line_number, line in filled_lines(text_lines(stream, name)):
            key, value = split_key(line)
            try:
                if not value:
                    raise InputError("expected an id and a file. For an archive, write ark: in place of scp:.")
                entry = locate_entry(value, Path(name).parent, may_have_moved=True)
                yield key, read_entry(entry, key)
            except InputError as error:
                if not permissive:
                    raise InputError(f"{name}:{line_number}: {error}") from None
                log.warning("passing over %s:%d: %s", name, line_number, error)
