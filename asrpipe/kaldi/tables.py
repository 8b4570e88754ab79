"""Kaldi's text tables, such as text, utt2spk and words.txt: each line is a key, and then its value."""

import sys
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from asrpipe.errors import InputError
from asrpipe.files import read_lines, split_fields, write_lines

MAX_WORDS = 100_000  # in one utterance
_FALSE_SEPARATORS = ',;"\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}'  # what a spreadsheet or an editor may put after a key

Row = tuple[int, str, str]  # line number, key, value


class Problem(NamedTuple):
    """Something that is wrong with a table or with one of its lines, and how it can be repaired."""

    path: Path
    line: int | None
    message: str
    drops: Collection[str] = ()
    """The ids that a repair may leave out of every table."""
    harmless: bool = False
    """Whether writing the table again repairs it."""

    @property
    def is_repairable(self) -> bool:
        return bool(self.drops or self.harmless)

    def __str__(self) -> str:
        if self.line:
            return f"{self.path}:{self.line}: {self.message}"
        return f"{self.path}: {self.message}"


class Table:
    """A text table in memory that remembers its path and line numbers, for error messages.

    `rows` maps each key to its value. Iterating gives (line number, key, value).
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows: dict[str, str] = {}
        self._line_numbers = array("I")  # in the order of `rows`

    @classmethod
    def read(cls, path: Path, report: Callable[[Problem], None]) -> Self:
        """Read a table. If a key is repeated, its first line is kept and each later one is reported."""
        table = cls(path)
        duplicates = []
        for line_number, line in read_lines(path):
            key, value = split_key(line)
            if key in table.rows:
                duplicates.append((line_number, key, value))
            else:
                table.rows[sys.intern(key)] = value  # the tables of a directory then share their keys
                table._line_numbers.append(line_number)
        if duplicates:
            first_lines = dict(zip(table.rows, table._line_numbers, strict=True))
            for line_number, key, value in duplicates:
                message = _duplicate_key_message(key, first_lines[key])
                report(Problem(path, line_number, message, harmless=value == table.rows[key]))
        return table

    def __iter__(self) -> Iterator[Row]:
        return zip(self._line_numbers, self.rows, self.rows.values(), strict=True)

    def inverted(self) -> "Table":
        """The table that maps each field of a value back to its key, as utt2spk is to spk2utt."""
        inverse = Table(self.path)
        for line_number, key, value in self:
            for field in split_fields(value):
                if field not in inverse.rows:
                    inverse._line_numbers.append(line_number)
                inverse.rows[field] = key
        return inverse

    def with_keys(self, old_keys: Mapping[str, str]) -> "Table":
        """The table in which each new key has the line of its old one."""
        line_numbers = dict(zip(self.rows, self._line_numbers, strict=True))
        table = Table(self.path)
        table.rows = {key: self.rows[old_key] for key, old_key in old_keys.items()}
        table._line_numbers.extend(line_numbers[old_key] for old_key in old_keys.values())
        return table


def _duplicate_key_message(key: str, first_line: int) -> str:
    return f"the id '{key}' is already on line {first_line}. Remove or rename one."


def too_many_words_message(key: str) -> str:
    return f"'{key}' has over {MAX_WORDS:,} words. Cut it into shorter utterances."


def separator_hint(key: str) -> str:
    """A sentence to append to an error message if the key suggests a wrong field separator, or else nothing."""
    for character in _FALSE_SEPARATORS:
        if character in key:
            return f" The id holds {character!r}: fields are separated by spaces or tabs, without quotes."
    return ""


def split_key(line: str) -> tuple[str, str]:
    """Split a line into its key and its value, at the first space or tab."""
    key = line.partition(" ")[0].partition("\t")[0]
    return key, line[len(key) :].lstrip(" \t")


def read_rows(path: Path) -> Iterator[Row]:
    """Yield (line number, key, value) in the file's order. A repeated key is an error."""
    return rows_of(read_lines(path), path)


def rows_of(lines: Iterable[tuple[int, str]], path: Path) -> Iterator[Row]:
    """Like `read_rows`, for numbered lines that are already read. The path is only for error messages."""
    first_lines: dict[str, int] = {}
    for line_number, line in lines:
        key, value = split_key(line)
        first_line = first_lines.setdefault(key, line_number)
        if first_line != line_number:
            raise InputError(f"{path}:{line_number}: {_duplicate_key_message(key, first_line)}")
        yield line_number, key, value


def read_table(path: Path) -> dict[str, str]:
    return {key: value for _, key, value in read_rows(path)}


def read_text(path: Path) -> dict[str, list[str]]:
    """Read a table of word sequences, such as Kaldi's `text`. A sequence may be empty."""
    return words_of(read_rows(path), path)


def words_of(rows: Iterable[Row], path: Path) -> dict[str, list[str]]:
    """Like `read_text`, for rows that are already read. The path is only for error messages."""
    text = {}
    for line_number, key, value in rows:
        words = split_fields(value)
        if len(words) > MAX_WORDS:
            raise InputError(f"{path}:{line_number}: {too_many_words_message(key)}")
        text[key] = words
    return text


def write_table(path: Path, table: Mapping[str, object]) -> None:
    """Write a table sorted by key. Python's order of code points is the byte order of UTF-8, which Kaldi needs."""
    write_lines(path, (f"{key} {table[key]}".rstrip(" ") for key in sorted(table)))


def write_text_table(path: Path, text: Mapping[str, Sequence[object]]) -> None:
    """Write a table whose values are sequences, with spaces between their items."""
    write_table(path, {key: " ".join(map(str, words)) for key, words in text.items()})


def read_symbols(path: Path) -> dict[int, str]:
    """Read an OpenFst symbol table such as words.txt, as a mapping from id to symbol."""
    symbols: dict[int, str] = {}
    for line_number, symbol, value in read_rows(path):
        is_number = value.isascii() and value.isdecimal()
        if not is_number or (symbol_id := int(value)) in symbols:
            raise InputError(f"{path}:{line_number}: expected a symbol and a number that no other symbol has.")
        symbols[symbol_id] = symbol
    return symbols


def write_symbols(path: Path, symbols: Sequence[str]) -> None:
    """Write an OpenFst symbol table in which each symbol's id is its position."""
    write_lines(path, (f"{symbol} {symbol_id}" for symbol_id, symbol in enumerate(symbols)))


def read_count(path: Path) -> int | None:
    """The number in one of Kaldi's files such as ivector_period, or None if there is no such file."""
    if not path.exists():
        return None
    match [line for _, line in read_lines(path)]:
        case [number] if number.isdecimal() and int(number) > 0:
            return int(number)
    raise InputError(f"{path}: expected one whole number above 0, and nothing else.")
