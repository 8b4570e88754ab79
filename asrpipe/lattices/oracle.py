"""The oracle error count: the edit distance from a reference to the nearest path of a lattice."""

from collections.abc import Callable, Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein

from asrpipe.jit import as_int, inner_kernel, kernel
from asrpipe.lattices.lattice import BestPaths, Lattice, spans
from asrpipe.lattices.weights import Weights

BAND = 100  # how many words ahead or behind the best path another may match the reference
_UNREACHABLE = 1 << 30  # an edit distance above every real one, which can still be added to in an int32


def oracle_errors(
    lattice: Lattice, reference: Sequence[str], spell: Callable[[int], Sequence[str]], weights: Weights
) -> int:
    """`spell` gives the words that are scored for a word id: usually one, but perhaps none or several.

    Time and memory are linear in the lattice's size. For a reference of up to twice BAND words, the result is exact.
    """
    numbers = {word: number for number, word in enumerate(dict.fromkeys(reference))}
    ids, arc_ids = np.unique(lattice.arcs["word"], return_inverse=True)
    spellings = [[numbers.get(word, -1) for word in spell(id_)] if id_ else [] for id_ in ids.tolist()]
    lengths = np.array([len(spelling) for spelling in spellings])
    words = np.array([word for spelling in spellings for word in spelling], np.int32)
    first_words, num_words = (np.cumsum(lengths) - lengths)[arc_ids], lengths[arc_ids]
    said = [numbers[word] for word in reference]

    paths = BestPaths(lattice, lattice.costs(weights))
    best = paths.to(lattice.num_nodes - 1)
    heard = words[spans(first_words[best], num_words[best])].tolist()
    centres = np.interp(paths.sums(num_words), *_aligned_positions(heard, said)).astype(np.int64)
    centres[0], centres[-1] = 0, len(said)
    width = min(len(said), 2 * BAND) + 1
    starts = np.clip(centres - BAND, 0, len(said) + 1 - width)
    return _edit_distance(lattice.arcs, first_words, num_words, words, np.array(said, np.int32), starts, width)


def _aligned_positions(heard: list[int], said: list[int]) -> tuple[list[int], list[int]]:
    """Pairs of positions at which the two meet in their alignment."""
    blocks = Levenshtein.opcodes(heard, said, score_hint=BAND)
    return [0, *(block.src_end for block in blocks)], [0, *(block.dest_end for block in blocks)]


@kernel
def _edit_distance(
    arcs: np.ndarray,
    first_words: np.ndarray,
    num_words: np.ndarray,
    words: np.ndarray,
    reference: np.ndarray,
    starts: np.ndarray,
    width: int,
) -> int:
    """A node's row has the fewest errors of any path to it, for `width` prefixes of the reference from its start on."""
    # Only the nodes between the current one and its furthest target need a row, so the rows form a ring buffer.
    ring_size = 1
    for arc in arcs:
        ring_size = max(ring_size, as_int(arc.target) - as_int(arc.source) + 1)
    errors = np.full((ring_size, width), _UNREACHABLE, np.int32)
    errors[0] = np.arange(width)
    row = np.empty(width, np.int32)
    node = 0
    for index in range(len(arcs)):
        source, target = arcs[index].source, arcs[index].target
        while node < source:
            errors[node % ring_size] = _UNREACHABLE
            node += 1
        for column in range(width):
            own = column + starts[target] - starts[source]
            deleted = max(0, own - width + 1)
            row[column] = errors[source % ring_size, own - deleted] + deleted if own >= 0 else _UNREACHABLE
        for word in words[first_words[index] : first_words[index] + num_words[index]]:
            _add_word(row, word, reference[starts[target] :])
        target_row = errors[target % ring_size]
        for column in range(width):
            target_row[column] = min(target_row[column], row[column])
    return errors[(len(starts) - 1) % ring_size, -1]


@inner_kernel
def _add_word(row: np.ndarray, word: int, reference: np.ndarray) -> None:
    diagonal = row[0]
    row[0] += 1
    for column in range(1, len(row)):
        substituted = diagonal + (word != reference[column - 1])
        diagonal = row[column]
        row[column] = min(substituted, row[column] + 1, row[column - 1] + 1)
