"""Turning a pruned trellis into a lattice: tokens become nodes in topological order, and links become edges."""

import numpy as np

from asrpipe.decoding.graph import Graph
from asrpipe.decoding.lattice import EDGE, Lattice
from asrpipe.decoding.trellis import COST_TOLERANCE, Trellis
from asrpipe.jit import kernel


def lattice_from_trellis(trellis: Trellis, graph: Graph, scores: np.ndarray, complete: bool) -> Lattice:
    """Build the lattice. If the search is not `complete`, every token of the last frame is final at no cost."""
    frames = trellis.frames
    tokens = trellis.tokens[: frames["first_token"][-1]]
    links = trellis.links[: frames["first_link"][-1]]
    node_of_token, edges = _sorted_edges(tokens, links, frames, graph.fst.arcs, graph.columns, scores)

    finals = np.full(len(tokens), np.inf, np.float32)
    last_frame = slice(frames["first_token"][-2], None)
    finals[node_of_token[last_frame]] = graph.fst.states["final"][tokens["state"][last_frame]] if complete else 0

    tokens_per_frame = np.diff(frames["first_token"])
    node_frames = np.repeat(np.arange(len(tokens_per_frame), dtype=np.int32), tokens_per_frame)
    return Lattice(edges, finals, node_frames, complete)


@kernel
def _sorted_edges(
    tokens: np.ndarray, links: np.ndarray, frames: np.ndarray, arcs: np.ndarray, columns: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each token's node, and the links as edges that are sorted by source."""
    first_out, next_out = _outgoing_links(links, len(tokens))
    token_of_node = _topological_order(tokens, links, frames, first_out, next_out)
    node_of_token = np.empty(len(tokens), np.uint32)
    for node in range(len(tokens)):
        node_of_token[token_of_node[node]] = node

    edges = np.empty(len(links), EDGE)
    edge_count = 0
    t = 0
    for node in range(len(tokens)):
        while node >= frames[t + 1].first_token:
            t += 1
        index = first_out[token_of_node[node]]
        while index >= 0:
            arc = arcs[links[index].arc]
            target = node_of_token[links[index].target]
            if target > node:  # otherwise the link closes an epsilon cycle
                edge = edges[edge_count]
                edge.source = node
                edge.target = target
                edge.input = arc.input
                edge.word = arc.output
                edge.graph = arc.weight
                edge.acoustic = -scores[t, columns[arc.input]] if arc.input else 0.0
                edge_count += 1
            index = next_out[index]
    return node_of_token, edges[:edge_count]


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
