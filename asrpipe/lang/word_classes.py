"""Sorting words into classes by their neighbours, with the exchange algorithm (Kneser and Ney, 1993).

Each word in turn moves to the class in which a bigram model of the classes gives the text the highest probability. With
f(n) = n log n, that log-probability is a constant plus the sum of f(count of a pair of classes), less twice the sum of
f(count of a class).
"""

from typing import NamedTuple

import numpy as np

from asrpipe.jit import inner_kernel, kernel
from asrpipe.lang.lm_text import END_ID

PASSES = 6
FIRST_CLASS = END_ID + 1  # <s> and </s> are classes by themselves, with their own ids


class _Neighbours(NamedTuple):
    """The words on one side of each word, with their counts. Those of word w begin at `firsts[w]`."""

    firsts: np.ndarray
    words: np.ndarray
    counts: np.ndarray


def cluster_words(tokens: np.ndarray, vocabulary_size: int, num_classes: int) -> np.ndarray:
    """The class of each word id. They are numbered up to FIRST_CLASS + `num_classes`."""
    counts = np.bincount(tokens, minlength=vocabulary_size)
    commonest_first = FIRST_CLASS + np.argsort(-counts[FIRST_CLASS:], kind="stable")
    classes = np.arange(vocabulary_size)
    classes[commonest_first] = FIRST_CLASS + np.arange(len(commonest_first)) % num_classes

    size = FIRST_CLASS + num_classes
    pair_counts = np.bincount(classes[tokens[:-1]] * size + classes[tokens[1:]], minlength=size**2).reshape(size, size)
    class_counts = np.bincount(classes[tokens], minlength=size)
    before = _neighbours(tokens[1:], tokens[:-1], vocabulary_size)
    after = _neighbours(tokens[:-1], tokens[1:], vocabulary_size)
    n = np.arange(len(tokens) + 1)
    n_log_n = n * np.log(np.maximum(n, 1))
    for _ in range(PASSES):
        _exchange(commonest_first, classes, counts, before, after, pair_counts, class_counts, n_log_n)
    return classes


def _neighbours(words: np.ndarray, neighbours: np.ndarray, vocabulary_size: int) -> _Neighbours:
    pairs, counts = np.unique(words.astype(np.int64) * vocabulary_size + neighbours, return_counts=True)
    words, neighbours = np.divmod(pairs, vocabulary_size)
    return _Neighbours(np.searchsorted(words, np.arange(vocabulary_size + 1)), neighbours, counts)


@kernel
def _exchange(
    words: np.ndarray,
    classes: np.ndarray,
    counts: np.ndarray,
    before: _Neighbours,
    after: _Neighbours,
    pair_counts: np.ndarray,
    class_counts: np.ndarray,
    n_log_n: np.ndarray,
) -> None:
    """One pass over the words. A word's pairs with itself do not count in the choice of its class."""
    for word in words:
        left, _ = _counts_by_class(before, word, classes, len(class_counts))
        right, repeats = _counts_by_class(after, word, classes, len(class_counts))
        _add_word(pair_counts, classes[word], left, right, repeats, -1)
        class_counts[classes[word]] -= counts[word]

        gains = -2 * (n_log_n[class_counts + counts[word]] - n_log_n[class_counts])
        for other in np.flatnonzero(left):
            _add_gains(gains, pair_counts[other], left[other], n_log_n)
        for other in np.flatnonzero(right):
            _add_gains(gains, pair_counts[:, other], right[other], n_log_n)
        classes[word] = FIRST_CLASS + np.argmax(gains[FIRST_CLASS:])

        _add_word(pair_counts, classes[word], left, right, repeats, 1)
        class_counts[classes[word]] += counts[word]


@kernel
def _counts_by_class(neighbours: _Neighbours, word: int, classes: np.ndarray, size: int) -> tuple[np.ndarray, int]:
    """How often each class is the word's neighbour, and apart from that how often the word itself is."""
    by_class = np.zeros(size, np.int64)
    repeats = 0
    for index in range(neighbours.firsts[word], neighbours.firsts[word + 1]):
        if neighbours.words[index] == word:
            repeats = neighbours.counts[index]
        else:
            by_class[classes[neighbours.words[index]]] += neighbours.counts[index]
    return by_class, repeats


@inner_kernel
def _add_word(pair_counts: np.ndarray, own: int, left: np.ndarray, right: np.ndarray, repeats: int, sign: int) -> None:
    for other in range(len(pair_counts)):
        pair_counts[other, own] += sign * left[other]
        pair_counts[own, other] += sign * right[other]
    pair_counts[own, own] += sign * repeats


@inner_kernel
def _add_gains(gains: np.ndarray, pair_counts: np.ndarray, added: int, n_log_n: np.ndarray) -> None:
    for candidate in range(len(gains)):
        gains[candidate] += n_log_n[pair_counts[candidate] + added] - n_log_n[pair_counts[candidate]]
