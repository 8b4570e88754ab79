"""Pronunciation lexicons: Kaldi's lexicon.txt and its variants, the Montreal Forced Aligner's, and CMUdict."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple, TypeAlias

from asrpipe.errors import InputError
from asrpipe.files import read_lines, split_fields

Lexicon: TypeAlias = dict[str, dict[tuple[str, ...], float]]
"""For each word, its pronunciations in the file's order, each with its probability."""

UNKNOWN_WORDS = ("<unk>", "<UNK>")
SPOKEN_NOISE = "SPN"  # Kaldi's phone for speech that has no pronunciation

_COMMENT_LINE = ";;;"  # CMUdict has both kinds of comment
_TRAILING_COMMENT = " # "
_VARIANT_MARK = re.compile(r"(?<=.)\(\d+\)$")
_DECIMAL = re.compile(r"[-+]?(\d*\.\d+|\d+\.|\d+,\d+)([eE][-+]?\d+)?|\d+[eE]-\d+")  # also wrong ones, to refuse them
_NUMBER = re.compile(rf"\d+|{_DECIMAL.pattern}")
_DISAMBIG_SYMBOL = re.compile(r"#\d+")
_RESERVED_SYMBOL = re.compile(r"<eps>|<blk>|#\d+")
_SILENCE_COLUMNS = 3  # the probability of silence after the word, and two corrections for what comes before it


class _Row(NamedTuple):
    """One line of a lexicon file."""

    line_number: int
    word: str
    fields: list[str]  # its numbers and phones


def read_lexicon(path: Path) -> Lexicon:
    """Read lines with a word, perhaps a probability, perhaps three numbers on silence after that, and phones.

    The lines need not be of one form. The numbers on silence and Kaldi's disambiguation symbols are left out.
    """
    rows = list(_read_rows(path))
    if not rows:
        raise InputError(f"{path}: the lexicon is empty. Write a word and its phones on each line.")
    probabilities = _probability_fields(rows)
    has_silence_columns = any(map(_DECIMAL.fullmatch, {row.fields[1] for row in rows if len(row.fields) > 1}))
    lexicon: Lexicon = {}
    for line_number, word, fields in rows:
        probability = 1.0
        if fields[0] in probabilities:
            probability = _parse_probability(fields.pop(0), f"{path}:{line_number}")
            if has_silence_columns and all(map(_NUMBER.fullmatch, fields[:_SILENCE_COLUMNS])):
                del fields[:_SILENCE_COLUMNS]
        if not fields:
            raise _no_phones(word, f"{path}:{line_number}")
        lexicon.setdefault(headword(word), {}).setdefault(tuple(fields), probability)
    _check_phones(phones_of(lexicon), rows, path)
    return lexicon


def has_probabilities(path: Path) -> bool:
    """Whether the lexicon is in the form of Kaldi's lexiconp.txt."""
    return bool(_probability_fields(list(_read_rows(path))))


def _read_rows(path: Path) -> Iterator[_Row]:
    for line_number, line in read_lines(path):
        if line.startswith(_COMMENT_LINE):
            continue
        word, *fields = split_fields(line.partition(_TRAILING_COMMENT)[0])
        if fields and _DISAMBIG_SYMBOL.fullmatch(fields[-1]):
            fields.pop()
        if not fields:
            raise _no_phones(word, f"{path}:{line_number}")
        yield _Row(line_number, word, fields)


def _no_phones(word: str, place: str) -> InputError:
    return InputError(f"{place}: '{word}' has no phones. Separate word and phones with spaces.")


def _probability_fields(rows: list[_Row]) -> set[str]:
    """Return the fields that are a probability where they follow the word.

    Phones may be numerals, so probabilities are known by a decimal among them, or by being all 1.
    """
    column = {row.fields[0] for row in rows}
    numbers = set(filter(_NUMBER.fullmatch, column))
    if column != {"1"} and not any(map(_DECIMAL.fullmatch, numbers)):
        return set()
    # A line may lack a probability, so a numeral that is a phone in other places is a phone here too.
    phones = {phone for row in rows for phone in dropwhile(_NUMBER.fullmatch, row.fields)}
    numerals = set(filter(str.isdigit, phones))
    if numbers == column:  # as in Kaldi's lexiconp.txt, which may write 1.0 as 1
        numerals.discard("1")
    return numbers - numerals


def _parse_probability(field: str, place: str) -> float:
    if "," in field or not 0 < float(field) <= 1:
        raise InputError(f"{place}: '{field}' is not a probability. Write a number in (0, 1], such as 0.5, or none.")
    return float(field)


def _check_phones(phones: set[str], rows: list[_Row], path: Path) -> None:
    """Refuse the first of the rows, which hold only phones by now, with a reserved symbol or a stray number."""
    wrong = {phone for phone in phones if _RESERVED_SYMBOL.fullmatch(phone) or _DECIMAL.fullmatch(phone)}
    for line_number, _, fields in rows:
        if not wrong.isdisjoint(fields):
            raise InputError(
                f"{path}:{line_number}: '{min(wrong.intersection(fields))}' cannot be a phone. Remove it: a line has "
                "a word, then no, one or four numbers, and then phones."
            )


def headword(field: str) -> str:
    """Return the word without CMUdict's mark of a variant: `read(2)` becomes `read`."""
    return _VARIANT_MARK.sub("", field)


def with_unknown_word(lexicon: Lexicon) -> Lexicon:
    """Return the lexicon with the entry `<unk> SPN` of Kaldi's recipes. If it has that phone already, that is used."""
    spoken_noise = min((phone for phone in phones_of(lexicon) if phone.upper() == SPOKEN_NOISE), default=SPOKEN_NOISE)
    return lexicon | {UNKNOWN_WORDS[0]: {(spoken_noise,): 1.0}}


def parse_lexicon(lines: Iterable[tuple[int, str]], place: str) -> Lexicon:
    """Parse the numbered lines of `format_lexicon`, in which all after the probability is phones, whatever it is."""
    lexicon: Lexicon = {}
    for line_number, line in lines:
        word, probability, *phones = split_fields(line)
        lexicon.setdefault(word, {})[tuple(phones)] = _parse_probability(probability, f"{place}:{line_number}")
    return lexicon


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
