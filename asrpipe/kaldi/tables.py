"""Text tables: a key, and the rest of the line."""

import sys
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from asrpipe.errors import InputError
from asrpipe.files import read_lines, split_fields, write_lines

MAX_WORDS = 100_000  # in one utterance


class Problem(NamedTuple):
    path: Path
    line: int | None
    message: str
    drops: Collection[str] = ()
    """The ids that a repair may leave out, in every table."""
    harmless: bool = False
    """Writing the table again repairs it."""

    @property
    def is_repairable(self) -> bool:
        return bool(self.drops or self.harmless)

    def __str__(self) -> str:
        return f"{self.path}{f':{self.line}' if self.line else ''}: {self.message}"


class Table:
    """Iterates as (line number, key, value)."""

    def __init__(self, path: Path) -> None:
        self.path, self._lines = path, array("I")
        self.rows: dict[str, str] = {}

    @classmethod
    def read(cls, path: Path, report: Callable[[Problem], None]) -> Self:
        """Of the lines with one key, the first is kept."""
        table, repeats = cls(path), []
        for number, line in read_lines(path):
            key, value = split_key(line)
            if key in table.rows:
                repeats.append((number, key, value))
            else:
                table.rows[sys.intern(key)] = value  # the tables of a directory then share their keys
                table._lines.append(number)
        first_lines = dict(zip(table.rows, table._lines, strict=True)) if repeats else {}
        for number, key, value in repeats:
            report(Problem(path, number, _repeated(key, first_lines[key]), harmless=value == table.rows[key]))
        return table

    def __iter__(self) -> Iterator[tuple[int, str, str]]:
        return zip(self._lines, self.rows, self.rows.values(), strict=True)

    def inverted(self) -> "Table":
        """Each field of a value becomes a key."""
        table = Table(self.path)
        for line, key, value in self:
            for field in split_fields(value):
                if field not in table.rows:
                    table._lines.append(line)
                table.rows[field] = key
        return table


def _repeated(key: str, first_line: int) -> str:
    return f"the id '{key}' is already on line {first_line}. Remove or rename one."


def separator_hint(key: str) -> str:
    if odd := next((sign for sign in ',;"\xa0\u3000' if sign in key), None):
        return f" The id holds {odd!r}: fields are separated by spaces or tabs, without quotes."
    return ""


def split_key(line: str) -> tuple[str, str]:
    key = line.partition(" ")[0].partition("\t")[0]
    return key, line[len(key) :].lstrip(" \t")


def read_rows(path: Path) -> Iterator[tuple[int, str, str]]:
    """(line number, key, value) in the file's order. A repeated key is an error."""
    return rows_of(read_lines(path), path)


def rows_of(lines: Iterable[tuple[int, str]], path: Path) -> Iterator[tuple[int, str, str]]:
    first_lines: dict[str, int] = {}
    for number, line in lines:
        key, value = split_key(line)
        if (first := first_lines.setdefault(key, number)) != number:
            raise InputError(f"{path}:{number}: {_repeated(key, first)}")
        yield number, key, value


def read_table(path: Path) -> dict[str, str]:
    return {key: value for _, key, value in read_rows(path)}


def read_text(path: Path) -> dict[str, list[str]]:
    """A table of word sequences, which may be empty."""
    return words_of(read_rows(path), path)


def words_of(rows: Iterable[tuple[int, str, str]], path: Path) -> dict[str, list[str]]:
    text = {}
    for number, key, value in rows:
        text[key] = split_fields(value)
        if len(text[key]) > MAX_WORDS:
            raise InputError(f"{path}:{number}: {too_many_words(key)}")
    return text


def too_many_words(key: str) -> str:
    return f"'{key}' has over {MAX_WORDS:,} words. Cut it into shorter utterances."


def write_table(path: Path, table: Mapping[str, object]) -> None:
    """Sorted as Kaldi wants it: the order of code points is the byte order of UTF-8."""
    write_lines(path, (f"{key} {table[key]}".rstrip(" ") for key in sorted(table)))


def write_text_table(path: Path, text: Mapping[str, Sequence[object]]) -> None:
    write_table(path, {key: " ".join(map(str, words)) for key, words in text.items()})


def read_symbols(path: Path) -> dict[int, str]:
    """An OpenFst symbol table such as words.txt, by number."""
    symbols: dict[int, str] = {}
    for number, symbol, value in read_rows(path):
        if not (value.isascii() and value.isdecimal()) or symbols.setdefault(int(value), symbol) != symbol:
            raise InputError(f"{path}:{number}: expected a symbol and a number that no other symbol has.")
    return symbols


def write_symbols(path: Path, symbols: Sequence[str]) -> None:
    write_lines(path, (f"{symbol} {number}" for number, symbol in enumerate(symbols)))
