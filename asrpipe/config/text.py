from typing import Literal

from pydantic import PositiveInt

from asrpipe.config.section import AbsolutePath, Section


class TextConfig(Section):
    unicode: Literal["keep", "NFC", "NFKC", "NFD", "NFKD"] = "keep"
    """The Unicode form. Like all of this section, it applies to training text, references and hypotheses alike."""
    noise_tags: Literal["keep", "remove"] = "keep"
    """Single words such as `[noise]`, `<unk>`, `{laugh}` and `++um++`. If kept, only `map` changes them."""
    case: Literal["keep", "lower", "upper"] = "keep"
    """The letter case."""
    punctuation: Literal["keep", "remove"] = "keep"
    """`remove` makes it a space, but for an apostrophe between letters."""
    map: AbsolutePath | None = None
    """Applied last. Each line has a word or phone, and what replaces it, which may be nothing."""
    map_columns: tuple[PositiveInt, PositiveInt] | None = None
    """For a map that is a table: from which column to which. In TIMIT's `phones.60-48-39.map`, `[2, 3]` or `[1, 3]`."""
