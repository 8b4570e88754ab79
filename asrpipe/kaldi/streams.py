"""The byte streams that Kaldi tables are read from: a file, compressed or not, a command, or standard input."""

import codecs
import io
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from asrpipe.errors import InputError
from asrpipe.files.compression import open_decompressed
from asrpipe.files.text import MAX_BLANK_LINES

MAX_KEY_BYTES = 4096
_STDERR_TAIL_BYTES = 500  # how much of a failed command's output is quoted


@contextmanager
def open_stream(name: str | Path) -> Iterator[io.BufferedReader]:
    """Open a file, `COMMAND |`, or `-` for standard input. A Path is always taken for a file."""
    if name == "-":
        yield cast(io.BufferedReader, sys.stdin.buffer)
    elif isinstance(name, str) and name.endswith("|"):
        with _open_pipe(name.removesuffix("|")) as stream:
            yield stream
    else:
        with open_decompressed(Path(name)) as stream:
            yield stream


@contextmanager
def _open_pipe(command: str) -> Iterator[io.BufferedReader]:
    """Run a shell command and yield its output. If the command fails, raise InputError with the end of its stderr."""
    with (
        tempfile.TemporaryFile() as stderr,
        subprocess.Popen(command, shell=True, stdout=subprocess.PIPE, stderr=stderr) as process,
    ):
        assert isinstance(process.stdout, io.BufferedReader)
        try:
            yield process.stdout
        finally:
            # Closing the pipe early makes a healthy command fail, so only one that ended by itself is blamed.
            # Its failure then replaces any error of the reader, because it is the cause.
            ended_by_itself = not process.stdout.read(1)
            process.stdout.close()
            exit_code = process.wait()
            if exit_code and ended_by_itself:
                stderr.seek(max(0, stderr.tell() - _STDERR_TAIL_BYTES))
                message = " ".join(stderr.read().decode(errors="replace").split())
                raise InputError(f"'{command.strip()}' failed with exit code {exit_code}: {message}")


def read_keys(stream: IO[bytes], name: str) -> Iterator[tuple[str, bool]]:
    """Yield each key of an archive, and whether its line ends right after it.

    The caller must read a key's value from the stream before it asks for the next key.
    """
    while True:
        raw_key, delimiter = _read_word(stream, name)
        if not raw_key:
            return
        if key := decode_key(raw_key.removeprefix(codecs.BOM_UTF8), name):
            yield key, delimiter == b"\n"


def decode_key(raw_key: bytes, name: str) -> str:
    """The text of an archive's key. Raises InputError if these bytes cannot be one."""
    key = raw_key.decode(errors="replace")
    if len(raw_key) == MAX_KEY_BYTES or "\0" in key:
        raise InputError(f"{name}: this is not a Kaldi archive, or is damaged: {key[:20]!r} is no id.")
    if key.encode() != raw_key:
        raise InputError(f"{name}: the id {key[:20]!r} is not UTF-8. Write the archive again, with ids in UTF-8.")
    return key


def _read_word(stream: IO[bytes], name: str) -> tuple[bytes, bytes]:
    """Skip whitespace, and return the next word with the one byte of whitespace that ends it, if there is one."""
    for _ in range(MAX_BLANK_LINES):
        if not (byte := stream.read(1)).isspace():
            break
    else:
        raise InputError(f"{name}: over {MAX_BLANK_LINES:,} blanks stand where an id is expected. Remove them.")
    word = b""
    while byte and not byte.isspace():
        word += byte
        byte = stream.read(1) if len(word) < MAX_KEY_BYTES else b""
    return word, byte
