"""The progress of a training run, as its checkpoints store it."""

import math
import time
from dataclasses import dataclass, field


@dataclass
class TrainState:
    """The progress of a run. With the weights and the optimizers' state, this is all that a resume needs."""

    step: int = 0
    """The number of updates made in the whole run."""
    epochs_done: int = 0
    position: int = 0
    """The number of updates made in the current epoch. Batches that were only prefetched do not count."""
    scores: list[float] = field(default_factory=list)
    """Each finished epoch's `best_metric`, signed so that lower is better."""
    wall: float = 0.0
    """The seconds that the run has taken, over all its resumes."""
    train_wall: float = 0.0
    """The part of `wall` that was spent on updates."""
    setup: dict[str, int | str] = field(default_factory=dict)
    """The other settings that the exact bits depend on: device, threads, ranks and micro-batches."""

    @property
    def epoch(self) -> int:
        """The current epoch, counted from 1."""
        return self.epochs_done + 1

    def advance(self) -> None:
        """Count one update."""
        self.step += 1
        self.position += 1

    def finish_epoch(self, score: float) -> None:
        self.scores.append(math.inf if math.isnan(score) else score)
        self.epochs_done += 1
        self.position = 0

    def best_epochs(self, count: int) -> list[int]:
        """Return the `count` best epochs, the best first. Of two with equal scores, the later one comes first."""
        latest_first = range(len(self.scores), 0, -1)
        return sorted(latest_first, key=lambda epoch: self.scores[epoch - 1])[:count]

    @property
    def epochs_without_gain(self) -> int:
        """The number of epochs that have finished since the best score was first reached."""
        if not self.scores:
            return 0
        best_epoch = self.scores.index(min(self.scores)) + 1
        return len(self.scores) - best_epoch


class Stopwatch:
    """A clock that adds the time that passes to a state's `wall`, and to its `train_wall` while training."""

    def __init__(self, state: TrainState) -> None:
        self._state = state
        self._last_lap = time.monotonic()

    def lap(self, training: bool) -> None:
        """Add the time since the last lap. `training` says whether it was spent on updates."""
        now = time.monotonic()
        elapsed = now - self._last_lap
        self._state.wall += elapsed
        if training:
            self._state.train_wall += elapsed
        self._last_lap = now
