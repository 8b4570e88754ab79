"""Lattice rescoring: the costs of the graph's own LM are taken out, and those of a larger one put in."""

from collections.abc import Mapping

import numpy as np

from asrpipe.decoding.lattice import Lattice
from asrpipe.jit import ensure_capacity, kernel
from asrpipe.lang.lm_lookup import OOV_LOG_PROB, KernelLm, for_kernels, score_word
from asrpipe.lang.ngram import NgramModel

# A copy of a lattice node for one LM state. The copies of a node form a linked list, which ends with -1.
_NODE_COPY = np.dtype([("lm_state", "<i8"), ("next", "<i8")])


class Rescorer:
    """A function on lattices that replaces the `old` LM with the `new` one. `words` is the graph's symbol table."""

    def __init__(self, words: Mapping[int, str], old: NgramModel, new: NgramModel) -> None:
        self._passes = []
        for model, scale in ((old, -1.0), (new, 1.0)):
            lm = for_kernels(model)
            lm_word_ids = np.full(max(words) + 1, lm.unknown)  # indexed by the graph's word ids
            lm_word_ids[list(words)] = [model.numbers.get(word, lm.unknown) for word in words.values()]
            self._passes.append((lm, lm_word_ids, scale))

    def __call__(self, lattice: Lattice) -> Lattice:
        for lm, lm_word_ids, scale in self._passes:
            edges, finals, original_nodes = _compose_with_lm(lattice.edges, lattice.finals, lm, lm_word_ids, scale)
            lattice = Lattice(edges, finals, lattice.frames[original_nodes], lattice.complete)
        return lattice


@kernel
def _compose_with_lm(
    edges: np.ndarray, finals: np.ndarray, lm: KernelLm, lm_word_ids: np.ndarray, scale: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Add `scale` times the LM's costs to the graph costs, copying each node for each LM state that reaches it.

    Returns the new edges, and for each new node its final cost and the node that it is a copy of.
    """
    copies = np.empty(len(finals), _NODE_COPY)
    copies[0].lm_state = lm.start
    copies[0].next = -1
    copy_count = 1
    first_copy = np.full(len(finals), -1)
    first_copy[0] = 0

    new_edges = edges.copy()
    edge_count = 0
    # Copies become new nodes in the order in which they are visited. These lists have an entry for each new node.
    visited_copies: list[int] = []
    original_nodes: list[int] = []
    new_finals: list[float] = []

    end = 0
    for node in range(len(finals)):
        start = end  # the node's edges are edges[start:end]
        while end < len(edges) and edges[end].source == node:
            end += 1
        copy = first_copy[node]
        while copy >= 0:
            copies = ensure_capacity(copies, copy_count + end - start)
            new_edges = ensure_capacity(new_edges, edge_count + end - start)
            for index in range(start, end):
                new_edges[edge_count] = edges[index]
                edge = new_edges[edge_count]
                edge_count += 1
                lm_state = copies[copy].lm_state
                if edge.word:
                    log_prob, lm_state = score_word(lm.nodes, lm_state, lm_word_ids[edge.word])
                    edge.graph -= scale * max(log_prob, OOV_LOG_PROB)

                target_copy = first_copy[edge.target]
                while target_copy >= 0 and copies[target_copy].lm_state != lm_state:
                    target_copy = copies[target_copy].next
                if target_copy < 0:
                    target_copy = copy_count
                    copy_count += 1
                    copies[target_copy].lm_state = lm_state
                    copies[target_copy].next = first_copy[edge.target]
                    first_copy[edge.target] = target_copy
                edge.source = len(visited_copies)
                edge.target = target_copy  # renumbered below, once that copy has been visited

            end_log_prob = 0.0
            if finals[node] < np.inf:
                end_log_prob = max(score_word(lm.nodes, copies[copy].lm_state, lm.end)[0], OOV_LOG_PROB)
            visited_copies.append(copy)
            original_nodes.append(node)
            new_finals.append(finals[node] - scale * end_log_prob)
            copy = copies[copy].next

    node_of_copy = np.empty(len(visited_copies), np.uint32)
    for new_node, copy in enumerate(visited_copies):
        node_of_copy[copy] = new_node
    for edge in new_edges[:edge_count]:
        edge.target = node_of_copy[edge.target]
    return new_edges[:edge_count], np.array(new_finals, np.float32), np.array(original_nodes)
