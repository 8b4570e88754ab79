"""The byte streams that Kaldi tables are read from: a file, compressed or not, a command, or standard input."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from asrpipe.errors import InputError
from asrpipe.files.compression import open_decompressed

_MAX_KEY_BYTES = 4096
_STDERR_TAIL_BYTES = 500  # how much of a failed command's output is quoted


@contextmanager
def open_stream(name: str | Path) -> Iterator[IO[bytes]]:
    """Open a file, `COMMAND |`, or `-` for standard input. A Path is always taken for a file."""
    if name == "-":
        yield sys.stdin.buffer
    elif isinstance(name, str) and name.endswith("|"):
        with _open_pipe(name.removesuffix("|")) as stream:
            yield stream
    else:
        with open_decompressed(Path(name)) as stream:
            yield stream


@contextmanager
def _open_pipe(command: str) -> Iterator[IO[bytes]]:
    """Run a shell command and yield its output. If the command fails, raise InputError with the end of its stderr."""
    with (
        tempfile.TemporaryFile() as stderr,
        subprocess.Popen(command, shell=True, stdout=subprocess.PIPE, stderr=stderr) as process,
    ):
        assert process.stdout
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
        raw_key, delimiter = _read_word(stream)
        key = raw_key.decode("utf-8-sig", errors="replace")
        if len(raw_key) == _MAX_KEY_BYTES or "\N{REPLACEMENT CHARACTER}" in key or "\0" in key:
            raise InputError(f"{name}: this is not a Kaldi archive, or is damaged: {key[:20]!r} is no id.")
        if not key:
            return
        yield key, delimiter == b"\n"


def _read_word(stream: IO[bytes]) -> tuple[bytes, bytes]:
    """Skip whitespace, and return the next word with the one byte of whitespace that ends it, if there is one."""
    word = b""
    while len(word) < _MAX_KEY_BYTES and (byte := stream.read(1)):
        if not byte.isspace():
            word += byte
        elif word:
            return word, byte
    return word, b""
