"""The training loop."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial

from asrpipe.config.train import TrainConfig
from asrpipe.errors import RunError, Stopped
from asrpipe.memory import release_freed_memory
from asrpipe.progress import Progress, log
from asrpipe.training.checkpoint_folder import CheckpointFolder
from asrpipe.training.dashboard import Dashboard, summary
from asrpipe.training.phases import Phase, phase_of
from asrpipe.training.ranking import EpochRanking
from asrpipe.training.state import Stopwatch, TrainState
from asrpipe.training.step import TrainStep
from asrpipe.training.triggers import Triggers
from asrpipe.training.updates import UpdateLoader
from asrpipe.training.validation import Validator


@dataclass
class Trainer:
    """One rank's loop over epochs and updates. It has no branch on the device, the heads or the phase."""

    config: TrainConfig
    state: TrainState
    updates: UpdateLoader
    phases: Sequence[Phase]
    step: TrainStep
    validate: Validator
    ranking: EpochRanking
    checkpoints: CheckpointFolder
    dashboard: Dashboard
    triggers: Triggers

    def __post_init__(self) -> None:
        self.model = self.step.model
        self.device = self.step.device
        self.metrics = self.step.metrics
        self.probe = self.step.probe
        self.stopwatch = Stopwatch(self.state)

    def run(self) -> None:
        state, patience = self.state, self.config.patience
        while state.epochs_done < self.config.num_epochs:
            if patience and state.epochs_without_gain >= patience:
                log.info("  stopping early: no better %s in %d epoch(s)", self.ranking.metric, patience)
                break
            if self.triggers.stop_requested():
                raise self._stopped()
            train_values = self.train_epoch()
            with self.metrics.paused():
                self._finish_epoch(train_values)
        if self.device.ranks.is_first:
            self.checkpoints.save_final(self.model, state, self.ranking)
        if self.triggers.stop_requested():
            raise self._stopped()

    def train_epoch(self) -> dict[str, float]:
        """Go on from the state's position to the end of the epoch. Returns the epoch's metrics."""
        state, device = self.state, self.device
        plan = self.updates.plan(state.epoch)
        updates = self.updates.load(plan, state.epoch, state.position)
        remake = partial(self.updates.maker.make, epoch=state.epoch)
        if state.step == 0:
            self._warn_if_all_warm_up(len(plan) * self.config.num_epochs)
        self.step.criterion = phase_of(state.epoch, self.phases).criterion()
        self.model.train()
        self.stopwatch.lap(training=False)
        title = f"epoch {state.epoch}/{self.config.num_epochs}"
        with Progress(title, len(plan), "step", state.position, shown=device.ranks.is_first) as progress:
            while state.position < len(plan):
                with self.probe.phase("data"):
                    update = next(updates)
                    device.seed(self.updates.seed, state.step, device.ranks.rank)
                self._set_rates(len(plan))
                self.step(update, remake)
                state.advance()
                progress.advance()
                with self.probe.phase("logging"):
                    due = self.triggers.after_step(state.step)
                    if due.log or state.position == len(plan):
                        self._log(progress)
                    if due.save or due.stop:
                        self._save()
                if due.stop:
                    raise self._stopped()
        return self._flush("epoch")

    def _warn_if_all_warm_up(self, updates: int) -> None:
        warmup = max(optimizer.schedule.warmup for optimizer in self.config.optimizers.values())
        if updates < warmup:
            log.warning(
                "the run has about %d updates, and ends within its warm-up of %d, so it will learn little. "
                "Raise train.epochs, or lower train.batch_frames.",
                updates,
                warmup,
            )

    def _set_rates(self, epoch_length: int) -> None:
        state = self.state
        progress = (state.epochs_done + state.position / epoch_length) / self.config.num_epochs
        self.step.optimizers.set_rates(state.step + 1, progress, state.scores)

    def _log(self, progress: Progress) -> None:
        values = self._flush("interval")
        self.dashboard.write("train", values, self.state)
        if self.state.position != progress.total:  # the epoch's own line follows
            progress.report(summary(values))
        self.triggers.log_timer.restart()
        if values.get("skipped_in_a_row", 0) >= self.config.max_skipped:
            raise RunError(
                f"{values['skipped_in_a_row']:.0f} updates in a row had a non-finite loss or gradient, up to step "
                f"{self.state.step}. Find the cause with train.detect_anomaly=true, or start anew with a lower lr."
            )

    def _flush(self, window: str) -> dict[str, float]:
        self.metrics.add(self.step.train_errors.score())
        values = self.metrics.flush(window)
        self.stopwatch.lap(training=True)
        rates = self.step.optimizers.rates
        if len(rates) > 1:
            values |= {f"lr_{name}": rate for name, rate in rates.items()}
        if rates:
            values["lr"] = next(iter(rates.values()))  # of the first optimizer in the config
        state = self.state
        return values | {"num_updates": state.step, "wall": state.wall, "train_wall": state.train_wall}

    def _finish_epoch(self, train_values: dict[str, float]) -> None:
        state = self.state
        result = self.validate()
        score = self.ranking.score(result.values, result.higher_is_better)
        self.dashboard.write("train_epoch", train_values, state)
        self.dashboard.show_validation(result, state)
        log.info(
            "  epoch %d/%d: %s | valid %s",
            state.epoch,
            self.config.num_epochs,
            summary(train_values),
            summary(result.values),
        )
        if report := self.probe.report():
            log.info("%s", report)
        state.finish_epoch(score)
        if self.device.ranks.is_first:
            self.checkpoints.save_epoch(self.model, state, self.ranking)
        self.stopwatch.lap(training=False)
        self._save()

    def _save(self) -> None:
        state = self.state
        self.metrics.add(self.step.train_errors.score())
        metrics = self.metrics.state_dict()  # all ranks take part in this
        self.stopwatch.lap(training=state.position > 0)
        if self.device.ranks.is_first:
            training = {"state": asdict(state), "optimizers": self.step.optimizers.state_dict(), "metrics": metrics}
            self.checkpoints.save_last(self.model, state, training)
            self.checkpoints.prune(state, self.ranking)
        release_freed_memory()
        self.triggers.save_timer.restart()

    def _stopped(self) -> Stopped:
        self.device.ranks.any(True)  # no rank leaves before the first has saved
        return Stopped(
            f"stopped by a signal at step {self.state.step}. To go on from there, run again (without --force)."
        )
