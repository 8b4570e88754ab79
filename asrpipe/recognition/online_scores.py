"""The network's scores for features that arrive a piece at a time."""

import numpy as np

from asrpipe.data.sampler import ceil_div
from asrpipe.features.transforms import DELTA_WINDOW, as_model_input
from asrpipe.recognition.system import TrainedSystem


class OnlineScores:
    """One head's scores for a segment, each frame as soon as its context is there.

    Only the frames that later scores will see are kept. They are kept before CMVN, so that each window has one
    normaliser, the newest. A network without a limit to its context gives all its scores at the segment's end.
    """

    def __init__(self, system: TrainedSystem, head: str) -> None:
        self._system = system
        self._head = head
        self._options = system.config.features
        self._shape = system.scorer.shape
        self._pieces: list[np.ndarray] = []
        self._scored = 0  # the frames at the start of those pieces that are only context by now

    def accept(self, features: np.ndarray) -> None:
        self._pieces.append(features)

    def take(self, normaliser: np.ndarray | None, is_last: bool) -> np.ndarray | None:
        """The [frames, classes] that have become ready, if any have."""
        if self._shape.context is None and not is_last:
            return None
        _, subsampling, stride, _ = self._shape
        left, right = context_of(self._system)
        window = np.concatenate(self._pieces)
        ready = len(window) if is_last else (len(window) - right) // stride * stride
        if ready <= self._scored:
            return None
        first_score = self._scored // subsampling
        end_score = None if is_last else ready // subsampling
        self._scored = min(ready, left)
        self._pieces = [window[ready - self._scored :].copy()]
        scores = self._system.scores_of(as_model_input(window, normaliser, self._options), self._head)
        return scores[first_score:end_score]


def context_of(system: TrainedSystem) -> tuple[int, int]:
    """The frames that a score sees through the network, splicing and deltas. The left are whole strides."""
    shape, options = system.scorer.shape, system.config.features
    left, right = shape.context or (0, 0)
    left_splice, right_splice = options.splice
    deltas = options.deltas * DELTA_WINDOW
    return ceil_div(left + left_splice + deltas, shape.stride) * shape.stride, right + right_splice + deltas
