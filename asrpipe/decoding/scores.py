"""What every decoder asks of its scores."""

import numpy as np

from asrpipe.errors import InputError

LARGEST_SCORE = 1e30


def check_scores(scores: np.ndarray) -> None:
    if scores.size and not scores.max() < LARGEST_SCORE:
        frame = np.flatnonzero(~(scores < LARGEST_SCORE).all(axis=1))[0]
        raise InputError(f"frame {frame} has a score that is NaN or infinite. Check the model that wrote it.")
