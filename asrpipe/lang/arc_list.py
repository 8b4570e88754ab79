"""Building an FST from a Python list of arcs."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from asrpipe.kaldi.fst import Fst, make_arcs, make_fst

EPSILON = 0
BLANK_LABEL = 1  # CTC unit n has the input label n + 1

Arc: TypeAlias = tuple[int, int, int, float, int]
"""Source state, input label, output label, cost, target state. It is a plain tuple because those are made fastest."""


def fst_from_arcs(arcs: Sequence[Arc], num_states: int, start: int, final_states: list[int]) -> Fst:
    """Return the FST with these arcs. Ending in one of `final_states` costs nothing."""
    final_costs = np.full(num_states, np.inf)
    final_costs[final_states] = 0
    sources, inputs, outputs, costs, targets = zip(*arcs, strict=True)
    return make_fst(start, final_costs, np.array(sources), make_arcs(inputs, outputs, costs, targets))
