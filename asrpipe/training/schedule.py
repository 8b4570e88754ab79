"""Learning rates as plain functions of where the run stands, so there is no scheduler state to save."""

import math
from collections.abc import Sequence

from asrpipe.config.optimizer import ScheduleConfig


def lr_factor(config: ScheduleConfig, update: int, progress: float, scores: Sequence[float]) -> float:
    """The learning rate as a share of its peak.

    `update` counts from 1, `progress` runs from 0 to 1 over all epochs, and `scores` has the validation score of
    each finished epoch, lower being better.
    """
    update -= config.delay
    if update <= 0:
        return 0
    warmup_updates = max(config.warmup, 1)
    match config.type:
        case "cosine":
            decay = (1 + math.cos(math.pi * progress)) / 2
        case "linear":
            decay = 1 - progress
        case "noam":
            decay = min(1, math.sqrt(warmup_updates / update))
        case "plateau":
            decay = config.factor ** _count_plateaus(scores, config.patience)
        case "constant":
            decay = 1
    warmup = min(1, update / warmup_updates)
    return warmup * max(decay, config.floor)


def _count_plateaus(scores: Sequence[float], patience: int) -> int:
    """How often more than `patience` epochs in a row have passed without a new best score."""
    best = math.inf
    bad_epochs = 0
    plateaus = 0
    for score in scores:
        if score < best:
            best = score
            bad_epochs = 0
        else:
            bad_epochs += 1
        if bad_epochs > patience:
            plateaus += 1
            bad_epochs = 0
    return plateaus
