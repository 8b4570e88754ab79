"""Turning a pruned trellis into a lattice: tokens become nodes in topological order, and links become arcs."""

import numpy as np

from asrpipe.decoding.graph import Graph
from asrpipe.decoding.trellis import COST_TOLERANCE, Trellis
from asrpipe.jit import kernel
from asrpipe.lattices.lattice import ARC, Lattice


def lattice_from_trellis(trellis: Trellis, graph: Graph, scores: np.ndarray, complete: bool) -> Lattice:
    """Build the lattice. If the search is not `complete`, every token of the last frame is final at no cost."""
    frames = trellis.frames
    tokens = trellis.tokens[: frames["first_token"][-1]]
    links = trellis.links[: frames["first_link"][-1]]
    last_states = tokens["state"][frames["first_token"][-2] :]
    finals = graph.fst.states["final"][last_states] if complete else np.zeros(len(last_states), np.float32)
    arcs, labels = _sorted_arcs(tokens, links, frames, finals, graph.fst.arcs, graph.columns, scores)
    return Lattice(arcs, labels, len(tokens) + 1)


@kernel
def _sorted_arcs(
    tokens: np.ndarray,
    links: np.ndarray,
    frames: np.ndarray,
    finals: np.ndarray,
    graph_arcs: np.ndarray,
    columns: np.ndarray,
    scores: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The links as arcs that are sorted by source, and their labels. `finals` is for the last frame's tokens."""
    first_out, next_out = _outgoing_links(links, len(tokens))
    token_of_node = _topological_order(tokens, links, frames, first_out, next_out)
    node_of_token = np.empty(len(tokens), np.uint32)
    for node in range(len(tokens)):
        node_of_token[token_of_node[node]] = node

    arcs = np.zeros(len(links) + len(finals), ARC)
    labels = np.zeros(len(arcs), np.int32)
    first_final = len(tokens) - len(finals)
    count = t = 0
    for node in range(len(tokens)):
        token = token_of_node[node]
        while node >= frames[t + 1].first_token:
            t += 1
        index = first_out[token]
        while index >= 0:
            step = graph_arcs[links[index].arc]
            target = node_of_token[links[index].target]
            if target > node:  # otherwise the link closes an epsilon cycle
                arc = arcs[count]
                arc.source, arc.target, arc.word, arc.graph = node, target, step.output, step.weight
                if step.input:
                    arc.acoustic, arc.first_label, arc.frames = -scores[t, columns[step.input]], count, 1
                    labels[count] = step.input
                count += 1
            index = next_out[index]
        if token >= first_final and finals[token - first_final] < np.inf:
            arc = arcs[count]
            arc.source, arc.target, arc.graph = node, len(tokens), finals[token - first_final]
            count += 1
    return arcs[:count], labels


@kernel
def _outgoing_links(links: np.ndarray, token_count: int) -> tuple[np.ndarray, np.ndarray]:
    """The links out of each token as a linked list: each token's first link, and each link's next. -1 ends a list."""
    first_out = np.full(token_count, -1, np.int32)
    next_out = np.full(len(links), -1, np.int32)
    for index in range(len(links) - 1, -1, -1):
        source = links[index].source
        # A token whose cost improved was expanded again, so it can have an arc twice. Only the later link is listed.
        later = first_out[source]
        if later >= 0 and links[later].arc <= links[index].arc:
            while later >= 0 and links[later].arc != links[index].arc:
                later = next_out[later]
            if later >= 0:
                continue
        next_out[index] = first_out[source]
        first_out[source] = index
    return first_out, next_out


@kernel
def _topological_order(
    tokens: np.ndarray, links: np.ndarray, frames: np.ndarray, first_out: np.ndarray, next_out: np.ndarray
) -> np.ndarray:
    """The tokens, each after those that link to it: Kahn's algorithm, run on one frame at a time.

    An epsilon cycle has no such order. It is entered where its best path enters it.
    """
    in_degree = np.zeros(len(tokens), np.int32)  # the links from tokens of the same frame that are not yet visited
    best_source_visited = np.zeros(len(tokens), np.bool_)
    best_source_visited[0] = True
    order = np.empty(len(tokens), np.uint32)
    for t in range(len(frames) - 1):
        start = frames[t].first_token
        end = frames[t + 1].first_token
        for token in range(start, end):
            index = first_out[token]
            while index >= 0:
                if links[index].target < end:
                    in_degree[links[index].target] += 1
                index = next_out[index]

        # `order` doubles as the queue, which runs from `position` to `queue_end`.
        queue_end = start
        for token in range(start, end):
            if in_degree[token] == 0:
                order[queue_end] = token
                queue_end += 1
        for position in range(start, end):
            if position == queue_end:  # every token that is left waits for a cycle
                order[queue_end] = _cycle_entry(in_degree, best_source_visited, start, end)
                in_degree[order[queue_end]] = 0
                queue_end += 1
            index = first_out[order[position]]
            while index >= 0:
                target = links[index].target
                best_source_visited[target] |= links[index].cost <= tokens[target].cost + COST_TOLERANCE
                if target < end:
                    in_degree[target] -= 1
                    if in_degree[target] == 0:
                        order[queue_end] = target
                        queue_end += 1
                index = next_out[index]
    return order


@kernel
def _cycle_entry(in_degree: np.ndarray, best_source_visited: np.ndarray, start: int, end: int) -> int:
    """The first waiting token whose best link comes from a visited token, or else the last waiting token."""
    chosen = start
    for token in range(start, end):
        if in_degree[token] > 0:
            chosen = token
            if best_source_visited[token]:
                break
    return chosen
