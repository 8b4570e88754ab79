"""What a Kaldi table is read from: a file, gzipped or not, a command, or standard input."""

import gzip
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from asrpipe.errors import InputError
from asrpipe.files import GZIP_MAGIC, open_input

_LONGEST_KEY = 4096


@contextmanager
def open_stream(name: str | Path) -> Iterator[IO[bytes]]:
    """A Path is always a file."""
    if name == "-":
        yield sys.stdin.buffer
    elif isinstance(name, str) and name.endswith("|"):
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


def read_key(stream: IO[bytes], name: str) -> tuple[str, bool]:
    """The next id of an archive, empty at the end; and whether its line ends with it."""
    key = byte = b""
    while len(key) < _LONGEST_KEY and (byte := stream.read(1)) and not (key and byte.isspace()):
        key += byte.strip()
    text = key.decode("utf-8-sig", errors="replace")
    if len(key) == _LONGEST_KEY or "\ufffd" in text or "\0" in text:
        raise InputError(f"{name}: this is not a Kaldi archive, or is damaged: {text[:20]!r} is no id.")
    return text, byte == b"\n"
