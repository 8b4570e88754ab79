"""The network: an encoder with named heads."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from asrpipe.config.model import ModelConfig
from asrpipe.metrics.stats import Mean, Stat
from asrpipe.models.batch import ModelBatch
from asrpipe.models.heads.base import Head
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
