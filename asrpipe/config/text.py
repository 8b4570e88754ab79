"""The `text` section, which says how transcripts are normalised."""

from typing import Literal

from pydantic import PositiveInt

from asrpipe.config.section import AbsolutePath, Section


class TextConfig(Section):
    """The `text` section: the normalisation of training text, references and hypotheses alike."""

    unicode: Literal["keep", "NFC", "NFKC", "NFD", "NFKD"] = "keep"
    """The Unicode normal form. Like this whole section, it applies to training text, references and hypotheses."""
    noise_tags: Literal["keep", "remove"] = "keep"
    """What happens to words such as `[noise]`, `<unk>`, `{laugh}` and `++um++`. If kept, only `map` changes them."""
    case: Literal["keep", "lower", "upper"] = "keep"
    """The letter case that text is converted to."""
    punctuation: Literal["keep", "remove"] = "keep"
    """`remove` replaces punctuation with a space, except for an apostrophe between letters."""
    map: AbsolutePath | None = None
    """A file of replacements, which are applied last. Each line has a word or phone, and then what replaces it, which
    may be nothing."""
    map_columns: tuple[PositiveInt, PositiveInt] | None = None
    """The columns to map from and to, if `map` is a table. For TIMIT's `phones.60-48-39.map`, use `[2, 3]` or `[1,
    3]`."""
