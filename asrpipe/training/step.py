"""One update: forward and backward over its micro-batches, and the optimizers. Nothing here reads the device."""

from collections.abc import Callable

from asrpipe.config.train import TrainConfig
from asrpipe.data.batching import HostBatch
from asrpipe.data.sampler import BatchPlan
from asrpipe.devices.base import Device, Loaded
from asrpipe.errors import RunError
from asrpipe.metrics.accumulator import Accumulator
from asrpipe.metrics.stats import Stat, Total
from asrpipe.models.model import Model
from asrpipe.training.diagnose import Probe
from asrpipe.training.optimizers import Optimizers
from asrpipe.training.phases import Criterion
from asrpipe.training.train_errors import TrainErrors
from asrpipe.training.updates import Update


class Stepper:
    def __init__(self, model: Model, config: TrainConfig, device: Device, metrics: Accumulator, probe: Probe) -> None:
        self.model, self.config, self.device, self.metrics, self.probe = model, config, device, metrics, probe
        self.optimizers = Optimizers(model, config, device)
        self._parallel = device.parallel(model)
        self.train_errors = TrainErrors(model.main_head)
        self.criterion: Criterion = model.criterion

    def __call__(self, update: Update, remake: Callable[[BatchPlan], HostBatch]) -> None:
        """If memory runs out, the same update is made again from smaller parts, which `remake` loads."""
        groups, micro_batches, out_of_memory = update.groups, update.micro_batches, 0
        while (sums := self._try_gradients(micro_batches, update.targets)) is None:
            out_of_memory = 1
            self.model.zero_grad()
            groups = self._halved(groups)
            micro_batches = next(self.device.feed([list(map(remake, groups))]))
        with self.probe.phase("optimizer"):
            made, stats = self.optimizers.step()
            for micro_batch_sums in sums:
                self.metrics.add(micro_batch_sums, when=made)
            if self.device.ranks.is_first:  # these are the same on all ranks
                self.metrics.add(stats)
            self.metrics.add(update.sizes | {"oom": Total(out_of_memory)})
            self.device.launch()

    def _try_gradients(self, micro_batches: Loaded, targets: int) -> list[dict[str, Stat]] | None:
        waiting = len(self.train_errors.waiting)
        try:
            return self._gradients(micro_batches, targets)
        except RuntimeError as error:
            if not self.device.is_out_of_memory(error):
                raise
        del self.train_errors.waiting[waiting:]
        return None  # past the except clause, whose traceback held on to the failed attempt's tensors

    def _gradients(self, micro_batches: Loaded, targets: int) -> list[dict[str, Stat]]:
        device, sums = self.device, []
        for host, batch in micro_batches:
            with device.gradient_sync(self._parallel, batch is micro_batches[-1][1]):
                with self.probe.phase("forward"):
                    with device.autocast():
                        logits = self._parallel(batch)
                    loss, stats = self.criterion(logits, batch)
                    if self.config.error_rate:
                        self.train_errors.keep(host, logits[self.model.main_head.name])
                with self.probe.phase("backward"):
                    # DDP averages over ranks, and we want the sum.
                    self.optimizers.backward(loss, device.ranks.size / max(targets, 1))
                    device.launch()
            sums.append(stats)
        return sums

    def _halved(self, groups: list[BatchPlan]) -> list[BatchPlan]:
        if self.device.ranks.size > 1:  # the other ranks are already waiting for our gradients
            raise RunError(
                f"rank {self.device.ranks.rank} ran out of memory. Run again with a higher train.micro_batches: "
                "training goes on from the last checkpoint, with the same updates."
            )
        if all(len(group.utterances) <= 1 for group in groups):
            raise RunError(
                "a single utterance does not fit in memory. Free some and run again to resume; or split the "
                "longest utterances, and start anew."
            )
        return [half for group in groups for half in group.split(2) if len(half.utterances)]
