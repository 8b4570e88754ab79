"""Reading text, writing so that a crash never leaves half a file under its real name, and locking files."""

import codecs
import fcntl
import gzip
import hashlib
import io
import json
import os
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from asrpipe.errors import InputError

PARTIAL_SUFFIX = ".asrpipe-partial"  # the suffix of a file or folder that is being written or removed
MAX_LINE_LENGTH = 10_000_000  # characters
GZIP_MAGIC = b"\x1f\x8b"
_BYTE_ORDER_MARK = "\ufeff"
_DIGEST_LENGTH = 16  # hexadecimal digits


def open_input(path: Path) -> io.BufferedReader:
    """Open a file to read its bytes, or raise an InputError that names it."""
    try:
        return open(path, "rb")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None


def read_raw_lines(path: Path) -> Iterator[str]:
    """Yield every line of a text file, gzipped or not, with its line end."""
    with open_input(path) as file:
        try:
            is_gzipped = file.peek(len(GZIP_MAGIC)).startswith(GZIP_MAGIC)
            stream = gzip.GzipFile(fileobj=file) if is_gzipped else file
            yield from text_lines(stream, path)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{path}: the gzip data is damaged ({error}). Copy the file again.") from None


def text_lines(stream: Any, place: object) -> Iterator[str]:
    """Yield the lines of a buffered binary stream, which is left open. `place` names it in error messages.

    All text is read through here. It may be UTF-8, or UTF-16 with a byte order mark, and have any line ends.
    """
    # Bad bytes are let through as surrogates, so that the error can name the line that holds them.
    if stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = io.TextIOWrapper(stream, encoding="utf-16", errors="surrogatepass")
    else:
        text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape")
    number = 0
    try:
        while line := text.readline(MAX_LINE_LENGTH + 1):
            number += 1
            if "\0" in line or not (line.isascii() or _is_valid_unicode(line)):
                raise _not_text_error(place, number)
            if len(line) > MAX_LINE_LENGTH:
                raise InputError(f"{place}:{number}: this line has over {MAX_LINE_LENGTH:,} characters. Split it.")
            if line[0] == _BYTE_ORDER_MARK:  # left where files were concatenated
                line = line[1:] or "\n"
            yield line
    except UnicodeError:
        raise _not_text_error(place, number + 1) from None
    finally:
        if not stream.closed:
            text.detach()  # else the wrapper would close the stream


def _not_text_error(place: object, number: int) -> InputError:
    return InputError(
        f"{place}:{number}: this line is not UTF-8 text (Latin-1, Windows-1252, UTF-16 or binary?). "
        "Save the file as UTF-8 (iconv -f ENCODING -t UTF-8)."
    )


def _is_valid_unicode(line: str) -> bool:
    """Whether the line is free of the surrogates that stand for bytes that could not be decoded."""
    try:
        line.encode()
    except UnicodeEncodeError:
        return False
    return True


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield (line number, trimmed line) for each line that is not blank. Numbers start at 1."""
    for number, line in enumerate(read_raw_lines(path), 1):
        if line := line.strip(" \t\n"):
            yield number, line


def split_fields(line: str) -> list[str]:
    """Split at spaces and tabs only. Other whitespace, such as U+00A0, is part of a word, as in Kaldi."""
    fields = line.replace("\t", " ").split(" ")
    return [field for field in fields if field] if "" in fields else fields


def single_spaced(line: str) -> str:
    """Replace each run of spaces and tabs with one space. The line must be trimmed already."""
    return " ".join(split_fields(line)) if "  " in line or "\t" in line else line


def read_json(path: Path) -> Any:
    with open_input(path) as file:
        try:
            return json.load(file)
        except ValueError as error:
            raise InputError(f"{path}: damaged JSON ({error}). Delete the file and run again.") from None


def digest(value: object) -> str:
    """A short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:_DIGEST_LENGTH]


def file_digest(path: Path) -> str:
    """A short hash of a file's contents."""
    with open_input(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to. That file replaces `path` only once it is complete and on the disk."""
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial.unlink(missing_ok=True)  # it may be a link to a file that must not be written through
    try:
        yield partial
        with open(partial, "rb") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)  # a failed write, as on a full disk, names no file
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Like `atomic_path`, but yield the file, open for writing bytes."""
    with atomic_path(path) as partial, open(partial, "wb") as file:
        yield file


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as file:
        file.write(text.encode())


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with atomic_file(path) as file:
        file.writelines(f"{line}\n".encode() for line in lines)


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty temporary folder, which replaces `path` if the block ends without an exception."""
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    remove(partial)
    partial.mkdir(parents=True)
    try:
        yield partial
        remove_atomically(path)
        partial.rename(path)
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
    finally:
        remove(partial)


@contextmanager
def merged_folder(path: Path, replacing: Iterable[str], last: str) -> Iterator[Path]:
    """Like `atomic_folder`, for a folder that may hold the user's files too.

    Only what matches the glob patterns `replacing` is removed. The file named `last` is removed first and moved in
    last, so the output is complete whenever that file exists.
    """
    if path.exists() and not path.is_dir():
        raise InputError(f"{path}: this is a file. Name a folder for the output.")
    partial = path / PARTIAL_SUFFIX  # `published_path` leaves such a folder out
    remove(partial)
    partial.mkdir(parents=True)
    try:
        yield partial
        outdated = [match for pattern in replacing for match in path.glob(pattern)]
        remove(path / last)
        for old in outdated:
            remove(old)
        new_files = [file for file in partial.rglob("*") if file.is_file()]
        new_files.sort(key=lambda file: file.name == last)  # False sorts before True
        for new in new_files:
            target = path / new.relative_to(partial)
            target.parent.mkdir(exist_ok=True)
            new.replace(target)
    finally:
        remove(partial)


def published_path(path: Path) -> Path:
    """The absolute path that a file will have once the atomic folder around it is in place."""
    return Path(*(part.removesuffix(PARTIAL_SUFFIX) for part in path.resolve().parts))


def link_or_copy(source: Path, target: Path) -> None:
    """Make `target` a hard link to `source`, or a copy where the file system allows no link."""
    with atomic_path(target) as partial:
        try:
            partial.hardlink_to(source)
        except OSError:
            shutil.copyfile(source, partial)


def copy_if_different(source: Path, target: Path) -> None:
    """Copy a small file, unless the target has its content already."""
    with open_input(source) as file:
        content = file.read()
    if not (target.exists() and target.read_bytes() == content):
        with atomic_file(target) as copy:
            copy.write(content)


def join_files(sources: Sequence[Path], target: Path) -> None:
    """Concatenate the files into `target`."""
    if len(sources) == 1:
        link_or_copy(sources[0], target)
        return
    with atomic_file(target) as joined:
        for source in sources:
            with open(source, "rb") as file:
                shutil.copyfileobj(file, joined)


def remove_atomically(path: Path) -> None:
    """Like `remove`, but rename first, so that a kill never leaves half a folder under its real name."""
    renamed = path.with_name(f"{path.name}.old{PARTIAL_SUFFIX}")
    remove(renamed)
    if os.path.lexists(path):
        path.rename(renamed)
        remove(renamed)


def remove(path: Path) -> None:
    """Delete a file, a link or a whole folder, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


# Not filelock 4.7. Its FileLock has no shared mode, and is granted while another process holds the file with lockf.
# SoftReadWriteLock, its lock for NFS, is a lease that outlasts a killed process. ReadWriteLock, a SQLite database,
# creates its file with mode 0600, which shuts other users out of a shared cache, and adds 0.06 s to the start.
@contextmanager
def locked(path: Path, when_busy: Callable[[], None] = lambda: None, shared: bool = False) -> Iterator[None]:
    """Hold a POSIX lock on a file. It works on NFS, and the system frees it when this process ends, however it ends.

    If another process holds it, call `when_busy` and, unless that raises, wait. Several processes can hold a `shared`
    lock at once. The lock belongs to the process, so it does not keep two threads of one process apart.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    with open(path, "a+") as file:
        try:
            fcntl.lockf(file, kind | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            when_busy()
            fcntl.lockf(file, kind)
        yield
