"""Making word confidences honest. A lattice lacks most wrong words' right rivals, so its posteriors are too high."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from asrpipe.lattices.word_times import TimedWord

LEAST_DOUBT = 0.01  # no confidence comes nearer to 0 or 1
PRIOR_WEIGHT = 1.0  # of the guess that the posteriors need no change, which a dev set without errors cannot undo
NEWTON_STEPS = 50
MAX_STEP = 0.5


def bounded(confidence: float) -> float:
    return min(max(confidence, LEAST_DOUBT), 1 - LEAST_DOUBT)


def _log_odds(confidence: float) -> float:
    return math.log(bounded(confidence) / (1 - bounded(confidence)))


class Calibration(NamedTuple):
    """A straight line in the log-odds, from a word's posterior to the probability that the word is right."""

    slope: float
    offset: float

    def __call__(self, confidence: float) -> float:
        return bounded(1 / (1 + math.exp(-self.slope * _log_odds(confidence) - self.offset)))

    @classmethod
    def fit(cls, confidences: Sequence[float], is_right: Sequence[bool]) -> Self:
        """Logistic regression."""
        features = np.array([(_log_odds(confidence), 1) for confidence in confidences]).reshape(-1, 2)
        parameters = unchanged = np.array([1.0, 0.0])
        for _ in range(NEWTON_STEPS):
            predicted = 1 / (1 + np.exp(-features @ parameters))
            gradient = features.T @ (predicted - is_right) + PRIOR_WEIGHT * (parameters - unchanged)
            hessian = features.T * (predicted * (1 - predicted)) @ features + PRIOR_WEIGHT * np.eye(2)
            step = np.linalg.solve(hessian, gradient)
            parameters = parameters - step * MAX_STEP / max(np.abs(step).max(), MAX_STEP)
        return cls(*parameters.round(4).tolist())


def calibrated(words: Sequence[TimedWord], calibration: Calibration | None) -> list[TimedWord]:
    if calibration is None:
        return list(words)
    return [
        word if word.confidence is None else word._replace(confidence=calibration(word.confidence)) for word in words
    ]
