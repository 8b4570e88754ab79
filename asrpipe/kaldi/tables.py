"""Text tables: a key, and the rest of the line."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from asrpipe.errors import InputError
from asrpipe.files import read_lines, split_fields, write_lines


def read_rows(path: Path) -> Iterator[tuple[int, str, str]]:
    """(line number, key, value) in the file's order. A repeated key is an error."""
    first_lines: dict[str, int] = {}
    for number, line in read_lines(path):
        key = line.partition(" ")[0].partition("\t")[0]
        if (first := first_lines.setdefault(key, number)) != number:
            raise InputError(f"{path}:{number}: the id '{key}' is already on line {first}. Remove or rename one.")
        yield number, key, line[len(key) :].lstrip(" \t")


def read_table(path: Path) -> dict[str, str]:
    return {key: value for _, key, value in read_rows(path)}


def read_text(path: Path) -> dict[str, list[str]]:
    """A table of word sequences, which may be empty."""
    return {key: split_fields(value) for _, key, value in read_rows(path)}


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
