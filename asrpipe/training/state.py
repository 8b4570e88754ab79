import math
import time
from dataclasses import dataclass, field


@dataclass
class TrainState:
    """Where a run stands. With the weights and the optimizers' state, this is all that a resume needs."""

    step: int = 0
    epochs_done: int = 0
    position: int = 0
    """The updates made in the current epoch: those consumed, not those prefetched."""
    scores: list[float] = field(default_factory=list)
    """Each finished epoch's `best_metric`, signed so that lower is better."""
    wall: float = 0.0
    train_wall: float = 0.0
    setup: dict[str, int | str] = field(default_factory=dict)
    """What else the exact bits depend on: device, threads, ranks and micro-batches."""

    @property
    def epoch(self) -> int:
        return self.epochs_done + 1

    def advance(self) -> None:
        self.step += 1
        self.position += 1

    def finish_epoch(self, score: float) -> None:
        self.scores.append(math.inf if math.isnan(score) else score)
        self.epochs_done, self.position = self.epoch, 0

    def best_epochs(self, count: int) -> list[int]:
        """The best first; among equals, the later."""
        return sorted(range(len(self.scores), 0, -1), key=lambda epoch: self.scores[epoch - 1])[:count]

    @property
    def epochs_without_gain(self) -> int:
        return len(self.scores) - 1 - self.scores.index(min(self.scores)) if self.scores else 0


class Stopwatch:
    """Adds the time that passes to a state's `wall`, and to its `train_wall` while training."""

    def __init__(self, state: TrainState) -> None:
        self._state, self._last = state, time.monotonic()

    def lap(self, training: bool) -> None:
        now = time.monotonic()
        self._state.wall += now - self._last
        self._state.train_wall += (now - self._last) * training
        self._last = now
