"""The `lang` section, which holds what Kaldi keeps in a lang directory."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from asrpipe.config.section import AbsolutePath, FileName, OneOrMany, Section

LmOrder = Annotated[int, Field(ge=1, le=9)]
SUBWORD_LM_ORDER = 7


class LangConfig(Section):
    """The `lang` section: the output units, the lexicon and the language model."""

    units: Literal["auto", "char", "subword", "phone"] = "auto"
    """The units that the network predicts. `auto` means phones if there is a lexicon, and characters otherwise."""
    subwords: Annotated[int, Field(ge=4, le=50_000)] = 500
    """The number of BPE units that sentencepiece makes for `subword`, the blank included."""
    lexicon: FileName | None = None
    """A lexicon in Kaldi's or CMUdict's form. Without one, words are spelled. `corpus:NAME` is a corpus's own file."""
    guess_pronunciations: bool | None = None
    """Guess those of the words of the transcripts and the LM that the lexicon lacks. It is on by default, except in an
    experiment whose training began without it."""
    lm: FileName | None = None
    """An ARPA or iARPA file, which may be compressed with gzip, bzip2 or xz. Without one, a Kneser-Ney model is trained
    on the training text."""
    lm_order: LmOrder = 3
    """The order of the model that is trained when there is no `lm`. Over subwords, the default is 7."""
    lm_units: Literal["word", "subword"] = "word"
    """What a graph's trained LM counts. With `subword`, the graph can write words that no text had. It needs characters
    as the network's units."""
    lm_text: Annotated[list[AbsolutePath], OneOrMany] = []
    """More texts for the trained LM, with a sentence on each line. They are normalised as the transcripts are,
    and mixed with those at weights that are fitted on dev."""
    lm_words: PositiveInt = 100_000
    """With `lm_text`, the LM has the transcripts' words, and the commonest others up to this many."""
    lm_ngrams: PositiveInt = 500_000
    """With `lm_text` or over subwords, a graph's LM is pruned to this size. The whole LM then rescores the lattices."""
    lm_classes: Annotated[int, Field(ge=0, le=2000)] = 150
    """If an LM over words is pruned to `lm_ngrams`, a class LM with this many word classes rescores too. 0 is none."""
    lm_skips_dev: bool | None = None
    """Leave the dev set's sentences out of the trained LM's text. By default, this is done if dev is held out."""
    graph: AbsolutePath | None = None
    """A ready-made graph folder, in place of one built from the lexicon and the LM."""

    @model_validator(mode="before")
    @classmethod
    def _subwords_need_a_higher_order(cls, keys: Any) -> Any:
        if not isinstance(keys, dict) or keys.get("lm_units") != "subword":
            return keys
        units = keys.get("units", "auto")
        has_characters = units == "char" or (units == "auto" and not keys.get("lexicon"))
        return {"lm_order": SUBWORD_LM_ORDER} | keys if has_characters else keys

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

    @property
    def lm_is_over_subwords(self) -> bool:
        """Only characters can spell any piece of a word. With other units, the LM is over words."""
        return self.lm_units == "subword" and self.unit_kind == "char"
