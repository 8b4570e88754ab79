"""Interpolated modified Kneser-Ney estimation (Chen and Goodman, 1998), in back-off form.

For a word w after a history h, where h' is h without its first word:

    P(w | h) = (count(h w) - discount(h w)) / total(h) + backoff(h) * P(w | h')

`total(h)` sums the counts of all n-grams that continue h, and `backoff(h)` is the share that their discounts take.
"""

from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from asrpipe.lang.lexicon import UNKNOWN_WORDS
from asrpipe.lang.ngram import END, START, Ngrams

FALLBACK_DISCOUNTS = np.array([0, 0.5, 1, 1.5])  # for texts too small to estimate the discounts from
MIN_DISCOUNT = 0.05  # a lower estimate is a small text's accident, and would all but forbid what was not seen
FAVOUR = 1000  # in pruning, an n-gram of the favoured sentences is worth so many of the others
_START_ID = 0
_END_ID = 1


class _NgramCounts(NamedTuple):
    """The distinct n-grams of one order in the text, with their counts and their links to the order below."""

    words: np.ndarray  # [ngrams, order]
    counts: np.ndarray  # [ngrams]
    histories: np.ndarray  # [ngrams] the row, one order down, without the last word
    suffixes: np.ndarray  # [ngrams] the row, one order down, without the first word
    first_ends: np.ndarray  # [ngrams] the place in the text of the token that ends it for the first time


def train_kneser_ney(
    sentences: Iterable[Sequence[str]],
    order: int,
    more_words: Iterable[str] = (),
    max_ngrams: int | None = None,
    favoured: int = 0,
) -> tuple[list[str], list[Ngrams]]:
    """Estimate an LM. Return its vocabulary, which has `more_words` and an unknown word, and each order's n-grams.

    Above the unigrams, rare and long n-grams are left out until at most `max_ngrams` remain. Those of the first
    `favoured` sentences go last.
    """
    words, tokens = _encode_text(sentences, more_words)
    by_order = _count_ngrams(tokens, len(words), order)
    favoured_tokens = np.append(np.flatnonzero(tokens == _START_ID), len(tokens))[favoured]
    kept = _choose_ngrams(by_order, max_ngrams, favoured_tokens)
    tables: list[Ngrams] = []
    lower_probs = np.array([1 / (len(words) - 1)])  # below the unigrams, all words but <s> are equally likely
    for ngrams, is_kept, higher_order in zip(by_order, kept, [*by_order[1:], None], strict=True):
        counts = _adjusted_counts(ngrams, higher_order)
        discounts = _estimate_discounts(counts)[np.minimum(counts, 3)]
        discounts = np.where(is_kept, discounts, counts)  # an n-gram that is left out gives all to the back-off

        num_histories = len(lower_probs)
        totals = np.bincount(ngrams.histories, weights=counts, minlength=num_histories)
        discount_totals = np.bincount(ngrams.histories, weights=discounts, minlength=num_histories)
        backoffs = np.divide(discount_totals, totals, out=np.ones(num_histories), where=totals > 0)
        if tables:
            tables[-1].backoffs[:] = np.log(backoffs)

        probs = (counts - discounts) / totals[ngrams.histories]
        probs += backoffs[ngrams.histories] * lower_probs[ngrams.suffixes]
        tables.append(Ngrams(ngrams.words, log_probs=np.log(probs), backoffs=np.zeros(len(probs))))
        lower_probs = probs
    tables[0].log_probs[_START_ID] = -np.inf
    return words, [Ngrams(*(column[is_kept] for column in table)) for table, is_kept in zip(tables, kept, strict=True)]


def _choose_ngrams(by_order: list[_NgramCounts], max_ngrams: int | None, favoured_tokens: int) -> list[np.ndarray]:
    """For each order, which n-grams stay. A history or suffix is worth more than its n-gram, so it stays with it."""
    unigrams, *longer = by_order
    if max_ngrams is None or sum(len(ngrams.counts) for ngrams in longer) <= max_ngrams:
        return [np.ones(len(ngrams.counts), bool) for ngrams in by_order]
    worths = [
        ngrams.counts * np.where(ngrams.first_ends < favoured_tokens, FAVOUR, 1) / ngrams.words.shape[1]
        for ngrams in longer
    ]
    cutoff = np.partition(np.concatenate(worths), -max_ngrams - 1)[-max_ngrams - 1]
    return [np.ones(len(unigrams.counts), bool), *(worth > cutoff for worth in worths)]


def _encode_text(sentences: Iterable[Sequence[str]], more_words: Iterable[str]) -> tuple[list[str], np.ndarray]:
    """Return the vocabulary, and the whole text as word ids with <s> and </s> around each sentence."""
    word_ids = {START: _START_ID, END: _END_ID}
    tokens = array("i")
    for sentence in sentences:
        ids = [word_ids.setdefault(word, len(word_ids)) for word in sentence if word not in (START, END)]
        tokens.extend([_START_ID, *ids, _END_ID])
    for word in more_words:
        word_ids.setdefault(word, len(word_ids))
    if not any(word in word_ids for word in UNKNOWN_WORDS):
        word_ids[UNKNOWN_WORDS[0]] = len(word_ids)
    return list(word_ids), np.array(tokens)


def _count_ngrams(tokens: np.ndarray, vocabulary_size: int, order: int) -> list[_NgramCounts]:
    """Count the n-grams of each order up to `order`. Each order extends the one below by a word."""
    empty_history = np.zeros(vocabulary_size, np.int64)
    unigrams = _NgramCounts(
        words=np.arange(vocabulary_size)[:, None],
        counts=np.bincount(tokens, minlength=vocabulary_size),
        histories=empty_history,
        suffixes=empty_history,
        first_ends=np.zeros(vocabulary_size, np.int64),  # unigrams are never pruned
    )
    by_order = [unigrams]
    # [tokens] the row of the latest order's n-gram that ends at each token, or -1 if it would span two sentences
    rows = tokens.astype(np.int64)
    for _ in range(1, order):
        ends = 1 + np.flatnonzero((rows[:-1] >= 0) & (tokens[1:] != _START_ID))  # the tokens that end a longer one
        keys, first_occurrences, new_rows, counts = np.unique(
            rows[ends - 1] * vocabulary_size + tokens[ends], return_index=True, return_inverse=True, return_counts=True
        )
        histories, last_words = np.divmod(keys, vocabulary_size)
        words = np.column_stack([by_order[-1].words[histories], last_words])
        first_ends = ends[first_occurrences]
        by_order.append(_NgramCounts(words, counts, histories, rows[first_ends], first_ends))
        rows = np.full(len(tokens), -1)
        rows[ends] = new_rows
    return by_order


def _adjusted_counts(ngrams: _NgramCounts, higher_order: _NgramCounts | None) -> np.ndarray:
    """Return the counts that Kneser-Ney uses: below the highest order, how many different words precede an n-gram."""
    counts = ngrams.counts
    if higher_order is not None:
        continuation_counts = np.bincount(higher_order.suffixes, minlength=len(counts))
        begins_sentence = ngrams.words[:, 0] == _START_ID  # nothing can precede these, so they keep their counts
        counts = np.where(begins_sentence, counts, continuation_counts)
    return np.where(ngrams.words[:, -1] == _START_ID, 0, counts)  # <s> is never predicted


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
