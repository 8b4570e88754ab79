"""The network: an encoder with named heads."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrpipe.config.model import ModelConfig
from asrpipe.data.sampler import ceil_div
from asrpipe.metrics.stats import Mean, Stat
from asrpipe.models.batch import ModelBatch
from asrpipe.models.heads.base import Head
from asrpipe.models.heads.frame import FrameHead
from asrpipe.models.parts import PartFactory
from asrpipe.plugins.loader import ClassLoader


class Model(nn.Module):
    """An encoder with named heads, each with its own labels and loss. `num_classes` goes by kind of labels."""

    def __init__(
        self,
        config: ModelConfig,
        input_dim: int,
        num_classes: Mapping[str, int],
        label_subsampling: int = 1,
        loader: ClassLoader | None = None,
    ) -> None:
        super().__init__()
        factory = PartFactory(loader or ClassLoader())
        self.config = config
        self.encoder = factory.encoder(config.encoder, input_dim)
        self.named_heads = {
            name: factory.head(name, head, self.encoder, num_classes[head.label_kind], label_subsampling)
            for name, head in config.heads.items()
        }
        self.heads = nn.ModuleDict(self.named_heads)  # registers their weights
        self._loss_scales = dict.fromkeys(config.heads, 1.0)
        self._label_subsampling = label_subsampling
        self._frame_heads = [name for name, head in self.named_heads.items() if isinstance(head, FrameHead)]
        self.shifts = range(0)  # the delays of the input, in frames, at which the network runs again
        if config.average_shifts and self._frame_heads:
            self.shifts = range(label_subsampling, self.encoder.subsampling, label_subsampling)

    @property
    def context(self) -> tuple[int, int] | None:
        """How far the scores of an encoder frame see before and after its own input frames. None means no limit."""
        if self.encoder.context is None:
            return None
        left, right = self.encoder.context
        longest_shift = max(self.shifts, default=0)
        return left + longest_shift, right + longest_shift

    @property
    def main_head(self) -> Head:
        """The first head, which is decoded."""
        return self.named_heads[self.config.main_head_name]

    def balance(self, label_totals: Mapping[str, int]) -> None:
        """Make the heads' weights apply to their losses per label, given each one's labels in the training set."""
        main_total = label_totals[self.main_head.name]
        self._loss_scales = {name: main_total / max(total, 1) for name, total in label_totals.items()}

    def forward(self, batch: ModelBatch) -> dict[str, Tensor]:
        """Each head's logits, [rows, output frames, classes]."""
        logits = self._single_pass(batch)
        if self.training or batch.window or not self.shifts:
            return logits
        return logits | self._mean_over_shifts(batch, logits)

    def _mean_over_shifts(self, batch: ModelBatch, unshifted: dict[str, Tensor]) -> dict[str, Tensor]:
        """The frame-level heads' mean logits. Each delay groups the frames anew, so the passes err differently."""
        heads = self._frame_heads
        frames = ceil_div(batch.features.shape[1], self._label_subsampling)
        totals = {name: unshifted[name][:, :frames].float() for name in heads}
        for shift in self.shifts:
            delayed = ModelBatch(F.pad(batch.features, (0, 0, shift, 0)), batch.lengths + shift, labels={})
            logits = self._single_pass(delayed)
            first = shift // self._label_subsampling
            for name in heads:
                totals[name] = totals[name] + logits[name][:, first : first + frames]
        return {name: total / (1 + len(self.shifts)) for name, total in totals.items()}

    def _single_pass(self, batch: ModelBatch) -> dict[str, Tensor]:
        if batch.window:
            layers = [self.encoder.forward_window(batch.features, batch.lengths, batch.window)]
        else:
            layers = self.encoder.layer_outputs(batch.features, batch.lengths)
        logits = {name: head(head.select_input(layers)) for name, head in self.named_heads.items()}
        main_logits = logits[self.main_head.name]
        return {name: head.with_main_logits(logits[name], main_logits) for name, head in self.named_heads.items()}

    def criterion(self, logits: dict[str, Tensor], batch: ModelBatch) -> tuple[Tensor, dict[str, Stat]]:
        """The heads' weighted losses, summed over the batch, and the metrics to report."""
        frames = batch.lengths.clamp(max=batch.window.frames) if batch.window else batch.lengths
        weighted_losses = []
        label_counts = []
        stats: dict[str, Stat] = {}
        for name, head in self.named_heads.items():
            head_batch = batch.for_head(name)
            label_counts.append(head_batch.label_lengths.sum())
            loss, reported = head.compute_loss(logits[name], head.output_lengths(frames), head_batch)
            weighted_losses.append(head.config.weight * self._loss_scales[name] * loss)
            stats[f"{name}_loss"] = Mean(loss, label_counts[-1], higher_is_better=False)
            stats |= {self.config.metric_name(name, metric): stat for metric, stat in reported.items()}
        total = torch.stack(weighted_losses).sum()
        return total, {"loss": Mean(total, label_counts[0], higher_is_better=False), **stats}
