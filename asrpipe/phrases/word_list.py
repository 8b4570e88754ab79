"""A list of words and phrases to listen for. A line such as `ADA LOVELACE :10 /EY D AH L AH V L EY S/` has one."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from asrpipe.errors import InputError
from asrpipe.files import read_lines

MAX_PHRASES = 100_000
MAX_CHARACTERS = 1000
_PRONUNCIATION = re.compile(r"\s/([^/]*)/(?=\s|$)")
_WEIGHT = re.compile(r"\s:\s*(\S*)|\t\s*([-+]?[\d.,]+)\s*(?=\t|$)")  # after a colon, or in a spreadsheet's column


class Phrase(NamedTuple):
    """One entry of a word list."""

    text: str
    weight: float = 1.0  # how many times likelier it is than an entry without a weight
    pronunciation: str = ""  # phones; or for a model of characters, how it would be spelled


def read_word_list(words: Any) -> tuple[Phrase, ...]:
    """`words` is a file's Path, a mapping from texts to weights, or a list of lines, tuples or dicts."""
    if isinstance(words, os.PathLike):
        entries: list[tuple[str, Any]] = [(f"{words}:{number}", line) for number, line in read_lines(Path(words))]
        entries = [(place, line) for place, line in entries if not line.startswith("#")]
    elif isinstance(words, Iterable) and not isinstance(words, str | bytes):
        items = words.items() if isinstance(words, Mapping) else words
        entries = [(f"words[{number}]", entry) for number, entry in enumerate(items)]
    else:
        raise InputError(f"words must be a list, such as ['ZYXEL'], or the Path of a file. It is {words!r}.")
    if len(entries) > MAX_PHRASES:
        raise InputError(f"a word list has at most {MAX_PHRASES:,} entries. For more, build a graph: asrpipe graph.")
    phrases = (_checked(_parse(entry, place), place) for place, entry in entries)
    return tuple(dict.fromkeys(phrase for phrase in phrases if phrase.text))


def _parse(entry: Any, place: str) -> Phrase:
    if not isinstance(entry, str):
        try:
            return Phrase(**entry) if isinstance(entry, Mapping) else Phrase(*entry)
        except TypeError:
            raise InputError(f"{place}: expected a text, or (text, weight, pronunciation), not {entry!r}.") from None
    weight, pronunciation = 1.0, ""
    if match := _PRONUNCIATION.search(entry):
        pronunciation, entry = match[1], entry.replace(match[0], "", 1)
    if match := _WEIGHT.search(entry):
        number, entry = match[1] or match[2] or "", entry.replace(match[0], "", 1)
        try:
            weight = float(number)
        except ValueError:
            raise InputError(f"{place}: '{number}' is no weight. Write a number such as :10 or :0.5.") from None
    if "\t" in entry.strip() or " /" in entry:
        raise InputError(f"{place}: expected words, then perhaps :WEIGHT, then perhaps /A PRONUNCIATION/.")
    return Phrase(entry, weight, pronunciation)


def _checked(phrase: Phrase, place: str) -> Phrase:
    text, weight, pronunciation = phrase
    if not (isinstance(text, str) and isinstance(pronunciation, str)) or len(text + pronunciation) > MAX_CHARACTERS:
        raise InputError(f"{place}: a phrase and its pronunciation are texts of at most {MAX_CHARACTERS} characters.")
    if not (isinstance(weight, Real) and 0 < weight < math.inf):
        raise InputError(f"{place}: the weight of {text} must be a number above 0, but is {weight!r}.")
    return Phrase(" ".join(text.split()), float(weight), " ".join(pronunciation.split()))
