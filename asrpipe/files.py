"""Reading text, and writing so that a crash never leaves half a file under its real name."""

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

PARTIAL = ".asrpipe-partial"
MAX_LINE = 10_000_000
GZIP_MAGIC = b"\x1f\x8b"


def open_input(path: Path) -> io.BufferedReader:
    try:
        return open(path, "rb")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None


def read_raw_lines(path: Path) -> Iterator[str]:
    """The lines of a text file, gzipped or not."""
    with open_input(path) as file:
        try:
            yield from text_lines(gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == GZIP_MAGIC else file, path)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{path}: the gzip data is damaged ({error}). Copy the file again.") from None


def text_lines(stream: Any, place: object) -> Iterator[str]:
    """The one reader of text: UTF-8, or UTF-16 with its byte order mark, with any line ends."""
    is_utf16 = stream.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    text = io.TextIOWrapper(stream, *(("utf-16", "surrogatepass") if is_utf16 else ("utf-8-sig", "surrogateescape")))
    number = 0
    try:
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 1), ""), 1):
            if "\0" in line or not (line.isascii() or _is_unicode(line)):
                raise _not_text(place, number)
            if len(line) > MAX_LINE:
                raise InputError(f"{place}:{number}: this line has over {MAX_LINE:,} characters. Split it.")
            yield line if line[0] != "\ufeff" else line[1:] or "\n"  # a mark is left where files were joined
    except UnicodeError:
        raise _not_text(place, number + 1) from None
    finally:
        if not stream.closed:
            text.detach()


def _not_text(place: object, number: int) -> InputError:
    return InputError(
        f"{place}:{number}: this line is not UTF-8 text (Latin-1, Windows-1252, UTF-16 or binary?). "
        "Save the file as UTF-8 (iconv -f ENCODING -t UTF-8)."
    )


def _is_unicode(line: str) -> bool:
    try:
        line.encode()
    except UnicodeEncodeError:
        return False
    return True


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, trimmed, each with its number."""
    for number, line in enumerate(read_raw_lines(path), 1):
        if line := line.strip(" \t\n"):
            yield number, line


def split_fields(line: str) -> list[str]:
    """The one whitespace rule: spaces and tabs separate. U+00A0 and its kin are part of a word, as in Kaldi."""
    fields = line.replace("\t", " ").split(" ")
    return [field for field in fields if field] if "" in fields else fields


def single_spaced(line: str) -> str:
    """Of a trimmed line."""
    return " ".join(split_fields(line)) if "  " in line or "\t" in line else line


def read_json(path: Path) -> Any:
    with open_input(path) as file:
        try:
            return json.load(file)
        except ValueError as error:
            raise InputError(f"{path}: damaged JSON ({error}). Delete the file and run again.") from None


def digest(value: object) -> str:
    """A short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with open_input(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """A name to write under. The file takes the place of `path` only once it is whole and on the disk."""
    partial = path.with_name(path.name + PARTIAL)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial.unlink(missing_ok=True)  # it may be a link to a file that must not be written through
    try:
        yield partial
        with open(partial, "rb") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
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
    """An empty folder beside `path` that takes its place when the block ends well."""
    partial = path.with_name(path.name + PARTIAL)
    remove(partial)
    partial.mkdir(parents=True)
    try:
        yield partial
        discard(path)
        partial.rename(path)
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
    finally:
        remove(partial)


@contextmanager
def merged_folder(path: Path, replacing: Iterable[str], last: str) -> Iterator[Path]:
    """Like `atomic_folder`, for a folder that may hold the user's files too.

    Only what matches the patterns `replacing` is removed. The file `last` goes first and comes last, so the output is
    whole if that is there.
    """
    if path.exists() and not path.is_dir():
        raise InputError(f"{path}: this is a file. Name a folder for the output.")
    aside = path / PARTIAL  # `published_path` leaves such a folder out
    remove(aside)
    aside.mkdir(parents=True)
    try:
        yield aside
        for old in [path / last, *(match for pattern in replacing for match in path.glob(pattern))]:
            remove(old)
        for new in sorted(filter(Path.is_file, aside.rglob("*")), key=lambda file: file.name == last):
            target = path / new.relative_to(aside)
            target.parent.mkdir(exist_ok=True)
            new.replace(target)
    finally:
        remove(aside)


def published_path(path: Path) -> Path:
    """The absolute path that a file will have once the atomic folder around it is in place."""
    return Path(*(part.removesuffix(PARTIAL) for part in path.resolve().parts))


def link_or_copy(source: Path, target: Path) -> None:
    with atomic_path(target) as partial:
        try:
            partial.hardlink_to(source)
        except OSError:
            shutil.copyfile(source, partial)


def join_files(sources: Sequence[Path], target: Path) -> None:
    if len(sources) == 1:
        link_or_copy(sources[0], target)
        return
    with atomic_file(target) as joined:
        for source in sources:
            with open(source, "rb") as file:
                shutil.copyfileobj(file, joined)


def discard(path: Path) -> None:
    """Remove, so that a kill never leaves half a folder under its name."""
    doomed = path.with_name(f"{path.name}.old{PARTIAL}")
    remove(doomed)
    if os.path.lexists(path):
        remove(path.rename(doomed))


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def locked(path: Path, when_busy: Callable[[], None] = lambda: None, shared: bool = False) -> Iterator[None]:
    """Hold a lock that the system frees when this process ends, however it ends.

    If another process holds it, `when_busy` is called; unless that raises, we wait.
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
