"""What every decoder asks of its scores."""

import numpy as np

from asrpipe.errors import InputError

LARGEST_SCORE = 1e30


def check_scores(scores: np.ndarray) -> None:
    if scores.size and not scores.max() < LARGEST_SCORE:
        frame = np.flatnonzero(~(scores < LARGEST_SCORE).all(axis=1))[0]
        raise InputError(f"frame {frame} has a score that is NaN or infinite. Check the model that wrote it.")


class GrowingMatrix:
    """Scores that arrive a few frames at a time. Its room doubles, so the earlier frames are seldom copied."""

    def __init__(self) -> None:
        self._room = np.zeros((0, 0), np.float32)
        self._length = 0

    @property
    def rows(self) -> np.ndarray:
        """[frames, classes]."""
        return self._room[: self._length]

    def append(self, rows: np.ndarray) -> None:
        length = self._length + len(rows)
        if not self._length:  # a whole utterance comes in one piece, and is never copied
            self._room = rows
        elif len(rows):
            if length > len(self._room):
                earlier = self.rows
                self._room = np.empty((2 * length, earlier.shape[1]), earlier.dtype)
                self._room[: self._length] = earlier
            self._room[self._length : length] = rows
        self._length = length
