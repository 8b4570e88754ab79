"""The best few word sequences of a lattice."""

import heapq
import math

import numpy as np

from asrpipe.lattices.lattice import ARC, Lattice, backward_costs
from asrpipe.lattices.weights import Weights


def n_best(lattice: Lattice, weights: Weights, count: int) -> list[np.ndarray]:
    """The best path of each of the best `count` word sequences, best first.

    This is an A* search, which visits a node once for each word history that reaches it.
    """
    arcs, costs = lattice.arcs, lattice.costs(weights)
    to_end = backward_costs(arcs, costs, lattice.num_nodes, False)
    # An excess is a cost above the best. An arc's is what taking it adds to the best path from its source.
    with np.errstate(invalid="ignore"):
        excesses = (costs + to_end[arcs["target"]] - to_end[arcs["source"]]).tolist()
    targets, words, first_arcs = arcs["target"].tolist(), arcs["word"].tolist(), lattice.first_arcs().tolist()

    history_ids: dict[tuple[int, int], int] = {}  # (history, word) to the longer history; 0 is the empty one
    steps = [(0, -1)]  # each is the step before it, and an arc
    queue = [(0.0, 0, 0, 0)]  # (excess, -node, history, step), so among equals the furthest node goes first
    visited = set()
    paths: list[np.ndarray] = []
    while queue and len(paths) < count:
        excess, negated_node, history, step = heapq.heappop(queue)
        node = -negated_node
        if (node, history) in visited:
            continue
        visited.add((node, history))
        if node == lattice.num_nodes - 1:
            paths.append(_path_to(step, steps))
        for arc in range(first_arcs[node], first_arcs[node + 1]):
            if math.isfinite(excesses[arc]):
                longer = history_ids.setdefault((history, words[arc]), len(history_ids) + 1) if words[arc] else history
                heapq.heappush(queue, (excess + excesses[arc], -targets[arc], longer, len(steps)))
                steps.append((step, arc))
    return paths


def _path_to(step: int, steps: list[tuple[int, int]]) -> np.ndarray:
    path = []
    while step:
        step, arc = steps[step]
        path.append(arc)
    return np.array(path[::-1], np.int64)


def lattice_of_paths(lattice: Lattice, paths: list[np.ndarray]) -> Lattice:
    """A lattice in which these paths lie side by side. Its first arcs lead to them in turn, and cost nothing."""
    lengths = np.array([len(path) for path in paths])
    arcs = lattice.arcs[np.concatenate(paths)]
    end = len(arcs) + 1
    arcs["source"] = np.arange(1, end)
    arcs["target"] = arcs["source"] + 1
    arcs["target"][np.cumsum(lengths) - 1] = end
    entries = np.zeros(len(paths), ARC)
    entries["target"] = 1 + np.cumsum(lengths) - lengths
    return Lattice(np.concatenate([entries, arcs]), lattice.labels, end + 1)
