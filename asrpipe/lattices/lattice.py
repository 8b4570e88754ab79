"""A lattice, and the costs and posteriors of the paths through it."""

import math
from typing import NamedTuple

import numpy as np

from asrpipe.jit import kernel
from asrpipe.lattices.weights import Weights

ARC = np.dtype(
    [
        ("source", "<i4"),
        ("target", "<i4"),
        ("word", "<i4"),  # 0 for none
        ("graph", "<f4"),  # the two costs, unscaled
        ("acoustic", "<f4"),
        ("first_label", "<i4"),  # its part of the lattice's labels, with one for each of its frames
        ("frames", "<i4"),
    ]
)


class Lattice(NamedTuple):
    """The paths that survived a search, as an acyclic graph. It is Kaldi's CompactLattice.

    Node 0 is the start, every arc leads to a higher node, and the arcs are sorted by source. All paths end in the last
    node, and the arcs into it have no word: they are Kaldi's final weights.

    A search gives a state-level lattice, with an arc for each step. Determinized, it has an arc for each word.
    """

    arcs: np.ndarray  # of ARC
    labels: np.ndarray  # the graph's input labels: transition-ids, or CTC's units
    num_nodes: int

    def first_arcs(self) -> np.ndarray:
        """Where the arcs of each node begin, and last where they all end."""
        return np.searchsorted(self.arcs["source"], np.arange(self.num_nodes + 1))

    def costs(self, weights: Weights) -> np.ndarray:
        """The cost of each arc."""
        penalties = np.where(self.arcs["word"] > 0, float(weights.word_penalty), 0.0)
        return self.arcs["acoustic"] + weights.lm_weight * (self.arcs["graph"] + penalties)

    def words_of(self, path: np.ndarray) -> list[int]:
        """The words on a path, which is an array of arc numbers."""
        words = self.arcs["word"][path]
        return words[words > 0].tolist()

    def labels_of(self, path: np.ndarray) -> np.ndarray:
        """The label of each frame of a path."""
        return self.labels[spans(self.arcs["first_label"][path], self.arcs["frames"][path])]


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The numbers of several ranges, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)


def best_path(lattice: Lattice, weights: Weights) -> np.ndarray:
    """The numbers of the cheapest path's arcs."""
    return BestPaths(lattice, lattice.costs(weights)).to(lattice.num_nodes - 1)


class BestPaths:
    """The cheapest path from the start to each node."""

    def __init__(self, lattice: Lattice, costs: np.ndarray) -> None:
        self._arcs = lattice.arcs
        self.incoming = _best_incoming(lattice.arcs, costs, lattice.num_nodes)

    def to(self, node: int) -> np.ndarray:
        return _trace_back(self._arcs, self.incoming, int(node))

    def sums(self, values: np.ndarray) -> np.ndarray:
        """For each node, the sum of the values of its path's arcs."""
        return _sums_along(self._arcs, self.incoming, values.astype(np.int64))


def reversed_arcs(lattice: Lattice) -> tuple[Lattice, np.ndarray]:
    """The lattice from its end to its start, and the old number of each of its arcs."""
    order = np.argsort(-lattice.arcs["target"], kind="stable")
    arcs = lattice.arcs[order]
    end = lattice.num_nodes - 1
    arcs["source"], arcs["target"] = end - arcs["target"], end - arcs["source"]
    return lattice._replace(arcs=arcs), order


def with_frames_repeated(lattice: Lattice, repeats: np.ndarray) -> Lattice:
    """The lattice in which frame t has become `repeats[t]` frames with the same label."""
    arcs = lattice.arcs.copy()
    starts = BestPaths(lattice, np.zeros(len(arcs))).sums(arcs["frames"])[arcs["source"]]
    labels = np.repeat(lattice.labels_of(np.arange(len(arcs))), repeats[spans(starts, arcs["frames"])])
    new_times = np.append(0, np.cumsum(repeats))
    arcs["frames"] = new_times[starts + arcs["frames"]] - new_times[starts]
    arcs["first_label"] = np.cumsum(arcs["frames"]) - arcs["frames"]
    return lattice._replace(arcs=arcs, labels=labels)


def arc_posteriors(lattice: Lattice, costs: np.ndarray) -> np.ndarray:
    """The probability that a path has each arc, where a path's own is in proportion to exp(-cost)."""
    from_start = forward_costs(lattice.arcs, costs, lattice.num_nodes)
    to_end = backward_costs(lattice.arcs, costs, lattice.num_nodes, True)
    return np.exp(to_end[0] - from_start[lattice.arcs["source"]] - costs - to_end[lattice.arcs["target"]])


@kernel
def _add_costs(first: float, second: float) -> float:
    """The cost of two alternatives together."""
    low, high = min(first, second), max(first, second)
    return low - math.log1p(math.exp(low - high)) if high < np.inf else low


@kernel
def forward_costs(arcs: np.ndarray, costs: np.ndarray, num_nodes: int) -> np.ndarray:
    """The cost of all the paths from the start to each node together."""
    from_start = np.full(num_nodes, np.inf)
    from_start[0] = 0
    for index in range(len(arcs)):
        target = arcs[index].target
        from_start[target] = _add_costs(from_start[target], from_start[arcs[index].source] + costs[index])
    return from_start


@kernel
def backward_costs(arcs: np.ndarray, costs: np.ndarray, num_nodes: int, sum_paths: bool) -> np.ndarray:
    """Each node's cost to the end: that of its best path, or with `sum_paths` that of all its paths together."""
    to_end = np.full(num_nodes, np.inf)
    to_end[-1] = 0
    for index in range(len(arcs) - 1, -1, -1):
        source, cost = arcs[index].source, costs[index] + to_end[arcs[index].target]
        to_end[source] = _add_costs(to_end[source], cost) if sum_paths else min(to_end[source], cost)
    return to_end


@kernel
def _best_incoming(arcs: np.ndarray, costs: np.ndarray, num_nodes: int) -> np.ndarray:
    """The last arc of the cheapest path to each node, or -1."""
    from_start = np.full(num_nodes, np.inf)
    from_start[0] = 0
    incoming = np.full(num_nodes, -1, np.int32)
    for index in range(len(arcs)):
        target, cost = arcs[index].target, from_start[arcs[index].source] + costs[index]
        if cost < from_start[target]:
            from_start[target] = cost
            incoming[target] = index
    return incoming


@kernel
def _trace_back(arcs: np.ndarray, incoming: np.ndarray, node: int) -> np.ndarray:
    path = np.empty(node, np.int64)  # filled from the back
    start = len(path)
    while incoming[node] >= 0:
        start -= 1
        path[start] = incoming[node]
        node = arcs[incoming[node]].source
    return path[start:]


@kernel
def _sums_along(arcs: np.ndarray, incoming: np.ndarray, values: np.ndarray) -> np.ndarray:
    sums = np.zeros(len(incoming), np.int64)
    for node in range(len(incoming)):
        if incoming[node] >= 0:
            sums[node] = sums[arcs[incoming[node]].source] + values[incoming[node]]
    return sums
