"""An encoder with named heads, each with its own loss."""

import torch
from torch import Tensor, nn

from asrpipe.config.model import HeadConfig, ModelConfig
from asrpipe.errors import InputError
from asrpipe.metrics.stats import Mean, Stat
from asrpipe.models.batch import Batch
from asrpipe.models.conv import ConvEncoder
from asrpipe.models.encoder import Encoder
from asrpipe.models.losses import CtcLoss, Loss
from asrpipe.models.plugins import find_class, instantiate

ENCODERS: dict[str, type[Encoder]] = {"conv": ConvEncoder}
LOSSES: dict[str, type[Loss]] = {"ctc": CtcLoss}


def check_plugins(config: ModelConfig) -> None:
    find_class(config.encoder, Encoder, ENCODERS, "model.encoder")
    for name, head in config.heads.items():
        find_class(head.loss, Loss, LOSSES, f"model.heads.{name}.loss")


class Head(nn.Module):
    def __init__(self, name: str, config: HeadConfig, input_dim: int, classes: int) -> None:
        super().__init__()
        self.share = config.weight
        self.output = nn.Linear(input_dim, classes)
        self.loss = instantiate(config.loss, Loss, LOSSES, f"model.heads.{name}.loss")


class Model(nn.Module):
    def __init__(self, config: ModelConfig, input_dim: int, classes: int) -> None:
        super().__init__()
        self.encoder = instantiate(config.encoder, Encoder, ENCODERS, "model.encoder", input_dim)
        if not hasattr(self.encoder, "output_dim"):
            raise InputError(f"model.encoder.type: {config.encoder.type} must set self.output_dim in its constructor.")
        self._heads = {name: Head(name, head, self.encoder.output_dim, classes) for name, head in config.heads.items()}
        self.heads = nn.ModuleDict(self._heads)
        self.main_head = next(iter(config.heads))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Each head's logits, [rows, output frames, classes]."""
        hidden = self.encoder(batch.features, batch.lengths)
        return {name: head.output(hidden) for name, head in self._heads.items()}

    def criterion(self, logits: dict[str, Tensor], batch: Batch) -> tuple[Tensor, dict[str, Stat]]:
        """The weighted loss, summed over the batch, and what to report. Later heads' keys begin with their names."""
        lengths, targets = self.encoder.output_lengths(batch.lengths), batch.label_lengths.sum()
        parts = []
        stats: dict[str, Stat] = {}
        for name, head in self._heads.items():
            loss, reported = head.loss(logits[name].float(), lengths, batch)
            parts.append(head.share * loss)
            prefix = "" if name == self.main_head else f"{name}_"
            stats |= {f"{name}_loss": Mean(loss, targets)} | {prefix + key: stat for key, stat in reported.items()}
        total = torch.stack(parts).sum()
        return total, {"loss": Mean(total, targets), **stats}
