"""State-level lattices, and the best path through one under any weights."""

from typing import NamedTuple

import numpy as np

from asrpipe.decoding.graph import Graph
from asrpipe.decoding.grid import Weights
from asrpipe.jit import kernel

EDGE = np.dtype(
    [
        ("source", "<u4"),
        ("target", "<u4"),
        ("input", "<i4"),  # the graph's input label, or 0 if the edge consumes no frame
        ("word", "<i4"),  # 0 for none
        ("graph", "<f4"),  # the graph cost
        ("acoustic", "<f4"),  # the acoustic cost
    ]
)


class Lattice(NamedTuple):
    """The paths that survived a search, as an acyclic graph with a node for each surviving token.

    Node 0 is the start, every edge leads to a higher node, and edges are sorted by source. Costs are unscaled.
    """

    edges: np.ndarray  # [edges] of EDGE
    finals: np.ndarray  # [nodes]: the graph cost of ending there, or infinity
    frames: np.ndarray  # [nodes]: the number of frames before the node
    complete: bool  # false if no path reached a final state of the graph, so that these are partial paths


def best_path(lattice: Lattice, weights: Weights) -> np.ndarray:
    """The edges of the cheapest path, in order."""
    lm_weight, word_penalty = weights
    return lattice.edges[_viterbi(lattice.edges, lattice.finals, float(lm_weight), float(word_penalty))]


def words_of(path: np.ndarray, graph: Graph) -> list[str]:
    """The words on a path of edges."""
    word_ids = path["word"][path["word"] > 0]
    return [graph.words[word_id] for word_id in word_ids.tolist()]


@kernel
def _viterbi(edges: np.ndarray, finals: np.ndarray, lm_weight: float, word_penalty: float) -> np.ndarray:
    """The indices of the cheapest path's edges, in order."""
    costs = np.full(len(finals), np.inf)
    costs[0] = 0.0
    best_incoming = np.zeros(len(finals), np.uint32)
    for index in range(len(edges)):
        edge = edges[index]
        penalty = word_penalty if edge.word else 0.0
        cost = costs[edge.source] + edge.acoustic + lm_weight * (edge.graph + penalty)
        if cost < costs[edge.target]:
            costs[edge.target] = cost
            best_incoming[edge.target] = index

    best_end = 0
    best_cost = np.inf
    for end in range(len(finals)):
        cost = costs[end] + lm_weight * finals[end]
        if cost < best_cost:
            best_end = end
            best_cost = cost

    path = np.empty(len(finals), np.uint32)  # filled from the back
    start = len(path)
    node = best_end
    while node != 0:
        start -= 1
        path[start] = best_incoming[node]
        node = edges[best_incoming[node]].source
    return path[start:]
