"""Confidence intervals of error rates, from resampling the utterances with replacement (Bisani and Ney, 2004)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asrpipe.scoring.wer import ErrorCounts

RESAMPLES = 10_000
MIN_UTTERANCES = 10  # with fewer, a bootstrap has too little to draw from
_SEED = 0
_MAX_BLOCK_CELLS = 1 << 20  # limits the memory that one block of resamples takes


def interval(counts: Sequence[ErrorCounts]) -> tuple[float, float]:
    """The 95% confidence interval of the error rate, in percent. `counts` has an item for each utterance."""
    errors = [utterance.errors for utterance in counts]
    words = [utterance.words for utterance in counts]
    return _central_95_percent(_resampled_rates(errors, words))


class Comparison(NamedTuple):
    """The result of a paired bootstrap test of two systems, A and B."""

    difference: float
    """B's error rate minus A's, in percentage points."""
    interval: tuple[float, float]
    """The 95% confidence interval of the difference."""
    p_value: float
    num_utterances: int

    def verdict(self) -> str:
        """Two lines for the user: the figures, and what they mean."""
        low, high = self.interval
        p_value = f"p = {self.p_value:.2g}" if self.p_value >= 0.001 else "p < 0.001"
        figures = (
            f"B - A is {self.difference:+.2f} points, with a 95% interval of {low:+.2f} to {high:+.2f} ({p_value})."
        )
        if self.num_utterances < MIN_UTTERANCES:
            meaning = "There are too few utterances to tell whether a difference is real."
        elif low <= 0 <= high:
            meaning = "The difference is not significant: it may be chance, and this set cannot tell."
        else:
            winner = "B" if high < 0 else "A"
            meaning = f"The difference is real at the 95% level: {winner} is better."
        return f"{figures}\n{meaning}"


def compare(counts_a: Sequence[ErrorCounts], counts_b: Sequence[ErrorCounts]) -> Comparison:
    """Compare two systems on the same utterances. The test is paired: both systems get the same resamples."""
    error_differences = [b.errors - a.errors for a, b in zip(counts_a, counts_b, strict=True)]
    words = [utterance.words for utterance in counts_a]
    rate_differences = _resampled_rates(error_differences, words)
    smaller_tail = float(min(np.mean(rate_differences <= 0), np.mean(rate_differences >= 0)))
    return Comparison(
        difference=100 * sum(error_differences) / sum(words),
        interval=_central_95_percent(rate_differences),
        p_value=min(1.0, 2 * smaller_tail),
        num_utterances=len(counts_a),
    )


def _resampled_rates(errors: Sequence[int], words: Sequence[int]) -> np.ndarray:
    """The error rate in percent of each resample that has words. There are `RESAMPLES`, rounded up to whole blocks.

    Utterances with the same numbers of errors and words are interchangeable. So they form a group, and a resample
    only has to draw how many it takes from each group.
    """
    num_utterances = len(errors)
    pairs = np.array([errors, words]).T  # (utterances, 2)
    groups, group_sizes = np.unique(pairs, axis=0, return_counts=True)  # (groups, 2) and (groups,)
    block_size = max(1, min(RESAMPLES, _MAX_BLOCK_CELLS // len(groups)))
    rng = np.random.default_rng(_SEED)
    block_totals = []
    for _ in range(math.ceil(RESAMPLES / block_size)):
        draws = rng.multinomial(num_utterances, group_sizes / num_utterances, block_size)  # (block_size, groups)
        block_totals.append(draws @ groups)
    total_errors, total_words = np.concatenate(block_totals).T  # each is (resamples,)
    has_words = total_words > 0
    return 100 * total_errors[has_words] / total_words[has_words]


def _central_95_percent(values: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(values, [2.5, 97.5]).tolist()
    return low, high
