from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from asrpipe.config.section import AbsolutePath, FileName, OneOrMany, Section

HYBRID_DEFAULTS: dict[str, Any] = {
    "beam": 13.0,
    "caution": 2.0,
    "lattice_beam": 6.0,
    "lm_weights": [4, 5, 6, 7, 8, 10, 12],
    "word_penalties": [-1.0, -0.5, 0.0, 0.5, 1.0],
}


class DecoderConfig(Section):
    type: Literal["graph", "prefix", "greedy"] = "graph"
    """`graph` searches TLG. `prefix` searches spellings, with an open vocabulary. `greedy` takes each frame's best."""
    lm: FileName | None = None
    """An ARPA file. The default is `lang.lm`."""
    lm_order: Annotated[int, Field(ge=0, le=9)] | None = None
    """Train an LM of this order on the training text, whatever `lang.lm` is. For `prefix`, 0 means no LM."""
    beam: Annotated[float, Field(ge=1e-6)] = 16.0
    """Paths this much worse than the best are dropped."""
    lm_weights: Annotated[list[PositiveFloat], OneOrMany, Field(min_length=1)] = [0.2, 0.3, 0.45, 0.7, 1.0, 1.4]
    """The LM weights to try on dev. With three or more, the grid widens while its edge is best."""
    word_penalties: Annotated[list[float], OneOrMany, Field(min_length=1)] = [-2.0, -1.0, 0.0, 1.0, 2.0]
    """The costs per word to try on dev. As in Kaldi, the LM weight scales them too."""
    caution: NonNegativeFloat = 0.0
    """The dev errors that each step from the grid's middle must save. It keeps a small dev set, or one that the LM has
    seen, from choosing extreme weights, and hardly matters on a large one."""
    blank_penalty: float = 0.0
    """Subtracted from the blank's log-probability. Above 0, it works against deletions."""
    nbest: NonNegativeInt = 0
    """Also write this many distinct hypotheses for each utterance."""
    graph: AbsolutePath | None = None
    """For `graph`: a ready graph folder. The default is `lang.graph`, unless this decoder names an LM."""
    max_active: PositiveInt = 7000
    """For `graph`: the beam narrows so that about this many states go on from a frame, at most."""
    min_active: NonNegativeInt = 200
    """For `graph`: it widens so that at least this many do."""
    skip_blanks: Annotated[float, Field(ge=0.5, le=1)] | None = None
    """For `graph`: of a run of frames whose blank is more probable than this (0.999, say), search only the first."""
    lattice_beam: PositiveFloat = 8.0
    """For `graph`: the beam of the lattices, which give the sweep, N-best lists, confidences and the oracle WER."""
    write_lattices: bool = True
    """For `graph`: keep them as `lat.1.gz`."""
    rescore_lm: FileName | None = None
    """For `graph`: a larger ARPA file, which replaces the graph's LM in the lattices."""
    width: PositiveInt = 100
    """For `prefix`: the prefixes that are kept."""
    unit_floor: Annotated[float, Field(le=0)] = -8.0
    """For `prefix`: a class with a lower log-probability is not heard at all."""
    lexicon: FileName | None = None
    """For `prefix`: allow only the words that begin this file's lines."""
    unknown_penalty: NonNegativeFloat | None = 15.0
    """For `prefix`: the cost of spelling a word outside the LM, on top of `<unk>`'s. `null` forbids such words."""

    @model_validator(mode="after")
    def _keys_fit_the_type(self) -> Self:
        for key, owner in (("graph", "graph"), ("rescore_lm", "graph"), ("lexicon", "prefix")):
            if getattr(self, key) and self.type != owner:
                raise ValueError(f"{key} is for type {owner}, not {self.type}. Leave it out")
        if self.lm_order == 0 and self.type == "graph":
            raise ValueError("a graph needs an LM. Use lm_order 1 or more")
        return self
