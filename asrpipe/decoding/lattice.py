"""Lattices with a node for each surviving token, and the best path through one under any weights."""

from typing import NamedTuple

import numpy as np

from asrpipe.decoding.graph import Graph
from asrpipe.decoding.grid import Weights
from asrpipe.decoding.trellis import ROUNDING, Trellis
from asrpipe.jit import kernel

EDGE = np.dtype(
    [("source", "<u4"), ("target", "<u4"), ("input", "<i4"), ("word", "<i4"), ("graph", "<f4"), ("acoustic", "<f4")]
)


class Lattice(NamedTuple):
    """Node 0 is the start, every edge leads to a higher node, and edges are sorted by source. Costs are unscaled."""

    edges: np.ndarray  # EDGE
    finals: np.ndarray  # each node's graph cost of ending there, or infinity
    frames: np.ndarray  # how many lie before each node
    complete: bool  # false if no path reached a final state of the graph, so that these are partial paths


def best_path(lattice: Lattice, weights: Weights) -> np.ndarray:
    """Its edges, in order."""
    return lattice.edges[_viterbi(lattice.edges, lattice.finals, float(weights[0]), float(weights[1]))]


def words_of(path: np.ndarray, graph: Graph) -> list[str]:
    return [graph.words[word] for word in path["word"][path["word"] > 0].tolist()]


@kernel
def _viterbi(edges: np.ndarray, finals: np.ndarray, lm_weight: float, word_penalty: float) -> np.ndarray:
    costs = np.full(len(finals), np.inf)
    arrivals = np.zeros(len(finals), np.uint32)
    costs[0] = 0.0
    for index in range(len(edges)):
        edge = edges[index]
        cost = costs[edge.source] + edge.acoustic + lm_weight * (edge.graph + word_penalty * (edge.word != 0))
        if cost < costs[edge.target]:
            costs[edge.target], arrivals[edge.target] = cost, index
    node, lowest = 0, np.inf
    for end in range(len(finals)):
        if costs[end] + lm_weight * finals[end] < lowest:
            node, lowest = end, costs[end] + lm_weight * finals[end]
    path = np.empty(len(finals), np.uint32)
    start = len(path)
    while node:
        start -= 1
        path[start] = arrivals[node]
        node = edges[arrivals[node]].source
    return path[start:]


def lattice_from_trellis(trellis: Trellis, graph: Graph, scores: np.ndarray, complete: bool) -> Lattice:
    frames = trellis.frames
    tokens, links = trellis.tokens[: frames["tokens"][-1]], trellis.links[: frames["links"][-1]]
    node_of, edges = _sorted_edges(tokens, links, frames, graph.fst.arcs, graph.columns, scores)
    finals = np.full(len(tokens), np.inf, np.float32)
    last = slice(frames["tokens"][-2], None)
    finals[node_of[last]] = graph.fst.states["final"][tokens["state"][last]] if complete else 0
    return Lattice(
        edges, finals, np.repeat(np.arange(len(frames) - 1, dtype=np.int32), np.diff(frames["tokens"])), complete
    )


@kernel
def _sorted_edges(
    tokens: np.ndarray, links: np.ndarray, frames: np.ndarray, arcs: np.ndarray, columns: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each token's node, and the links as edges."""
    first_out, next_out = _chain_by_source(links, len(tokens))
    order = _topological_order(tokens, links, frames, first_out, next_out)
    node_of = np.empty(len(tokens), np.uint32)
    for node in range(len(order)):
        node_of[order[node]] = node
    edges = np.empty(len(links), EDGE)
    count = t = 0
    for node in range(len(order)):
        while node >= frames[t + 1].tokens:
            t += 1
        index = first_out[order[node]]
        while index >= 0:
            arc, target = arcs[links[index].arc], node_of[links[index].target]
            if target > node:  # otherwise it closes an epsilon cycle
                edge = edges[count]
                edge.source, edge.target, edge.input, edge.word = node, target, arc.input, arc.output
                edge.graph, edge.acoustic = arc.weight, -scores[t, columns[arc.input]] if arc.input else 0.0
                count += 1
            index = next_out[index]
    return node_of, edges[:count]


@kernel
def _chain_by_source(links: np.ndarray, token_count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each token its first link out, and for each link the next one; -1 ends a chain."""
    first_out, next_out = np.full(token_count, -1, np.int32), np.full(len(links), -1, np.int32)
    for index in range(len(links) - 1, -1, -1):
        source = links[index].source
        # A token that improved was expanded again. Only the later copy of each link is chained.
        copy = first_out[source]
        if copy >= 0 and links[copy].arc <= links[index].arc:
            while copy >= 0 and links[copy].arc != links[index].arc:
                copy = next_out[copy]
            if copy >= 0:
                continue
        first_out[source], next_out[index] = index, first_out[source]
    return first_out, next_out


@kernel
def _topological_order(
    tokens: np.ndarray, links: np.ndarray, frames: np.ndarray, first_out: np.ndarray, next_out: np.ndarray
) -> np.ndarray:
    """Frame by frame, each token after those that link to it. A cycle is entered where its best path enters it."""
    waits_for = np.zeros(len(tokens), np.int32)
    best_is_placed = np.zeros(len(tokens), np.bool_)
    best_is_placed[0] = True
    order = np.empty(len(tokens), np.uint32)
    for t in range(len(frames) - 1):
        start, end = frames[t].tokens, frames[t + 1].tokens
        for token in range(start, end):
            index = first_out[token]
            while index >= 0:
                waits_for[links[index].target] += links[index].target < end
                index = next_out[index]
        placed = start
        for token in range(start, end):
            if waits_for[token] == 0:
                order[placed] = token
                placed += 1
        for position in range(start, end):
            if position == placed:
                order[placed] = _way_into_cycle(waits_for, best_is_placed, start, end)
                waits_for[order[placed]] = 0
                placed += 1
            index = first_out[order[position]]
            while index >= 0:
                target = links[index].target
                best_is_placed[target] |= links[index].cost <= tokens[target].cost + ROUNDING
                if target < end:
                    waits_for[target] -= 1
                    if waits_for[target] == 0:
                        order[placed] = target
                        placed += 1
                index = next_out[index]
    return order


@kernel
def _way_into_cycle(waits_for: np.ndarray, best_is_placed: np.ndarray, start: int, end: int) -> int:
    chosen = start
    for token in range(start, end):
        if waits_for[token] > 0:
            chosen = token
            if best_is_placed[token]:
                break
    return chosen
