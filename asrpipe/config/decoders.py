from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from asrpipe.config.lang import LmOrder
from asrpipe.config.section import AbsolutePath, FileName, OneOrMany, Section


class DecoderConfig(Section):
    type: Literal["graph", "greedy"] = "graph"
    """`graph` searches TLG. `greedy` takes each frame's best unit; with phone units, it is scored in phones."""
    lm: FileName | None = None
    """An ARPA file. The default is `lang.lm`."""
    lm_order: LmOrder | None = None
    """Train an LM of this order on the training text, whatever `lang.lm` is."""
    graph: AbsolutePath | None = None
    """A ready graph folder. The default is `lang.graph`, unless this decoder names an LM."""
    beam: PositiveFloat = 16.0
    """Paths this much worse than the best are dropped."""
    max_active: PositiveInt = 7000
    """The beam narrows so that about this many states go on from a frame, at most."""
    min_active: NonNegativeInt = 200
    """It widens so that at least this many do."""
    lattice_beam: PositiveFloat = 8.0
    """The beam of the lattices over which weights are swept."""
    lm_weights: Annotated[list[PositiveFloat], OneOrMany, Field(min_length=1)] = [0.2, 0.3, 0.45, 0.7, 1.0, 1.4]
    """The LM weights to try on dev. With three or more, the grid widens while its edge is best."""
    word_penalties: Annotated[list[float], OneOrMany, Field(min_length=1)] = [-2.0, -1.0, 0.0, 1.0, 2.0]
    """The costs per word to try on dev. As in Kaldi, the LM weight scales them too."""
    blank_penalty: float = 0.0
    """Subtracted from the blank's log-probability. Above 0, it works against deletions."""
