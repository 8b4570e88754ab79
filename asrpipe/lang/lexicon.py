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

_VARIANT_MARK = re.compile(r"(?<=.)\(\d+\)$")
_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_RESERVED_PHONE = re.compile(r"<eps>|<blk>|#\d+")


def read_lexicon(path: Path) -> Lexicon:
    return parse_lexicon(read_lines(path), str(path))


def parse_lexicon(lines: Iterable[tuple[int, str]], place: str) -> Lexicon:
    rows = [(number, split_fields(line.partition(" # ")[0])) for number, line in lines if not line.startswith(";;;")]
    if not rows:
        raise InputError(f"{place}: the lexicon is empty. Write a word and its phones on each line.")
    # Phones may be numerals, so a column of probabilities is known by its decimal points, or by being all 1.
    seconds = {fields[1] for _, fields in rows if len(fields) > 1}
    weighted = seconds == {"1"} or any("." in field and _NUMBER.fullmatch(field) for field in seconds)
    lexicon: Lexicon = {}
    for number, (word, *phones) in rows:
        probability = _probability(phones.pop(0), f"{place}:{number}") if weighted and phones else 1.0
        if not phones:
            raise InputError(f"{place}:{number}: '{word}' has no phones. Separate word and phones with spaces.")
        lexicon.setdefault(headword(word), {}).setdefault(tuple(phones), probability)
    if reserved := sorted(filter(_RESERVED_PHONE.fullmatch, phones_of(lexicon))):
        raise InputError(f"{place}: '{reserved[0]}' cannot be a phone. Give the lexicon without such symbols.")
    return lexicon


def headword(field: str) -> str:
    """Without CMUdict's mark of a variant, as in `read(2)`."""
    return _VARIANT_MARK.sub("", field)


def _probability(field: str, place: str) -> float:
    if not (_NUMBER.fullmatch(field) and 0 < float(field) <= 1):
        raise InputError(f"{place}: other lines have a probability in (0, 1] after the word, but this has '{field}'.")
    return float(field)


def format_lexicon(lexicon: Lexicon) -> list[str]:
    """As lexiconp.txt."""
    return [
        f"{word} {p:#.6g} {' '.join(phones)}" for word, variants in lexicon.items() for phones, p in variants.items()
    ]


def phones_of(lexicon: Lexicon) -> set[str]:
    return {phone for variants in lexicon.values() for phones in variants for phone in phones}


def case_hint(words: Iterable[str], known: Collection[str]) -> str:
    """A sentence for an error about words that are not known, if letter case is most of the cause."""
    folded = {word.casefold() for word in known}
    matches = [word.casefold() in folded for word in words]
    return " They differ in letter case: use the same case everywhere." if 2 * sum(matches) > len(matches) else ""
