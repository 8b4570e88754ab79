"""Interpolated modified Kneser-Ney estimation (Chen and Goodman, 1998), in back-off form.

For a word w after a history h, where h' is h without its first word:

    P(w | h) = (count(h w) - discount(h w)) / total(h) + backoff(h) * P(w | h')

`total(h)` sums the counts of all n-grams that continue h, and `backoff(h)` is the share that their discounts take.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from asrpipe.lang.lm_text import START_ID, LmText, encode_text, with_one_vocabulary
from asrpipe.lang.ngram import NgramModel, make_trie

FALLBACK_DISCOUNTS = np.array([0, 0.5, 1, 1.5])  # for texts too small to estimate the discounts from
MIN_DISCOUNT = 0.05  # a lower estimate is a small text's accident, and would all but forbid what was not seen
_NO_ROW = -1


class _NgramCounts(NamedTuple):
    """The distinct n-grams of one order in the text, sorted, with their counts and their links to the order below."""

    words: np.ndarray  # the last word of each
    counts: np.ndarray
    histories: np.ndarray  # the row, one order down, without the last word
    suffixes: np.ndarray  # the row, one order down, without the first word
    begins_sentence: np.ndarray


def train_kneser_ney(
    sentences: Iterable[Sequence[str]],
    order: int,
    more_words: Iterable[str] = (),
    max_words: int | None = None,
    min_count: int = 1,
) -> NgramModel:
    """Estimate an LM whose vocabulary has `more_words`, an unknown word, and the commonest up to `max_words`."""
    [text] = with_one_vocabulary([encode_text(sentences)], more_words, max_words)
    return estimate_kneser_ney(text, order, min_count)


def estimate_kneser_ney(text: LmText, order: int, min_count: int = 1) -> NgramModel:
    """Above the unigrams, n-grams that occur less than `min_count` times are left out."""
    by_order = _count_ngrams(text.tokens, len(text.words), order)
    first_nodes = np.cumsum([0, 1, *(len(ngrams.words) for ngrams in by_order)]).tolist()  # of each order, from 0
    nodes = make_trie(
        [ngrams.words for ngrams in by_order],
        [first + ngrams.histories for first, ngrams in zip(first_nodes, by_order, strict=False)],
    )
    is_kept = np.ones(len(nodes) - 1, bool)
    lower_probs = np.array([1 / (len(text.words) - 1)])  # below the unigrams, all words but <s> are equally likely
    for lower, (ngrams, higher_order) in enumerate(zip(by_order, [*by_order[1:], None], strict=True)):
        histories, own = slice(*first_nodes[lower : lower + 2]), slice(*first_nodes[lower + 1 : lower + 3])
        if lower:
            is_kept[own] = ngrams.counts >= min_count
        lower_probs, backoffs = _interpolate(ngrams, _adjusted_counts(ngrams, higher_order), is_kept[own], lower_probs)
        nodes["log_prob"][own] = np.log(lower_probs)
        nodes["suffix"][own] = histories.start + ngrams.suffixes
        if lower:
            nodes["backoff"][histories] = np.log(backoffs)
    nodes["log_prob"][first_nodes[1] + START_ID] = -np.inf
    model = NgramModel(text.words, order, nodes)
    if is_kept.all():
        return model
    from asrpipe.lang.lm_pruning import keep_ngrams  # it needs numba, which is slow to load

    return keep_ngrams(model, is_kept)


def _interpolate(
    ngrams: _NgramCounts, counts: np.ndarray, is_kept: np.ndarray, lower_probs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the probability of each n-gram, and the back-off weight of each n-gram of the order below."""
    discounts = _estimate_discounts(counts)[np.minimum(counts, 3)]
    discounts[~is_kept] = counts[~is_kept]  # an n-gram that is left out gives all to the back-off
    num_histories = len(lower_probs)
    totals = np.bincount(ngrams.histories, weights=counts, minlength=num_histories)
    discount_totals = np.bincount(ngrams.histories, weights=discounts, minlength=num_histories)
    backoffs = np.divide(discount_totals, totals, out=np.ones(num_histories), where=totals > 0)
    probs = (counts - discounts) / totals[ngrams.histories]
    probs += backoffs[ngrams.histories] * lower_probs[ngrams.suffixes]
    return probs, backoffs


def _count_ngrams(tokens: np.ndarray, vocabulary_size: int, order: int) -> list[_NgramCounts]:
    """Count the n-grams of each order up to `order`. Each order extends the one below by a word."""
    words = np.arange(vocabulary_size, dtype=np.int32)
    counts, empty_history = np.bincount(tokens, minlength=vocabulary_size), np.zeros_like(words)
    by_order = [_NgramCounts(words, counts, empty_history, empty_history, begins_sentence=words == START_ID)]
    rows = tokens
    for _ in range(1, order):
        ngrams, rows = _extend(by_order[-1], rows, tokens, vocabulary_size)
        by_order.append(ngrams)
    return by_order


def _extend(
    shorter: _NgramCounts, rows: np.ndarray, tokens: np.ndarray, vocabulary_size: int
) -> tuple[_NgramCounts, np.ndarray]:
    """Count the next order, and return its `rows`.

    `rows` has the row of the shorter n-gram that ends at each token, or _NO_ROW if it would span two sentences.
    """
    is_end = np.append(False, (rows[:-1] != _NO_ROW) & (tokens[1:] != START_ID))[: len(tokens)]
    keys = rows[:-1][is_end[1:]].astype(np.int64) * vocabulary_size + tokens[is_end]
    keys, new_rows, counts = np.unique(keys, return_inverse=True, return_counts=True)
    histories, words = (column.astype(np.int32) for column in np.divmod(keys, vocabulary_size))
    suffixes = np.empty(len(keys), np.int32)
    suffixes[new_rows] = rows[is_end]
    rows = np.full(len(tokens), _NO_ROW, np.int32)
    rows[is_end] = new_rows
    return _NgramCounts(words, counts.astype(np.int32), histories, suffixes, shorter.begins_sentence[histories]), rows


def _adjusted_counts(ngrams: _NgramCounts, higher_order: _NgramCounts | None) -> np.ndarray:
    """Return the counts that Kneser-Ney uses: below the highest order, how many different words precede an n-gram."""
    counts = ngrams.counts
    if higher_order is not None:
        continuation_counts = np.bincount(higher_order.suffixes, minlength=len(counts))
        counts = np.where(ngrams.begins_sentence, counts, continuation_counts)  # nothing can precede those
    return np.where(ngrams.words == START_ID, 0, counts)  # <s> is never predicted


def _estimate_discounts(counts: np.ndarray) -> np.ndarray:
    """Return the discounts for counts of 0, 1, 2, and 3 or more.

    With n[k] n-grams of count k, the discount for k is `k - (k + 1) * n[1] / (n[1] + 2 n[2]) * n[k + 1] / n[k]`.
    """
    n = np.bincount(np.minimum(counts, 5), minlength=6)  # only n[1] to n[4] are needed
    k = np.array([1, 2, 3])
    if not n[k].all():
        return FALLBACK_DISCOUNTS
    discounts = k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k]
    if not (discounts > 0).all():
        return FALLBACK_DISCOUNTS
    return np.array([0, *np.where(discounts < MIN_DISCOUNT, FALLBACK_DISCOUNTS[k], discounts)])
