"""CTC's probability that a sentence begins with a prefix (Watanabe et al., 2017), for a beam of prefixes."""

import math

import numpy as np

from asrpipe.jit import inner_kernel, kernel
from asrpipe.lang.units import BLANK_ID

LOG_ZERO = -1e9  # it is finite, so that a weight of 0 can multiply it
LEAST_PROB = 1e-300


class CtcPrefixScorer:
    """The paths of each prefix in a beam. At first, the beam has only the empty prefix."""

    def __init__(self, log_probs: np.ndarray) -> None:
        self._log_probs = np.maximum(log_probs.astype(float), LOG_ZERO)  # [frames, classes]
        self._probs = np.exp(self._log_probs)
        # These two are [prefixes, frames + 1]: the log-probability that the first so many frames spell the prefix.
        self._ending_in_blank = np.append(0, self._log_probs[:, BLANK_ID].cumsum())[None]
        self._ending_anyhow = self._ending_in_blank
        self._last_labels = np.array([BLANK_ID])

    def scores(self) -> np.ndarray:
        """[prefixes, classes]: the log-probability of each prefix with one more label; in column 0, with no more."""
        peaks = self._ending_anyhow.max(axis=1, keepdims=True)
        probs = np.exp(self._ending_anyhow[:, :-1] - peaks) @ self._probs
        before_repeat = np.exp(self._ending_in_blank[:, :-1] - peaks)  # a label repeats only after a blank
        repeats = (before_repeat * self._probs.T[self._last_labels]).sum(axis=1)
        probs[np.arange(len(probs)), self._last_labels] = repeats
        scores = np.log(np.maximum(probs, LEAST_PROB)) + peaks
        scores[:, BLANK_ID] = self._ending_anyhow[:, -1]
        return scores

    def extend(self, parents: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Make the beam these prefixes, each with one more label. Returns the likeliest frame of each such label."""
        is_repeat = labels == self._last_labels[parents]
        before = np.where(is_repeat[:, None], self._ending_in_blank[parents], self._ending_anyhow[parents])
        label_log_probs = np.ascontiguousarray(self._log_probs.T[labels])
        self._ending_in_blank, self._ending_anyhow = _paths(
            before, label_log_probs, self._log_probs[:, BLANK_ID].copy()
        )
        self._last_labels = labels
        return (before[:, :-1] + label_log_probs).argmax(axis=1)


@kernel
def _paths(before: np.ndarray, label_log_probs: np.ndarray, blank_log_probs: np.ndarray) -> tuple[np.ndarray, ...]:
    """The paths of the new prefixes that end in a blank, and all of them. `before` has those that the label follows."""
    ending_in_blank = np.full(before.shape, LOG_ZERO)
    ending_anyhow = np.full(before.shape, LOG_ZERO)
    for row in range(len(before)):
        ending_in_label = LOG_ZERO
        for frame in range(len(blank_log_probs)):
            ending_in_label = _log_add(ending_in_label, before[row, frame]) + label_log_probs[row, frame]
            ending_in_blank[row, frame + 1] = ending_anyhow[row, frame] + blank_log_probs[frame]
            ending_anyhow[row, frame + 1] = _log_add(ending_in_label, ending_in_blank[row, frame + 1])
    return ending_in_blank, ending_anyhow


@inner_kernel
def _log_add(a: float, b: float) -> float:
    return max(a, b) + math.log1p(math.exp(-abs(a - b)))
