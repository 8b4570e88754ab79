"""One update: forward and backward over its micro-batches, and the optimizers. Nothing here reads the device."""

from collections.abc import Callable

from asrpipe.config.train import TrainConfig
from asrpipe.data.batching import HostBatch
from asrpipe.data.sampler import BatchPlan
from asrpipe.devices.base import Device, MicroBatches
from asrpipe.errors import RunError
from asrpipe.metrics.accumulator import Accumulator
from asrpipe.metrics.stats import Stat, Total
from asrpipe.models.model import Model
from asrpipe.training.diagnose import StepProfiler
from asrpipe.training.optimizers import Optimizers
from asrpipe.training.phases import Criterion
from asrpipe.training.train_errors import TrainErrors
from asrpipe.training.updates import Update


class TrainStep:
    """The training step: a callable that makes one update of the model, and adds its statistics to `metrics`."""

    def __init__(
        self, model: Model, config: TrainConfig, device: Device, metrics: Accumulator, probe: StepProfiler
    ) -> None:
        self.model = model
        self.config = config
        self.device = device
        self.metrics = metrics
        self.probe = probe
        self.optimizers = Optimizers(model, config, device)
        self._parallel_model = device.parallel(model)
        self.train_errors = TrainErrors(model.main_head)
        self.criterion: Criterion = model.criterion

    def __call__(self, update: Update, remake: Callable[[BatchPlan], HostBatch]) -> None:
        """Make the update. If memory runs out, make it again from smaller micro-batches, which `remake` loads."""
        plans = update.micro_batch_plans
        micro_batches = update.micro_batches
        ran_out_of_memory = False
        while (loss_stats := self._try_accumulate_gradients(micro_batches, update.targets)) is None:
            ran_out_of_memory = True
            self.model.zero_grad()
            plans = self._halve(plans)
            host_batches = [remake(plan) for plan in plans]
            micro_batches = next(self.device.feed([host_batches]))
        with self.probe.phase("optimizer"):
            applied, optimizer_stats = self.optimizers.step()
            for stats in loss_stats:
                self.metrics.add(stats, when=applied)
            if self.device.ranks.is_first:  # these are the same on all ranks
                self.metrics.add(optimizer_stats)
            self.metrics.add(update.size_stats | {"oom": Total(int(ran_out_of_memory))})
            self.device.launch()

    def _try_accumulate_gradients(self, micro_batches: MicroBatches, targets: int) -> list[dict[str, Stat]] | None:
        """Do as `_accumulate_gradients` does, but return None if memory runs out."""
        waiting_before = len(self.train_errors.waiting)
        try:
            return self._accumulate_gradients(micro_batches, targets)
        except RuntimeError as error:
            if not self.device.is_out_of_memory(error):
                raise
        del self.train_errors.waiting[waiting_before:]
        return None  # past the except clause, whose traceback held on to the failed attempt's tensors

    def _accumulate_gradients(self, micro_batches: MicroBatches, targets: int) -> list[dict[str, Stat]]:
        """Run forward and backward over each micro-batch, and return each one's statistics."""
        device = self.device
        # DDP averages over ranks, but we want the sum over ranks, divided by the targets of the whole update.
        loss_weight = device.ranks.size / max(targets, 1)
        loss_stats = []
        for number, (host_batch, batch) in enumerate(micro_batches, start=1):
            is_last = number == len(micro_batches)
            with device.gradient_sync(self._parallel_model, wanted=is_last):
                with self.probe.phase("forward"):
                    with device.autocast():
                        logits = self._parallel_model(batch)
                    loss, stats = self.criterion(logits, batch)
                    if self.config.error_rate:
                        self.train_errors.keep(host_batch, logits[self.model.main_head.name])
                with self.probe.phase("backward"):
                    self.optimizers.backward(loss, loss_weight)
                    device.launch()
            loss_stats.append(stats)
        return loss_stats

    def _halve(self, plans: list[BatchPlan]) -> list[BatchPlan]:
        """Split each micro-batch in two after memory ran out, or raise a RunError if that cannot help."""
        if self.device.ranks.size > 1:  # the other ranks are already waiting for our gradients
            raise RunError(
                f"rank {self.device.ranks.rank} ran out of memory. Run again with a higher train.micro_batches: "
                "training goes on from the last checkpoint, with the same updates."
            )
        if all(len(plan.utterances) <= 1 for plan in plans):
            raise RunError(
                "a single utterance does not fit in memory. Free some and run again to resume; or split the "
                "longest utterances, and start anew."
            )
        halves = [half for plan in plans for half in plan.split(2)]
        return [half for half in halves if len(half.utterances)]
