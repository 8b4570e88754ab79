"""Interpolated modified Kneser-Ney estimation (Chen and Goodman, 1998), in back-off form."""

from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from asrpipe.lang.lexicon import UNKNOWN_WORDS
from asrpipe.lang.ngram import END, START, Ngrams

FALLBACK_DISCOUNTS = np.array([0, 0.5, 1, 1.5])  # for texts too small to estimate them from
_START, _END = 0, 1


class _Counts(NamedTuple):
    words: np.ndarray  # [count, order]
    counts: np.ndarray
    histories: np.ndarray  # the row, one order down, without the last word
    suffixes: np.ndarray  # the row, one order down, without the first word


def train_kneser_ney(sentences: Iterable[Sequence[str]], order: int) -> tuple[list[str], list[Ngrams]]:
    """The vocabulary, which always has an unknown word, and the n-grams of each order."""
    words, tokens = _number_words(sentences)
    levels = _count(tokens, len(words), order)
    tables: list[Ngrams] = []
    lower = np.array([1 / (len(words) - 1)])  # below the unigrams, all words but <s> are alike
    for level, higher in zip(levels, [*levels[1:], None], strict=True):
        counts = _adjusted_counts(level, higher)
        discounts = _discounts(counts)[np.minimum(counts, 3)]
        totals = np.bincount(level.histories, counts, len(lower))
        reserved = np.bincount(level.histories, discounts, len(lower))
        backoffs = np.divide(reserved, totals, out=np.ones(len(lower)), where=totals > 0)
        lower = (counts - discounts) / totals[level.histories] + backoffs[level.histories] * lower[level.suffixes]
        if tables:
            tables[-1].backoffs[:] = np.log(backoffs)
        tables.append(Ngrams(level.words, np.log(lower), np.zeros(len(lower))))
    tables[0].log_probs[_START] = -np.inf
    return words, tables


def _number_words(sentences: Iterable[Sequence[str]]) -> tuple[list[str], np.ndarray]:
    numbers = {START: _START, END: _END}
    tokens = array("i")
    for sentence in sentences:
        inner = [numbers.setdefault(word, len(numbers)) for word in sentence if word not in (START, END)]
        tokens.extend([_START, *inner, _END])
    if not any(word in numbers for word in UNKNOWN_WORDS):
        numbers[UNKNOWN_WORDS[0]] = len(numbers)
    return list(numbers), np.array(tokens)


def _count(tokens: np.ndarray, vocabulary: int, order: int) -> list[_Counts]:
    nothing = np.zeros(vocabulary, np.int64)
    levels = [_Counts(np.arange(vocabulary)[:, None], np.bincount(tokens, minlength=vocabulary), nothing, nothing)]
    rows = tokens.astype(np.int64)  # the n-gram that ends at each position, or -1 if it would cross <s>
    for _ in range(1, order):
        ends = 1 + np.flatnonzero((rows[:-1] >= 0) & (tokens[1:] != _START))
        keys, first, inverse, counts = np.unique(rows[ends - 1] * vocabulary + tokens[ends], True, True, True)
        histories, last_words = np.divmod(keys, vocabulary)
        words = np.column_stack([levels[-1].words[histories], last_words])
        levels.append(_Counts(words, counts, histories, rows[ends[first]]))
        rows = np.full(len(tokens), -1)
        rows[ends] = inverse
    return levels


def _adjusted_counts(level: _Counts, higher: _Counts | None) -> np.ndarray:
    """Below the highest order, count the different words before an n-gram; nothing can come before <s>."""
    counts = level.counts
    if higher is not None:
        counts = np.where(level.words[:, 0] == _START, counts, np.bincount(higher.suffixes, minlength=len(counts)))
    return np.where(level.words[:, -1] == _START, 0, counts)


def _discounts(counts: np.ndarray) -> np.ndarray:
    """For counts of 0, 1, 2, and 3 or more."""
    seen = np.bincount(np.minimum(counts, 5), minlength=6)[1:5]
    if not seen[:3].all():
        return FALLBACK_DISCOUNTS
    count = np.arange(1, 4)
    discounts = count - (count + 1) * seen[0] / (seen[0] + 2 * seen[1]) * seen[1:] / seen[:3]
    return np.array([0, *discounts]) if (discounts > 0).all() else FALLBACK_DISCOUNTS
