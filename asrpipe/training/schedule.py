"""Learning rates as plain functions of where the run stands, so there is no scheduler state to save."""

import math
from collections.abc import Sequence

from asrpipe.config.optimizer import ScheduleConfig


def lr_factor(config: ScheduleConfig, update: int, progress: float, scores: Sequence[float]) -> float:
    """The share of the peak rate.

    `update` counts from 1, `progress` runs from 0 to 1 over all epochs, and `scores` has the validation score of
    each finished epoch, lower being better.
    """
    match config.type:
        case "cosine":
            decay = (1 + math.cos(math.pi * progress)) / 2
        case "linear":
            decay = 1 - progress
        case "noam":
            decay = min(1, math.sqrt(max(config.warmup, 1) / update))
        case "plateau":
            decay = config.factor ** _plateaus(scores, config.patience)
        case "constant":
            decay = 1
    return min(1, update / max(config.warmup, 1)) * max(decay, config.floor)


def _plateaus(scores: Sequence[float], patience: int) -> int:
    best, waited, plateaus = math.inf, 0, 0
    for score in scores:
        best, waited = (score, 0) if score < best else (best, waited + 1)
        if waited > patience:
            waited, plateaus = 0, plateaus + 1
    return plateaus
