"""Removing punctuation, without harm to the words that are spelled with a punctuation mark."""

import re
import unicodedata
from collections.abc import Sequence

_APOSTROPHES = "'\N{RIGHT SINGLE QUOTATION MARK}\N{LEFT SINGLE QUOTATION MARK}"
_GERSHAYIM = "\N{HEBREW PUNCTUATION GERSHAYIM}"
_HEBREW_LETTER = "[\N{HEBREW LETTER ALEF}-\N{HEBREW LETTER TAV}]"

# Marks of the sentence that stand inside one of its words.
_CLOSED_UP = (
    "\N{ARMENIAN QUESTION MARK}\N{ARMENIAN EXCLAMATION MARK}\N{ARMENIAN EMPHASIS MARK}\N{ARMENIAN ABBREVIATION MARK}"
)
# Marks that belong to the letter before them.
_AFTER_A_LETTER = (
    f"{_GERSHAYIM}\N{HEBREW PUNCTUATION GERESH}\N{ARMENIAN APOSTROPHE}\N{TIBETAN MARK INTERSYLLABIC TSHEG}"
)
# Letters that are written with an apostrophe, and so may end a word with it: ng' in East Africa, and Hebrew's geresh.
_LETTER_WITH_APOSTROPHE = re.compile(f"(?:[nN][gG]|{_HEBREW_LETTER})$")
_OPENING_QUOTE = re.compile(rf"\W*[{_APOSTROPHES}]")
_CLOSING_QUOTE = re.compile(rf"[{_APOSTROPHES}](?=\W*$)")


def remove_punctuation(word: str, keep: str = "") -> str:
    """Replace each mark that is no part of the word with a space. The characters in `keep` always stay."""
    return "".join(
        character if _category(character) != "P" else _replacement(word, index, keep)
        for index, character in enumerate(word)
    )


def _replacement(word: str, index: int, keep: str) -> str:
    """What the punctuation mark at this index becomes."""
    mark = "'" if word[index] in _APOSTROPHES else word[index]
    before = word[index - 1] if index else " "
    after = word[index + 1 : index + 2] or " "
    follows_letter = _category(before) in "LMN"
    is_inside = follows_letter and _category(after) in "LN"
    if word[index] in keep or mark in keep:
        return mark
    if mark in _CLOSED_UP:
        return ""
    if mark in _AFTER_A_LETTER and follows_letter:
        return mark
    if mark == "'" and (is_inside or _LETTER_WITH_APOSTROPHE.search(word, max(0, index - 2), index)):
        return mark
    if mark == '"' and is_inside and re.match(_HEBREW_LETTER, before):  # as keyboards write it
        return _GERSHAYIM
    if mark == "\N{MIDDLE DOT}" and is_inside and after.lower() != after.upper():  # Catalan, but not a Chinese name
        return mark
    return " "


def without_closing_quotes(words: Sequence[str]) -> Sequence[str]:
    """Where a sentence opens a single quote, an apostrophe at the end of a word closes it, and is no letter."""
    if not any(map(_OPENING_QUOTE.match, words)):
        return words
    return [_CLOSING_QUOTE.sub("", word) for word in words]


def _category(character: str) -> str:
    """Unicode's major category: L is a letter, M a combining mark, N a number and P punctuation."""
    return unicodedata.category(character)[0]


def without_outer_punctuation(word: str) -> str:
    """An apostrophe stays, since it often belongs to the word."""
    marks = [character for character in word if unicodedata.category(character).startswith("P") and character != "'"]
    return word.strip("".join(marks))
