"""More from a lattice than its best path: N-best lists, the oracle's errors, and posteriors."""

import heapq
import math
from typing import NamedTuple

import numpy as np

from asrpipe.decoding.grid import Weights
from asrpipe.decoding.lattice import Lattice
from asrpipe.jit import as_int, kernel


class Sentence(NamedTuple):
    words: tuple[int, ...]
    graph: float
    acoustic: float


def _edge_costs(edges: np.ndarray, weights: Weights) -> np.ndarray:
    graph = edges["graph"].astype(np.float64) + weights.word_penalty * (edges["word"] > 0)
    return edges["acoustic"] + weights.lm_weight * graph


def n_best(lattice: Lattice, weights: Weights, count: int) -> list[Sentence]:
    """Distinct word sequences, best first: A*, which visits a node once for each word history."""
    edges, finals = lattice.edges, lattice.finals.astype(np.float64)
    costs = _edge_costs(edges, weights)
    to_end = _sweep_back(edges, costs, weights.lm_weight * finals, False)
    detours = costs + to_end[edges["target"]] - to_end[edges["source"]]
    first_edge = np.searchsorted(edges["source"], np.arange(len(finals) + 1))
    end = len(finals)
    histories: dict[tuple[int, int], int] = {}  # (history, word) to the longer history; 0 is the empty one
    # Nodes are negated, so that among equals the one furthest on goes first.
    queue, visited = [(0.0, 0, 0, 0.0, 0.0)], set()
    found: list[tuple[int, float, float]] = []
    while queue and len(found) < count:
        excess, negated, history, graph, acoustic = heapq.heappop(queue)
        if (node := -negated, history) in visited or excess == math.inf:
            continue
        visited.add((node, history))
        if node == end:
            found.append((history, graph, acoustic))
            continue
        ending = weights.lm_weight * finals[node] - to_end[node]
        heapq.heappush(queue, (excess + ending, -end, history, graph + finals[node], acoustic))
        out = slice(first_edge[node], first_edge[node + 1])
        for (_, target, _, word, graph_cost, acoustic_cost), detour in zip(
            edges[out].tolist(), detours[out].tolist(), strict=True
        ):
            longer = histories.setdefault((history, word), len(histories) + 1) if word else history
            heapq.heappush(queue, (excess + detour, -target, longer, graph + graph_cost, acoustic + acoustic_cost))
    steps = list(histories)

    def spelled_out(history: int) -> tuple[int, ...]:
        words = []
        while history:
            history, word = steps[history - 1]
            words.append(word)
        return tuple(reversed(words))

    return [Sentence(spelled_out(history), float(graph), acoustic) for history, graph, acoustic in found]


def word_posteriors(lattice: Lattice, weights: Weights, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """The edges that have words, and each one's share of all paths' probability, exp(-scale * cost)."""
    edges, costs = lattice.edges, scale * _edge_costs(lattice.edges, weights)
    to_end = _sweep_back(edges, costs, scale * weights.lm_weight * lattice.finals.astype(np.float64), True)
    posteriors = _flow(edges, np.exp(to_end[edges["source"]] - costs - to_end[edges["target"]]), len(to_end))
    return edges[edges["word"] > 0], posteriors[edges["word"] > 0]


@kernel
def _sweep_back(edges: np.ndarray, costs: np.ndarray, finals: np.ndarray, sum_paths: bool) -> np.ndarray:
    """Each node's cost to the end: of its best path, or of all its paths together."""
    to_end = finals.copy()
    for index in range(len(edges) - 1, -1, -1):
        source, cost = edges[index].source, costs[index] + to_end[edges[index].target]
        low, high = min(cost, to_end[source]), max(cost, to_end[source])
        to_end[source] = low - math.log1p(math.exp(low - high)) if sum_paths and high < np.inf else low
    return to_end


@kernel
def _flow(edges: np.ndarray, shares: np.ndarray, nodes: int) -> np.ndarray:
    """What passes each edge, if 1 enters at the start and each edge takes its share of its source."""
    arriving, passing = np.zeros(nodes), np.empty(len(edges))
    arriving[0] = 1.0
    for index in range(len(edges)):
        passing[index] = arriving[edges[index].source] * shares[index]
        arriving[edges[index].target] += passing[index]
    return passing


@kernel
def oracle_errors(edges: np.ndarray, finals: np.ndarray, reference: np.ndarray) -> int:
    """The edit distance of the path that is nearest to the reference."""
    width, far = len(reference) + 1, 1 << 30
    # Only the nodes between the current one and its furthest target need a row, so the rows form a ring.
    ring = 1
    for edge in edges:
        ring = max(ring, as_int(edge.target) - as_int(edge.source) + 1)
    errors = np.full((ring, width), far, np.int32)
    errors[0, 0], best, index = 0, far, 0
    for node in range(len(finals)):
        row = errors[node % ring]
        for heard in range(1, width):
            row[heard] = min(row[heard], row[heard - 1] + 1)
        if finals[node] < np.inf:
            best = min(best, row[-1])
        while index < len(edges) and edges[index].source == node:
            word, target = edges[index].word, errors[as_int(edges[index].target) % ring]
            for heard in range(width):
                target[heard] = min(target[heard], row[heard] + (word != 0))
            for heard in range(1, width if word else 0):
                target[heard] = min(target[heard], row[heard - 1] + (word != reference[heard - 1]))
            index += 1
        row[:] = far
    return best
