"""Letter case by language. Python follows Unicode's general rules, and these languages have rules of their own."""

import re
import unicodedata

_TURKIC = frozenset({"tr", "tur", "az", "aze", "crh", "gag"})  # where i and dotless i are two letters
_LITHUANIAN = frozenset({"lt", "lit"})
_GREEK = frozenset({"el", "ell", "gre"})
_IRISH = frozenset({"ga", "gle"})

_DOT_ABOVE = "\N{COMBINING DOT ABOVE}"
_DOTTED_CAPITAL_I = "\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}"
_DOTLESS_I = "\N{LATIN SMALL LETTER DOTLESS I}"

# Lithuanian writes the dot of an i or j under an accent as a mark of its own.
_ACCENTED_CAPITAL_I = re.compile("([IJ]\u0328?)(?=[\u0300\u0301\u0303])")
_DOT_OF_SMALL_I = re.compile(f"(?<=[ij\u012f\u0328]){_DOT_ABOVE}")
_GREEK_ACCENT = re.compile("([\u0391-\u03a9]\u0308?)[\u0300\u0301\u0313\u0314\u0342]+")
_IRISH_PREFIX = re.compile("^([nt])(?=[AEIOUÁÉÍÓÚ])")


def to_lower(word: str, language: str | None) -> str:
    code = _primary_code(language)
    if code in _TURKIC:
        word = word.replace(f"I{_DOT_ABOVE}", "i").replace(_DOTTED_CAPITAL_I, "i").replace("I", _DOTLESS_I)
    elif code in _LITHUANIAN:
        word = _ACCENTED_CAPITAL_I.sub(rf"\1{_DOT_ABOVE}", unicodedata.normalize("NFD", word))
        word = unicodedata.normalize("NFC", word.lower())
    elif code in _IRISH:
        word = _IRISH_PREFIX.sub(r"\1-", word)  # nAthair is n-athair, and nathair is another word
    return word.lower()


def to_upper(word: str, language: str | None) -> str:
    code = _primary_code(language)
    if code in _TURKIC:
        word = word.replace("i", _DOTTED_CAPITAL_I)
    elif code in _LITHUANIAN:
        word = _DOT_OF_SMALL_I.sub("", word)
    elif code in _GREEK:  # words in capitals have no accents
        word = _GREEK_ACCENT.sub(r"\1", unicodedata.normalize("NFD", word.upper()))
        word = unicodedata.normalize("NFC", word)
    return word.upper()


def has_turkic_i(word: str) -> bool:
    """Whether the word has a letter that only the Turkic alphabets have, and whose case the general rules get wrong."""
    return _DOTTED_CAPITAL_I in word or _DOTLESS_I in word or f"I{_DOT_ABOVE}" in word


def _primary_code(language: str | None) -> str:
    """The language of a tag such as `tr-TR` or `az_Latn`."""
    return re.split("[-_]", language or "")[0].lower()
