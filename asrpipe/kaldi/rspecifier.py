"""Kaldi's names for tables of matrices: `ark:FILE`, `ark:-`, `ark:COMMAND |`, `scp:FILE`, with any options."""

import gzip
import re
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from asrpipe.errors import InputError
from asrpipe.files import GZIP_MAGIC, open_input
from asrpipe.kaldi.matrix import BadMatrix, read_matrix_from
from asrpipe.progress import log

_OPTIONS = {"b", "t", "o", "no", "s", "ns", "cs", "ncs", "p", "np", "bg"}
_ENTRY = re.compile(r"(?P<name>.*?)(:(?P<offset>\d{1,18}))?(\[(?P<ranges>[\d:,]{0,80})\])?")
_LONGEST_KEY = 4096
_ROWS_PAST_END = 3  # that a range may ask for, as in Kaldi


def read_matrices(rspecifier: str) -> Iterator[tuple[str, np.ndarray]]:
    """In the table's order. With the option `p`, scp entries that cannot be read are reported and passed over."""
    head, _, name = rspecifier.partition(":")
    options = set(head.split(","))
    if not name.strip() or options - _OPTIONS not in ({"ark"}, {"scp"}):
        raise InputError(f"'{rspecifier}' is not an rspecifier. Write ark:FILE, scp:FILE or 'ark:COMMAND |'.")
    seen: set[str] = set()
    with _opened(name.strip()) as stream:
        for key, matrix in _archive(stream, name) if "ark" in options else _script(stream, name, "p" in options):
            if key in seen:
                raise InputError(f"{name}: the id '{key}' appears twice. Remove or rename one.")
            seen.add(key)
            yield key, matrix
    if not seen:
        raise InputError(f"{name}: this table is empty. Check the program that wrote it.")


@contextmanager
def _opened(name: str) -> Iterator[IO[bytes]]:
    if name == "-":
        yield sys.stdin.buffer
    elif name.endswith("|"):
        with _piped(name[:-1]) as stream:
            yield stream
    else:
        with open_input(Path(name)) as file:
            try:
                yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == GZIP_MAGIC else file  # type: ignore[misc]
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise InputError(f"{name}: the gzip data is damaged ({error}). Copy the file again.") from None


@contextmanager
def _piped(command: str) -> Iterator[IO[bytes]]:
    with (
        tempfile.TemporaryFile() as messages,
        subprocess.Popen(command, shell=True, stdout=subprocess.PIPE, stderr=messages) as process,
    ):
        assert process.stdout
        try:
            yield process.stdout
        finally:
            # Only a command that ended by itself can be blamed; its failure then explains any other.
            finished = not process.stdout.read(1)
            process.stdout.close()
            if process.wait() and finished:
                messages.seek(max(0, messages.tell() - 500))
                said = " ".join(messages.read().decode(errors="replace").split())
                raise InputError(f"'{command.strip()}' failed with exit code {process.returncode}: {said}")


def _archive(stream: IO[bytes], name: str) -> Iterator[tuple[str, np.ndarray]]:
    while key := _read_key(stream, name):
        yield key, _matrix(stream, name, key)


def _read_key(stream: IO[bytes], name: str) -> str:
    key = b""
    while len(key) < _LONGEST_KEY and (byte := stream.read(1)) and not (key and byte.isspace()):
        key += byte.strip()
    text = key.decode(errors="replace")
    if len(key) == _LONGEST_KEY or "\ufffd" in text or "\0" in text:
        raise InputError(f"{name}: this is not a Kaldi archive, or is damaged: {text[:20]!r} is no id.")
    return text


def _matrix(stream: IO[bytes], name: str, key: str) -> np.ndarray:
    offset = f" at offset {stream.tell()}" if stream.seekable() else ""
    try:
        return read_matrix_from(stream)
    except BadMatrix as problem:
        raise InputError(f"{name}: '{key}'{offset}: {problem}. Write the archive again.") from None


def _script(stream: IO[bytes], name: str, permissive: bool) -> Iterator[tuple[str, np.ndarray]]:
    for number, line in enumerate(stream, 1):
        if not (fields := line.strip().split(None, 1)):
            continue
        try:
            if len(fields) != 2 or b"\0" in line:
                raise InputError("expected an id and a file. For an archive, write ark: in place of scp:.")
            key, entry = (field.decode("utf-8-sig", "replace") for field in fields)
            yield key, _read_entry(key, entry, Path(name).parent)
        except InputError as error:
            if not permissive:
                raise InputError(f"{name}:{number}: {error}") from None
            log.warning("passing over %s:%d: %s", name, number, error)


def _read_entry(key: str, entry: str, beside: Path) -> np.ndarray:
    parts = _ENTRY.fullmatch(entry)
    assert parts
    name = parts["name"]
    if not name.endswith("|") and not Path(name).exists() and (beside / Path(name).name).is_file():
        name = str(beside / Path(name).name)  # the folder has moved
    with _opened(name) as stream:
        if parts["offset"] and stream.seekable():
            stream.seek(int(parts["offset"]))
        matrix = _matrix(stream, name, key)
    if not parts["ranges"]:
        return matrix
    rows, _, columns = parts["ranges"].partition(",")
    return matrix[_range(rows, len(matrix), _ROWS_PAST_END), _range(columns, matrix.shape[1], 0)]


def _range(text: str, size: int, slack: int) -> slice:
    """Both ends count."""
    first, _, last = text.partition(":")
    if text in ("", ":"):
        return slice(None)
    if not (first.isdecimal() and last.isdecimal() and int(first) <= int(last) < size + slack and int(first) < size):
        raise InputError(f"the range {text} does not lie within 0:{size - 1}. Correct it.")
    return slice(int(first), int(last) + 1)
