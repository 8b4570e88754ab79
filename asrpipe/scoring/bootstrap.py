"""How sure an error rate is, by drawing the utterances again with replacement (Bisani and Ney, 2004)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asrpipe.scoring.wer import ErrorCounts

RESAMPLES = 10_000
FEWEST_UTTERANCES = 10  # with fewer, a bootstrap has too little to draw from
_DRAWS_AT_ONCE = 1 << 20


def interval(counts: Sequence[ErrorCounts]) -> tuple[float, float]:
    """The 95% interval of the error rate, in percent."""
    return _middle(_resampled([count.errors for count in counts], [count.words for count in counts]))


class Comparison(NamedTuple):
    difference: float  # B's error rate less A's, in points
    interval: tuple[float, float]
    p_value: float
    utterances: int

    def verdict(self) -> str:
        low, high = self.interval
        figures = f"B - A is {self.difference:+.2f} points, with a 95% interval of {low:+.2f} to {high:+.2f}"
        figures += f" (p {f'= {self.p_value:.2g}' if self.p_value >= 0.001 else '< 0.001'})."
        if self.utterances < FEWEST_UTTERANCES:
            return f"{figures}\nThere are too few utterances to tell whether a difference is real."
        if low <= 0 <= high:
            return f"{figures}\nThe difference is not significant: it may be chance, and this set cannot tell."
        return f"{figures}\nThe difference is real at the 95% level: {'B' if high < 0 else 'A'} is better."


def compare(a: Sequence[ErrorCounts], b: Sequence[ErrorCounts]) -> Comparison:
    """Paired: both systems get the same draws."""
    gaps, words = [y.errors - x.errors for x, y in zip(a, b, strict=True)], [count.words for count in a]
    differences = _resampled(gaps, words)
    p_value = min(1.0, 2 * float(min(np.mean(differences <= 0), np.mean(differences >= 0))))
    return Comparison(100 * sum(gaps) / sum(words), _middle(differences), p_value, len(a))


def _resampled(errors: Sequence[int], words: Sequence[int]) -> np.ndarray:
    """Utterances that are alike need not be told apart, so a draw is a count of each kind."""
    kinds, sizes = np.unique(np.array([errors, words]).T, axis=0, return_counts=True)
    chance, at_once = np.random.default_rng(0), max(1, min(RESAMPLES, _DRAWS_AT_ONCE // len(kinds)))
    blocks = (chance.multinomial(len(errors), sizes / len(errors), at_once) for _ in range(-(-RESAMPLES // at_once)))
    sums = np.concatenate([block @ kinds for block in blocks])
    sums = sums[sums[:, 1] > 0]
    return 100 * sums[:, 0] / sums[:, 1]


def _middle(values: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(values, [2.5, 97.5]).tolist()
    return low, high
