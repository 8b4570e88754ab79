"""What a lattice gives besides its best path: N-best lists, word posteriors and the oracle's error count."""

import heapq
import math
from typing import NamedTuple

import numpy as np

from asrpipe.decoding.grid import Weights
from asrpipe.decoding.lattice import Lattice
from asrpipe.jit import as_int, kernel

_UNREACHABLE = 1 << 30  # an edit distance above every real one, which can still be added to in an int32


class Sentence(NamedTuple):
    """An entry of an N-best list: word ids, with the unscaled costs of their best path."""

    words: tuple[int, ...]
    graph: float
    acoustic: float


def n_best(lattice: Lattice, weights: Weights, count: int) -> list[Sentence]:
    """The best `count` distinct word sequences, best first.

    This is an A* search, which visits a node once for each word history that reaches it.
    """
    edges = lattice.edges
    finals = lattice.finals.astype(np.float64)
    costs = _edge_costs(edges, weights)
    to_end = _backward_costs(edges, costs, weights.lm_weight * finals, sum_paths=False)
    # An excess is a cost above the best. An edge's is what taking it adds to the best path from its source.
    edge_excess = costs + to_end[edges["target"]] - to_end[edges["source"]]
    first_edge = np.searchsorted(edges["source"], np.arange(len(finals) + 1))
    end_node = len(finals)  # an extra node, which follows every final one

    history_ids: dict[tuple[int, int], int] = {}  # (history, word) to the longer history; 0 is the empty one
    # An entry is (excess, -node, history, graph cost, acoustic cost), so among equals the furthest node goes first.
    queue = [(0.0, 0, 0, 0.0, 0.0)]
    visited = set()
    finished: list[tuple[int, float, float]] = []
    while queue and len(finished) < count:
        excess, negated_node, history, graph, acoustic = heapq.heappop(queue)
        node = -negated_node
        if (node, history) in visited or excess == math.inf:
            continue
        visited.add((node, history))
        if node == end_node:
            finished.append((history, graph, acoustic))
            continue
        final_excess = weights.lm_weight * finals[node] - to_end[node]
        heapq.heappush(queue, (excess + final_excess, -end_node, history, graph + finals[node], acoustic))
        outgoing = slice(first_edge[node], first_edge[node + 1])
        for edge, added in zip(edges[outgoing].tolist(), edge_excess[outgoing].tolist(), strict=True):
            _, target, _, word, edge_graph, edge_acoustic = edge
            next_history = history
            if word:
                next_history = history_ids.setdefault((history, word), len(history_ids) + 1)
            heapq.heappush(queue, (excess + added, -target, next_history, graph + edge_graph, acoustic + edge_acoustic))

    backpointers = {history: shorter_and_word for shorter_and_word, history in history_ids.items()}
    return [Sentence(_words(history, backpointers), float(graph), acoustic) for history, graph, acoustic in finished]


def _words(history: int, backpointers: dict[int, tuple[int, int]]) -> tuple[int, ...]:
    """The word ids of a history. `backpointers` splits each history into a shorter one and its last word."""
    words = []
    while history:
        history, word = backpointers[history]
        words.append(word)
    return tuple(reversed(words))


def word_posteriors(lattice: Lattice, weights: Weights, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """The edges that have words, and the posterior of each, where a path's probability is exp(-scale * cost)."""
    edges = lattice.edges
    costs = scale * _edge_costs(edges, weights)
    finals = scale * weights.lm_weight * lattice.finals.astype(np.float64)
    to_end = _backward_costs(edges, costs, finals, sum_paths=True)
    transition_probs = np.exp(to_end[edges["source"]] - costs - to_end[edges["target"]])
    posteriors = _edge_posteriors(edges, transition_probs, len(to_end))
    has_word = edges["word"] > 0
    return edges[has_word], posteriors[has_word]


def _edge_costs(edges: np.ndarray, weights: Weights) -> np.ndarray:
    graph = edges["graph"].astype(np.float64) + np.where(edges["word"] > 0, weights.word_penalty, 0.0)
    return edges["acoustic"] + weights.lm_weight * graph


@kernel
def _backward_costs(edges: np.ndarray, costs: np.ndarray, finals: np.ndarray, sum_paths: bool) -> np.ndarray:
    """Each node's cost to the end: that of its best path, or with `sum_paths` that of all its paths together."""
    to_end = finals.copy()
    for index in range(len(edges) - 1, -1, -1):
        source = edges[index].source
        cost = costs[index] + to_end[edges[index].target]
        low = min(cost, to_end[source])
        high = max(cost, to_end[source])
        if sum_paths and high < np.inf:
            to_end[source] = low - math.log1p(math.exp(low - high))
        else:
            to_end[source] = low
    return to_end


@kernel
def _edge_posteriors(edges: np.ndarray, transition_probs: np.ndarray, node_count: int) -> np.ndarray:
    """The probability that a path has each edge, from the probability of each edge given its source."""
    node_posteriors = np.zeros(node_count)
    node_posteriors[0] = 1.0
    posteriors = np.empty(len(edges))
    for index in range(len(edges)):
        posteriors[index] = node_posteriors[edges[index].source] * transition_probs[index]
        node_posteriors[edges[index].target] += posteriors[index]
    return posteriors


@kernel
def oracle_errors(edges: np.ndarray, finals: np.ndarray, reference: np.ndarray) -> int:
    """The edit distance between the reference's word ids and the path that is nearest to them."""
    # A node's row has, for each prefix of the reference, the fewest errors of any path to the node. Only the nodes
    # between the current one and its furthest target need a row, so the rows form a ring buffer.
    ring_size = 1
    for edge in edges:
        ring_size = max(ring_size, as_int(edge.target) - as_int(edge.source) + 1)
    width = len(reference) + 1
    errors = np.full((ring_size, width), _UNREACHABLE, np.int32)
    errors[0, 0] = 0

    fewest = _UNREACHABLE
    index = 0
    for node in range(len(finals)):
        row = errors[node % ring_size]
        for length in range(1, width):  # deletions
            row[length] = min(row[length], row[length - 1] + 1)
        if finals[node] < np.inf:
            fewest = min(fewest, row[-1])
        while index < len(edges) and edges[index].source == node:
            word = edges[index].word
            target_row = errors[as_int(edges[index].target) % ring_size]
            insertion = 1 if word else 0
            for length in range(width):
                target_row[length] = min(target_row[length], row[length] + insertion)
            if word:
                for length in range(1, width):
                    substitution = 0 if word == reference[length - 1] else 1
                    target_row[length] = min(target_row[length], row[length - 1] + substitution)
            index += 1
        row[:] = _UNREACHABLE
    return fewest
