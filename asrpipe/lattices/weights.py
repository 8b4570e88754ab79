"""How the costs of a path add up."""

from typing import NamedTuple


class Weights(NamedTuple):
    """An LM weight and a word penalty. As in Kaldi, a path costs acoustic + lm_weight * (graph + penalty * words)."""

    lm_weight: float
    word_penalty: float = 0.0
