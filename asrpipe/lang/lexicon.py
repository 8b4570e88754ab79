"""Pronunciation lexicons: Kaldi's lexicon.txt and lexiconp.txt, and CMUdict."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TypeAlias

from asrpipe.errors import InputError
from asrpipe.files import read_lines, split_fields

Lexicon: TypeAlias = dict[str, dict[tuple[str, ...], float]]
"""For each word, its pronunciations in the file's order, each with its probability."""

UNKNOWN_WORDS = ("<unk>", "<UNK>")

_COMMENT_LINE = ";;;"  # CMUdict has both kinds of comment
_TRAILING_COMMENT = " # "
_VARIANT_MARK = re.compile(r"(?<=.)\(\d+\)$")
_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_RESERVED_SYMBOL = re.compile(r"<eps>|<blk>|#\d+")


def read_lexicon(path: Path) -> Lexicon:
    return parse_lexicon(read_lines(path), str(path))


def parse_lexicon(lines: Iterable[tuple[int, str]], place: str) -> Lexicon:
    """Parse numbered lines, each with a word, perhaps a probability, and phones. `place` names the file in errors."""
    rows = [
        (number, split_fields(line.partition(_TRAILING_COMMENT)[0]))
        for number, line in lines
        if not line.startswith(_COMMENT_LINE)
    ]
    if not rows:
        raise InputError(f"{place}: the lexicon is empty. Write a word and its phones on each line.")
    second_column = {fields[1] for _, fields in rows if len(fields) > 1}
    has_probabilities = _is_probability_column(second_column)
    lexicon: Lexicon = {}
    for number, (word, *phones) in rows:
        probability = 1.0
        if has_probabilities and phones:
            probability = _parse_probability(phones.pop(0), f"{place}:{number}")
        if not phones:
            raise InputError(f"{place}:{number}: '{word}' has no phones. Separate word and phones with spaces.")
        pronunciations = lexicon.setdefault(headword(word), {})
        pronunciations.setdefault(tuple(phones), probability)
    reserved = [phone for phone in phones_of(lexicon) if _RESERVED_SYMBOL.fullmatch(phone)]
    if reserved:
        raise InputError(f"{place}: '{min(reserved)}' cannot be a phone. Give the lexicon without such symbols.")
    return lexicon


def headword(field: str) -> str:
    """Return the word without CMUdict's mark of a variant: `read(2)` becomes `read`."""
    return _VARIANT_MARK.sub("", field)


def _is_probability_column(fields: set[str]) -> bool:
    """Phones may be numerals, so a column of probabilities is known by its decimal points, or by being all 1."""
    return fields == {"1"} or any("." in field and _NUMBER.fullmatch(field) for field in fields)


def _parse_probability(field: str, place: str) -> float:
    if not (_NUMBER.fullmatch(field) and 0 < float(field) <= 1):
        raise InputError(f"{place}: other lines have a probability in (0, 1] after the word, but this has '{field}'.")
    return float(field)


def format_lexicon(lexicon: Lexicon) -> list[str]:
    """Return the lines of a lexiconp.txt."""
    return [
        f"{word} {probability:#.6g} {' '.join(phones)}"
        for word, pronunciations in lexicon.items()
        for phones, probability in pronunciations.items()
    ]


def phones_of(lexicon: Lexicon) -> set[str]:
    return {phone for pronunciations in lexicon.values() for phones in pronunciations for phone in phones}


def case_hint(words: Iterable[str], known: Collection[str]) -> str:
    """Return a sentence for an error about unknown `words` if most differ from `known` ones only in case, else ""."""
    folded = {word.casefold() for word in known}
    matches = [word.casefold() in folded for word in words]
    if sum(matches) > len(matches) / 2:
        return " They differ in letter case: use the same case everywhere."
    return ""
