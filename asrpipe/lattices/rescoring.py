"""Lattice rescoring: the costs of the graph's own LM are taken out, and those of a larger one put in."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asrpipe.jit import ensure_capacity, kernel
from asrpipe.lang.class_lm import ClassLm
from asrpipe.lang.lm_lookup import OOV_LOG_PROB, KernelLm, for_kernels, score_word
from asrpipe.lang.lm_store import load_lm
from asrpipe.lang.ngram import ROOT, NgramModel
from asrpipe.lang.overlap import usable_lm_words
from asrpipe.lattices.lattice import Lattice
from asrpipe.lattices.weights import Weights

# A copy of a lattice node for one LM state. The copies of a node form a linked list, which ends with -1.
_NODE_COPY = np.dtype([("lm_state", "<i8"), ("next", "<i8"), ("number", "<i8")])


class _Pass(NamedTuple):
    """One n-gram model, whose costs are added `scale` times."""

    lm: KernelLm
    lm_word_ids: np.ndarray  # indexed by the graph's word ids
    scale: float


class Rescorer:
    """A function on lattices that replaces the `old` LM with the `new` one. `words` is the graph's symbol table.

    A `class_lm` over the new one's words takes its share of that one's place.
    """

    def __init__(
        self, words: Mapping[int, str], old: NgramModel, new: NgramModel, class_lm: ClassLm | None = None
    ) -> None:
        new_ids, share = _lm_word_ids(words, new), class_lm.share if class_lm else 0.0
        self._passes = [
            _Pass(for_kernels(old), _lm_word_ids(words, old), -1.0),
            _Pass(for_kernels(new), new_ids, 1 - share),
        ]
        self._word_costs = np.zeros(len(new_ids), np.float32)
        if class_lm:
            self._passes.append(_Pass(for_kernels(class_lm.ngrams), class_lm.classes[new_ids], share))
            self._word_costs[1:] = -share * class_lm.log_probs[new_ids[1:]]

    def __call__(self, lattice: Lattice, weights: Weights) -> Lattice:
        for lm, lm_word_ids, scale in self._passes:
            arcs, num_nodes = _compose_with_lm(lattice.arcs, lattice.first_arcs(), lm, lm_word_ids, scale)
            lattice = Lattice(arcs, lattice.labels, num_nodes)
        lattice.arcs["graph"] += self._word_costs[lattice.arcs["word"]]
        return lattice


def _lm_word_ids(words: Mapping[int, str], model: NgramModel) -> np.ndarray:
    unknown = for_kernels(model).unknown
    ids = np.full(max(words) + 1, unknown)
    ids[list(words)] = [model.numbers.get(word, unknown) for word in words.values()]
    return ids


def open_rescorer(words: Mapping[int, str], old: Path, new: Path) -> Rescorer:
    """A rescorer from two ARPA files, which are refused unless they fit the words."""
    known = set(words.values())
    models = [load_lm(old), load_lm(new)]
    for path, model in zip((old, new), models, strict=True):
        usable_lm_words(model, known.__contains__, known, "are in the graph", str(path))
    return Rescorer(words, old=models[0], new=models[1])


@kernel
def _compose_with_lm(
    arcs: np.ndarray, first_arcs: np.ndarray, lm: KernelLm, lm_word_ids: np.ndarray, scale: float
) -> tuple[np.ndarray, int]:
    """Add `scale` times the LM's costs to the graph costs, copying each node for each LM state that reaches it."""
    end_node = len(first_arcs) - 2
    copies = np.empty(1, _NODE_COPY)
    copies[0].lm_state = lm.start
    copies[0].next = -1
    first_copy = np.full(end_node + 1, -1)
    first_copy[0] = 0
    new_arcs = arcs.copy()
    num_copies = 1
    num_arcs = num_nodes = 0
    for node in range(end_node + 1):
        outgoing = range(first_arcs[node], first_arcs[node + 1])
        copy = first_copy[node]
        while copy >= 0:
            copies = ensure_capacity(copies, num_copies + len(outgoing))
            new_arcs = ensure_capacity(new_arcs, num_arcs + len(outgoing))
            for index in outgoing:
                new_arcs[num_arcs] = arcs[index]
                arc = new_arcs[num_arcs]
                num_arcs += 1
                log_prob, lm_state = 0.0, copies[copy].lm_state
                if arc.word:
                    log_prob, lm_state = score_word(lm.nodes, lm_state, lm_word_ids[arc.word])
                elif arc.target == end_node:
                    log_prob, lm_state = score_word(lm.nodes, lm_state, lm.end)[0], ROOT
                arc.graph -= scale * max(log_prob, OOV_LOG_PROB)

                target_copy = first_copy[arc.target]
                while target_copy >= 0 and copies[target_copy].lm_state != lm_state:
                    target_copy = copies[target_copy].next
                if target_copy < 0:
                    target_copy = num_copies
                    num_copies += 1
                    copies[target_copy].lm_state = lm_state
                    copies[target_copy].next = first_copy[arc.target]
                    first_copy[arc.target] = target_copy
                arc.source = num_nodes
                arc.target = target_copy  # renumbered below, once that copy has been visited
            copies[copy].number = num_nodes
            num_nodes += 1
            copy = copies[copy].next

    for arc in new_arcs[:num_arcs]:
        arc.target = copies[arc.target].number
    return new_arcs[:num_arcs].copy(), num_nodes
