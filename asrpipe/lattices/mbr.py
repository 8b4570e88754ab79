"""Confusion networks, and the words with the fewest expected errors: minimum Bayes risk decoding (Xu et al., 2011).

All paths of the lattice are aligned with one hypothesis, which has an empty slot before and after each word. That gives
each slot a distribution over words. MBR decoding takes each slot's likeliest word, and aligns again.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from asrpipe.jit import inner_kernel, kernel
from asrpipe.lattices.lattice import Lattice, arc_posteriors, best_path, forward_costs
from asrpipe.lattices.weights import Weights

MAX_ITERATIONS = 20
MAX_PIECE_WORDS = 100  # the work grows with the square of the length, so a longer lattice is cut
MIN_POSTERIOR = 1e-4
_PREFER_SLOTS = 1e-5  # the extra cost of an insertion, so that a word goes into an empty slot if there is one
_MATCH, _INSERT, _DELETE = range(3)


class Slot(NamedTuple):
    """One position of a confusion network. Word 0 is the choice of no word."""

    word: int
    arc: int  # the likeliest with that word
    posteriors: dict[int, float]  # by word

    @property
    def confidence(self) -> float:
        return min(self.posteriors.get(self.word, 0.0), 1.0)


def confusion_network(lattice: Lattice, weights: Weights, scale: float, minimise_risk: bool = False) -> list[Slot]:
    """Each slot's word is that of the best path, or of the MBR hypothesis. A path's weight is exp(-scale * cost)."""
    costs = scale * lattice.costs(weights)
    slots = []
    for path in _pieces(lattice, costs, best_path(lattice, weights)):
        first, last = lattice.arcs["source"][path[0]], lattice.arcs["target"][path[-1]]
        numbers = np.arange(*np.searchsorted(lattice.arcs["source"], [first, last]))
        numbers = numbers[lattice.arcs["target"][numbers] <= last]
        arcs = lattice.arcs[numbers]
        arcs["source"] -= first
        arcs["target"] -= first
        piece = Lattice(arcs, lattice.labels, int(last - first + 1))
        found = _slots(piece, costs[numbers], lattice.words_of(path), minimise_risk)
        slots += [slot._replace(arc=int(numbers[slot.arc])) for slot in found]
    return slots


def _pieces(lattice: Lattice, costs: np.ndarray, path: np.ndarray) -> Iterator[np.ndarray]:
    """Cut the best path at the nodes that the fewest other paths go around."""
    if len(path) > MAX_PIECE_WORDS:
        node_posteriors = np.bincount(lattice.arcs["source"], arc_posteriors(lattice, costs))
    while len(path) > MAX_PIECE_WORDS:
        candidates = lattice.arcs["source"][path[MAX_PIECE_WORDS // 2 : MAX_PIECE_WORDS]]
        cut = MAX_PIECE_WORDS // 2 + int(node_posteriors[candidates].argmax())
        yield path[:cut]
        path = path[cut:]
    yield path


def _slots(lattice: Lattice, costs: np.ndarray, best_words: list[int], minimise_risk: bool) -> list[Slot]:
    arcs = lattice.arcs
    from_start = forward_costs(arcs, costs, lattice.num_nodes)
    with np.errstate(invalid="ignore"):  # a piece may have nodes that only dropped arcs led to
        shares = np.nan_to_num(np.exp(from_start[arcs["target"]] - costs - from_start[arcs["source"]]))
    words = np.union1d(arcs["word"], [0])
    arc_words = np.searchsorted(words, arcs["word"])
    chosen = np.searchsorted(words, best_words)
    for _ in range(MAX_ITERATIONS):
        hypothesis = np.zeros(2 * np.count_nonzero(chosen) + 1, np.int64)
        hypothesis[1::2] = chosen[chosen > 0]
        posteriors, best_arcs = _align(arcs, arc_words, shares, hypothesis, lattice.num_nodes, len(words))
        is_beaten = posteriors.max(axis=1) > posteriors[np.arange(len(hypothesis)), hypothesis] + MIN_POSTERIOR
        chosen = np.where(is_beaten & minimise_risk, posteriors.argmax(axis=1), hypothesis)
        if np.array_equal(chosen, hypothesis):
            break
    slots = []
    for word, row, row_arcs in zip(chosen, posteriors, best_arcs, strict=True):
        rivals = np.flatnonzero(row >= MIN_POSTERIOR)
        by_word = dict(zip(words[rivals].tolist(), row[rivals].tolist(), strict=True))
        slots.append(Slot(int(words[word]), int(row_arcs[word]), by_word))
    return slots


@inner_kernel
def _cross_arc(before: np.ndarray, word: int, hypothesis: np.ndarray, after: np.ndarray, edits: np.ndarray) -> None:
    """From the edit distances to each prefix of the hypothesis before an arc, those after it, and their last edits."""
    insertion = 1 + _PREFER_SLOTS if word else 0.0
    after[0] = before[0] + insertion
    for length in range(1, len(after)):
        after[length], edits[length] = before[length - 1] + (word != hypothesis[length - 1]), _MATCH
        if before[length] + insertion < after[length]:
            after[length], edits[length] = before[length] + insertion, _INSERT
        if after[length - 1] + (hypothesis[length - 1] != 0) < after[length]:
            after[length], edits[length] = after[length - 1] + (hypothesis[length - 1] != 0), _DELETE


@kernel
def _align(
    arcs: np.ndarray, arc_words: np.ndarray, shares: np.ndarray, hypothesis: np.ndarray, num_nodes: int, num_words: int
) -> tuple[np.ndarray, np.ndarray]:
    """[slots, words] twice: the posteriors, and the arc that adds most to each.

    `shares` has each arc's part of the probability that reaches its target.
    """
    width = len(hypothesis) + 1
    distances = np.zeros((num_nodes, width))  # expected, over the paths to each node
    for length in range(1, width):
        distances[0, length] = distances[0, length - 1] + (hypothesis[length - 1] != 0)
    row, edits = np.empty(width), np.empty(width, np.int8)
    for index in range(len(arcs)):
        _cross_arc(distances[arcs[index].source], arc_words[index], hypothesis, row, edits)
        for length in range(width):
            distances[arcs[index].target, length] += shares[index] * row[length]

    occupancy = np.zeros((num_nodes, width))
    occupancy[-1, -1] = 1
    posteriors, largest = np.zeros((width - 1, num_words)), np.zeros((width - 1, num_words))
    best_arcs = np.zeros((width - 1, num_words), np.int32)
    for index in range(len(arcs) - 1, -1, -1):
        source, target, word = arcs[index].source, arcs[index].target, arc_words[index]
        _cross_arc(distances[source], word, hypothesis, row, edits)
        mass = 0.0
        for slot in range(width - 2, -1, -1):
            mass += shares[index] * occupancy[target, slot + 1]
            if edits[slot + 1] == _DELETE:
                posteriors[slot, 0] += mass
                continue
            if edits[slot + 1] == _INSERT:
                occupancy[source, slot + 1] += mass
            else:
                occupancy[source, slot] += mass
                posteriors[slot, word] += mass
                if mass > largest[slot, word]:
                    largest[slot, word], best_arcs[slot, word] = mass, index
            mass = 0.0
        occupancy[source, 0] += mass + shares[index] * occupancy[target, 0]
    mass = 0.0
    for slot in range(width - 2, -1, -1):  # the slots that are deleted before a path's first arc
        mass += occupancy[0, slot + 1]
        posteriors[slot, 0] += mass
    return posteriors, best_arcs
