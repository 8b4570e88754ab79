"""The `lang` section, which holds what Kaldi keeps in a lang directory."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from asrpipe.config.section import AbsolutePath, FileName, Section

LmOrder = Annotated[int, Field(ge=1, le=9)]


class LangConfig(Section):
    """The `lang` section: the output units, the lexicon and the language model."""

    units: Literal["auto", "char", "subword", "phone"] = "auto"
    """The units that the network predicts. `auto` means phones if there is a lexicon, and characters otherwise."""
    subwords: Annotated[int, Field(ge=4, le=50_000)] = 500
    """The number of BPE units that sentencepiece makes for `subword`, the blank included."""
    lexicon: FileName | None = None
    """A lexicon in Kaldi's or CMUdict's form. Without one, words are spelled. `corpus:NAME` is a corpus's own file."""
    lm: FileName | None = None
    """An ARPA file, gzipped or not. Without one, a Kneser-Ney model is trained on the training text."""
    lm_order: LmOrder = 3
    """The order of the model that is trained when there is no `lm`."""
    graph: AbsolutePath | None = None
    """A ready-made graph folder, in place of one built from the lexicon and the LM."""

    @model_validator(mode="after")
    def _phones_need_a_lexicon(self) -> Self:
        if self.units == "phone" and self.lexicon is None:
            raise ValueError("phone units need a lexicon. Set lang.lexicon, or lang.units=char")
        return self

    @property
    def unit_kind(self) -> Literal["char", "subword", "phone"]:
        """The value of `units`, with `auto` resolved."""
        if self.units == "auto":
            return "phone" if self.lexicon else "char"
        return self.units
