"""The `text` section, which says how transcripts are normalised."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, PositiveInt

from asrpipe.config.section import AbsolutePath, Section


def _language_tag(tag: str) -> str:
    if not re.fullmatch(r"[A-Za-z]{2,3}([-_][A-Za-z0-9]{1,8})*", tag):
        raise ValueError(f"expected a language's code, such as tr or pt-BR, but got '{tag}'")
    return tag


class TextConfig(Section):
    """The `text` section: the normalisation of training text, references and hypotheses alike."""

    unicode: Literal["keep", "NFC", "NFKC", "NFD", "NFKD"] = "keep"
    """The Unicode normal form. Like this whole section, it applies to training text, references and hypotheses."""
    noise_tags: Literal["keep", "remove"] = "keep"
    """What happens to words such as `[noise]`, `<unk>`, `{laugh}` and `++um++`. If kept, only `map` changes them."""
    case: Literal["keep", "lower", "upper"] = "keep"
    """The letter case that text is converted to."""
    punctuation: Literal["keep", "remove"] = "keep"
    """`remove` replaces punctuation with a space, except for the marks that are part of a word."""
    map: AbsolutePath | None = None
    """A file of replacements, which come after those steps. Each line has a word or phone, and then what replaces
    it, which may be nothing."""
    map_columns: tuple[PositiveInt, PositiveInt] | None = None
    """The columns to map from and to, if `map` is a table. For TIMIT's `phones.60-48-39.map`, use `[2, 3]` or `[1,
    3]`."""
    split: Literal["words", "characters", "mixed"] = "words"
    """What counts as a word in units, LM, graph and scoring. `mixed` is a character in a script without spaces, such as
    Chinese or Thai, and a word in any other."""
    language: Annotated[str, AfterValidator(_language_tag)] | None = None
    """The language's code, such as `tr`, for its own rules of letter case."""
    keep_characters: str = ""
    """The marks that `punctuation: remove` leaves wherever they stand, such as `"-:"`."""
