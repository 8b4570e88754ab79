"""Which epochs are best."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from asrpipe.errors import InputError, nearest
from asrpipe.progress import log
from asrpipe.training.phases import Phase, phase_of
from asrpipe.training.state import TrainState


@dataclass
class EpochRanking:
    """Ranks epochs by one validation metric. `mode` is `train.best_mode`."""

    metric: str
    mode: str
    phases: Sequence[Phase]
    _has_warned: bool = False

    def score(self, values: Mapping[str, float], higher_is_better: Mapping[str, bool | None]) -> float:
        """An epoch's value of the metric, signed so that lower is better."""
        if self.metric not in values:
            raise InputError(f"train.best_metric: validation gives no '{self.metric}'. {nearest(self.metric, values)}")
        stated = higher_is_better.get(self.metric.partition("/")[0])  # "key/group" goes the way of its key
        maximise = bool(stated) if self.mode == "auto" else self.mode == "max"
        if self.mode == "auto" and stated is None:
            self._warn(
                f"the metric {self.metric} does not say whether more is better, so its lowest value counts as best. "
                "Give it higher_is_better, or set train.best_mode"
            )
        elif stated is not None and stated != maximise:
            self._warn(f"train.best_mode={self.mode} keeps the epochs with the worst {self.metric}. Leave it out")
        return -values[self.metric] if maximise else values[self.metric]

    def best_epochs(self, state: TrainState, count: int) -> list[int]:
        """The best of the finished epochs, the very best first.

        A phase such as MMI trades frames for words. Unless the metric is the WER, only its epochs count once it has
        begun, and the latest of them are taken for the best.
        """
        phase = phase_of(max(state.epochs_done, 1), self.phases)
        if phase.spoils_frame_metrics and self.metric != "wer":
            return list(range(state.epochs_done, phase.first_epoch - 1, -1))[:count]
        return state.best_epochs(count)

    def _warn(self, message: str) -> None:
        if not self._has_warned:
            log.warning("%s", message)
        self._has_warned = True
