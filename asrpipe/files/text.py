"""Reading text: the one place where bytes become lines, and the one rule for splitting those into fields."""

import codecs
import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from asrpipe.errors import InputError
from asrpipe.files.compression import open_decompressed
from asrpipe.files.kinds import BINARY_KINDS, TEXT_FORMATS, kind_of

MAX_LINE_LENGTH = 10_000_000  # characters
MAX_BLANK_LINES = 1_000_000  # in a row
TOO_MANY_BLANK_LINES = f"over {MAX_BLANK_LINES:,} lines in a row are blank"
_BYTE_ORDER_MARK = "\ufeff"


def read_raw_lines(path: Path) -> Iterator[str]:
    """Yield every line of a text file, with its line end. The file may be compressed with gzip, bzip2 or xz."""
    with open_decompressed(path) as stream:
        if kind := kind_of(stream.peek(), among=TEXT_FORMATS):
            raise InputError(f"{path}: this is {kind.name}, not plain text or a table. {kind.advice}")
        yield from text_lines(stream, path)


def text_lines(stream: Any, place: object) -> Iterator[str]:
    """Yield the lines of a buffered binary stream, which is left open. `place` names it in error messages.

    All text is read through here. It may be UTF-8, or UTF-16 with a byte order mark, and have any line ends.
    """
    head = stream.peek()
    if kind := kind_of(head, among=BINARY_KINDS):
        raise InputError(f"{place}: this is {kind.name}, not text. {kind.advice}")
    # Bad bytes are let through as surrogates, so that the error can name the line that holds them.
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = io.TextIOWrapper(stream, encoding="utf-16", errors="surrogatepass")
    else:
        text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape")
    number = last_filled = 0
    try:
        while line := text.readline(MAX_LINE_LENGTH + 1):
            number += 1
            if "\0" in line or not (line.isascii() or _is_valid_unicode(line)):
                raise _not_text_error(place, number)
            if len(line) > MAX_LINE_LENGTH:
                raise InputError(f"{place}:{number}: this line has over {MAX_LINE_LENGTH:,} characters. Split it.")
            if line[0] == _BYTE_ORDER_MARK:  # left where files were concatenated
                line = line[1:] or "\n"
            if not line.isspace():
                last_filled = number
            elif number - last_filled > MAX_BLANK_LINES:
                raise InputError(f"{place}:{last_filled + 1}: {TOO_MANY_BLANK_LINES}. Remove them.")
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
    return filled_lines(read_raw_lines(path))


def filled_lines(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Like `read_lines`, for the lines of a stream."""
    for number, line in enumerate(lines, 1):
        if line := line.strip(" \t\n"):
            yield number, line


def split_fields(line: str) -> list[str]:
    """Split at spaces and tabs only. Other whitespace, such as U+00A0, is part of a word, as in Kaldi."""
    fields = line.replace("\t", " ").split(" ")
    return [field for field in fields if field] if "" in fields else fields


def single_spaced(line: str) -> str:
    """Replace each run of spaces and tabs with one space. The line must be trimmed already."""
    return " ".join(split_fields(line)) if "  " in line or "\t" in line else line
