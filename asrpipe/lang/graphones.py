"""Aligning a lexicon's letters with its phones. A graphone is one letter with the phones that it stands for, if any."""

import math
from collections.abc import Sequence

import numpy as np

from asrpipe.jit import ensure_capacity, kernel

Entry = tuple[str, tuple[str, ...]]  # letters and phones; a graphone is an entry of one letter

EM_ITERATIONS = 8
PHONES_PER_LETTER = (2, 6)  # the most that a letter may stand for lies between these, as the lexicon needs
USUAL_ENTRIES = 0.99  # the others are abbreviations and the like, which teach nothing
UNEVEN_PRIOR = 0.1  # of a letter with no phone or several, beside one with a single phone

# Of a graph in which each entry has a grid of nodes: (letters done, phones done).
_EDGE = np.dtype([("source", "<i4"), ("target", "<i4"), ("letter", "<i4"), ("first_phone", "<i4"), ("phones", "<i4")])


def align_letters(entries: Sequence[Entry]) -> list[list[Entry]]:
    """The graphones of each entry that has few enough phones, as the EM algorithm finds them."""
    ratios = [len(phones) / len(letters) for letters, phones in entries]
    longest = int(np.clip(math.ceil(np.quantile(ratios, USUAL_ENTRIES)), *PHONES_PER_LETTER))
    entries = [entry for entry, ratio in zip(entries, ratios, strict=True) if ratio <= longest]
    if not entries:
        return []
    letters = "".join(letters for letters, _ in entries)
    phones = [phone for _, own in entries for phone in own]
    sizes = np.array([(len(letters), len(phones)) for letters, phones in entries])
    edges, first_nodes = _make_grids(sizes, longest)
    graphones = _number_graphones(edges, letters, phones, longest)

    weights = np.ones(graphones.max() + 1)
    weights[graphones[edges["phones"] != 1]] = UNEVEN_PRIOR
    for _ in range(EM_ITERATIONS):
        counts = np.bincount(graphones, _posteriors(edges, weights[graphones], first_nodes), len(weights))
        weights = counts / counts.max()
    chosen = edges[_best_paths(edges, weights[graphones], first_nodes)]
    aligned = (
        (letters[letter], tuple(phones[first : first + count])) for _, _, letter, first, count in chosen.tolist()
    )
    return [[next(aligned) for _ in own_letters] for own_letters, _ in entries]


def _number_graphones(edges: np.ndarray, letters: str, phones: list[str], longest: int) -> np.ndarray:
    """A number for each edge, which is equal for those that have the same letter and phones."""
    symbols, phone_ids = np.unique(phones, return_inverse=True)
    phone_ids = np.pad(phone_ids, (0, longest))
    runs = np.zeros((longest + 1, len(phones) + 1), np.int64)  # [count, first]: a number for that run of phones
    for count in range(1, longest + 1):
        keys = runs[count - 1] * len(symbols) + phone_ids[count - 1 :][: len(phones) + 1]
        runs[count] = runs.max() + 1 + np.unique(keys, return_inverse=True)[1]
    code_points = np.array(list(map(ord, letters)), np.int64)
    keys = code_points[edges["letter"]] * (runs.max() + 1) + runs[edges["phones"], edges["first_phone"]]
    return np.unique(keys, return_inverse=True)[1]


@kernel
def _make_grids(sizes: np.ndarray, longest: int) -> tuple[np.ndarray, np.ndarray]:
    """The edges that lie on a whole path, sorted by source; and each entry's first node, with one more at the end."""
    edges = np.empty(0, _EDGE)
    first_nodes = np.zeros(len(sizes) + 1, np.int64)
    count = letters_before = phones_before = 0
    for entry in range(len(sizes)):
        letters, phones = sizes[entry]
        edges = ensure_capacity(edges, count + letters * (phones + 1) * (longest + 1))
        for letter in range(letters):
            for done in range(min(phones, letter * longest) + 1):
                fewest = max(0, phones - done - (letters - letter - 1) * longest)
                for taken in range(fewest, min(longest, phones - done) + 1):
                    edge = edges[count]
                    edge.source = first_nodes[entry] + letter * (phones + 1) + done
                    edge.target = edge.source + phones + 1 + taken
                    edge.letter = letters_before + letter
                    edge.first_phone = phones_before + done
                    edge.phones = taken
                    count += 1
        first_nodes[entry + 1] = first_nodes[entry] + (letters + 1) * (phones + 1)
        letters_before += letters
        phones_before += phones
    return edges[:count], first_nodes


@kernel
def _posteriors(edges: np.ndarray, weights: np.ndarray, first_nodes: np.ndarray) -> np.ndarray:
    """The probability that each edge lies on its entry's path."""
    forward = np.zeros(first_nodes[-1])
    occupancy = np.zeros(first_nodes[-1])
    for entry in range(len(first_nodes) - 1):
        forward[first_nodes[entry]] = occupancy[first_nodes[entry + 1] - 1] = 1
    for index in range(len(edges)):
        forward[edges[index].target] += forward[edges[index].source] * weights[index]
    posteriors = np.zeros(len(edges))
    for index in range(len(edges) - 1, -1, -1):
        source, target = edges[index].source, edges[index].target
        if forward[target] > 0:
            posteriors[index] = occupancy[target] * (forward[source] * weights[index] / forward[target])
            occupancy[source] += posteriors[index]
    return posteriors


@kernel
def _best_paths(edges: np.ndarray, weights: np.ndarray, first_nodes: np.ndarray) -> np.ndarray:
    """Which edges lie on the likeliest path of their entry."""
    costs = np.full(first_nodes[-1], np.inf)
    for node in first_nodes[:-1]:
        costs[node] = 0
    best_incoming = np.zeros(len(costs), np.int64)
    for index in range(len(edges)):
        cost = costs[edges[index].source] - math.log(max(weights[index], 1e-300))
        if cost < costs[edges[index].target]:
            costs[edges[index].target] = cost
            best_incoming[edges[index].target] = index
    is_chosen = np.zeros(len(edges), np.bool_)
    for entry in range(len(first_nodes) - 1):
        node = first_nodes[entry + 1] - 1
        while node != first_nodes[entry]:
            is_chosen[best_incoming[node]] = True
            node = edges["source"][best_incoming[node]]
    return is_chosen
