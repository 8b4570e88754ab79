"""Cutting a recording of any length into pieces the size of an utterance, where it is quietest."""

from collections.abc import Iterable, Iterator

import numpy as np

MAX_PIECE_SECONDS = 20.0
MIN_REMAINDER_SECONDS = 1  # the last piece may be this much longer, so that no sliver is left after it
PAUSE_SECONDS = 0.25  # long enough to tell a pause from a stop consonant inside a word


def cut_at_pauses(blocks: Iterable[np.ndarray], rate: int) -> Iterator[np.ndarray]:
    """Regroup consecutive blocks of samples into pieces that end in pauses. Every sample is in exactly one piece."""
    max_samples = int(MAX_PIECE_SECONDS * rate)
    min_samples = max_samples // 3
    pause_samples = int(PAUSE_SECONDS * rate)
    pending = np.zeros(0, np.float32)
    for block in blocks:
        pending = np.concatenate([pending, block])
        while len(pending) > max_samples + MIN_REMAINDER_SECONDS * rate:
            cut = min_samples + _quietest_point(pending[min_samples:max_samples], pause_samples)
            yield pending[:cut]
            pending = pending[cut:]
    yield pending


def _quietest_point(samples: np.ndarray, window_size: int) -> int:
    """The index of the middle of the window that has the least energy."""
    high_passed = np.diff(samples)  # so that a hum does not count as speech
    cumulative_energy = np.cumsum(high_passed**2, dtype=np.float64)
    window_energy = cumulative_energy[window_size:] - cumulative_energy[:-window_size]
    return int(np.argmin(window_energy)) + window_size // 2
