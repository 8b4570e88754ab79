"""Replacing the LM in a lattice: the graph's own is taken out, and a larger one put in."""

from collections.abc import Mapping

import numpy as np

from asrpipe.decoding.lattice import Lattice
from asrpipe.jit import kernel, with_room
from asrpipe.lang.lm_lookup import UNSEEN, Lm, for_kernels, score_word
from asrpipe.lang.ngram import NgramModel

_COPY = np.dtype([("state", "<i8"), ("next", "<i8")])  # of a node: its LM state, and the node's next copy


class Rescorer:
    def __init__(self, words: Mapping[int, str], old: NgramModel, new: NgramModel) -> None:
        self._passes = []
        for model, sign in ((old, -1.0), (new, 1.0)):
            lm = for_kernels(model)
            numbers = np.full(max(words) + 1, lm.unknown)
            numbers[list(words)] = [model.numbers.get(word, lm.unknown) for word in words.values()]
            self._passes.append((lm, numbers, sign))

    def __call__(self, lattice: Lattice) -> Lattice:
        for lm, numbers, sign in self._passes:
            edges, finals, originals = _add_lm(lattice.edges, lattice.finals, lm, numbers, sign)
            lattice = Lattice(edges, finals, lattice.frames[originals], lattice.complete)
        return lattice


@kernel
def _add_lm(
    edges: np.ndarray, finals: np.ndarray, lm: Lm, numbers: np.ndarray, sign: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Copy each node for each LM state that reaches it. Returns edges, final costs, and each copy's original."""
    copies, first_copy = np.empty(len(finals), _COPY), np.full(len(finals), -1)
    copies[0].state, copies[0].next, first_copy[0] = lm.start, -1, 0
    new_edges = edges.copy()
    order, originals, new_finals = [0][:0], [0][:0], [0.0][:0]
    copy_count, edge_count, end = 1, 0, 0
    for node in range(len(finals)):
        start = end
        while end < len(edges) and edges[end].source == node:
            end += 1
        copy = first_copy[node]
        while copy >= 0:
            copies, new_edges = (
                with_room(copies, copy_count + end - start),
                with_room(new_edges, edge_count + end - start),
            )
            for index in range(start, end):
                new_edges[edge_count] = edges[index]
                edge, state = new_edges[edge_count], copies[copy].state
                if edge.word:
                    log_prob, state = score_word(lm.nodes, state, numbers[edge.word])
                    edge.graph -= sign * max(log_prob, UNSEEN)
                target = first_copy[edge.target]
                while target >= 0 and copies[target].state != state:
                    target = copies[target].next
                if target < 0:
                    target, copy_count = copy_count, copy_count + 1
                    copies[target].state, copies[target].next = state, first_copy[edge.target]
                    first_copy[edge.target] = target
                edge.source, edge.target = len(order), target
                edge_count += 1
            ending = max(score_word(lm.nodes, copies[copy].state, lm.end)[0], UNSEEN) if finals[node] < np.inf else 0.0
            order.append(copy)
            originals.append(node)
            new_finals.append(finals[node] - sign * ending)
            copy = copies[copy].next
    position = np.empty(len(order), np.uint32)
    for place, copy in enumerate(order):
        position[copy] = place
    for edge in new_edges[:edge_count]:
        edge.target = position[edge.target]
    return new_edges[:edge_count], np.array(new_finals, np.float32), np.array(originals)
