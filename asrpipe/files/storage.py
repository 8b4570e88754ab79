"""Opening, hashing and removing files, and writing so that a crash never leaves half a file under its real name."""

import hashlib
import io
import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from asrpipe.errors import InputError

PARTIAL_SUFFIX = ".asrpipe-partial"  # the suffix of a file or folder that is being written or removed
_DIGEST_LENGTH = 16  # hexadecimal digits
_MODE_FOR_FSYNC = "r+b" if sys.platform == "win32" else "rb"  # Windows flushes only a file that is open for writing


def open_input(path: Path) -> io.BufferedReader:
    """Open a file to read its bytes, or raise an InputError that names it."""
    try:
        return open(path, "rb")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None


def is_own(path: Path) -> bool:
    """Whether a file or folder is this user's. Python cannot tell on Windows, so there it must be in their home."""
    if sys.platform == "win32":
        return path.resolve().is_relative_to(Path.home().resolve())
    return path.stat().st_uid == os.getuid()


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
def _naming_errors(path: Path) -> Iterator[None]:
    """A failed write, as on a full disk, names no file. Within the block, it names this one."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(path)
        raise


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to. That file replaces `path` only once it is complete and on the disk."""
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial.unlink(missing_ok=True)  # it may be a link to a file that must not be written through
    try:
        with _naming_errors(path):
            yield partial
            with open(partial, _MODE_FOR_FSYNC) as file:
                os.fsync(file.fileno())
            partial.replace(path)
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


def append_json_line(path: Path, record: object) -> None:
    """Add a record to a log. If the write fails, none of it stays, so that the next one begins a line."""
    old_size = path.stat().st_size if path.exists() else 0
    try:
        with _naming_errors(path), open(path, "ab") as file:
            file.write(json.dumps(record).encode() + b"\n")
    except OSError:
        with suppress(OSError):
            os.truncate(path, old_size)
        raise


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty temporary folder, which replaces `path` if the block ends without an exception."""
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    remove(partial)
    partial.mkdir(parents=True)
    try:
        with _naming_errors(path):
            yield partial
            remove_atomically(path)
            partial.rename(path)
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
            target.parent.mkdir(parents=True, exist_ok=True)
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
        write_if_different(target, file.read())


def write_if_different(path: Path, content: bytes) -> None:
    if not (path.exists() and path.read_bytes() == content):
        with atomic_file(path) as file:
            file.write(content)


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
