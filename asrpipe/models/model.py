"""An encoder with named heads, each with its own labels and loss."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from asrpipe.config.model import HeadConfig, ModelConfig
from asrpipe.errors import InputError
from asrpipe.metrics.stats import Mean, Stat
from asrpipe.models.batch import ModelBatch
from asrpipe.models.conformer import ConformerEncoder
from asrpipe.models.conv import ConvEncoder
from asrpipe.models.encoder import Encoder, Lengths
from asrpipe.models.gated import GatedEncoder
from asrpipe.models.losses import CrossEntropy, CtcLoss, Loss
from asrpipe.models.plugins import find_class, instantiate
from asrpipe.models.pretrained import PretrainedEncoder
from asrpipe.models.recurrent import GruEncoder, LstmEncoder
from asrpipe.models.time_delay import MlpEncoder, TdnnEncoder

ENCODERS: dict[str, type[Encoder]] = {
    "conv": ConvEncoder,
    "mlp": MlpEncoder,
    "tdnn": TdnnEncoder,
    "lstm": LstmEncoder,
    "gru": GruEncoder,
    "gated": GatedEncoder,
    "conformer": ConformerEncoder,
    "pretrained": PretrainedEncoder,
}
WIDEST_SPREAD = 128  # the output layer runs on every label frame, so a narrow input saves much
LOSSES: dict[str, type[Loss]] = {"ctc": CtcLoss, "ce": CrossEntropy}


def check_plugins(config: ModelConfig) -> None:
    find_class(config.encoder, Encoder, ENCODERS, "model.encoder")
    for name, head in config.heads.items():
        find_class(head.loss, Loss, LOSSES, f"model.heads.{name}.loss")


class Head(nn.Module):
    """A frame-level head keeps the rate of its labels: from each encoder frame, it predicts all that fall in it."""

    def __init__(self, name: str, config: HeadConfig, encoder: Encoder, classes: int, label_subsampling: int) -> None:
        super().__init__()
        self.kind, self.is_framewise, self.share = config.label_kind, config.is_framewise, config.weight
        self.subsampling = label_subsampling if config.is_framewise else encoder.subsampling
        self.upsampling, left_over = divmod(encoder.subsampling, self.subsampling)
        if left_over:
            raise InputError(
                f"model.encoder.subsampling: the alignments are a chain model's, with a label for every "
                f"{label_subsampling} frames, but this is {encoder.subsampling}. Set it to {label_subsampling}."
            )
        self.name, self.layer = name, config.layer
        self.norm = nn.LayerNorm(encoder.output_dim) if config.layer else nn.Identity()
        dim, self.spread = encoder.output_dim, None
        if self.upsampling > 1:
            dim = min(dim, WIDEST_SPREAD)
            self.spread = nn.Sequential(nn.Linear(encoder.output_dim, self.upsampling * dim), nn.SiLU())
        self.output = nn.Linear(dim, classes)
        self.loss = instantiate(config.loss, Loss, LOSSES, f"model.heads.{name}.loss")

    def forward(self, layers: list[Tensor]) -> Tensor:
        if (self.layer or 0) > len(layers):
            raise InputError(f"model.heads.{self.name}.layer: this encoder offers {len(layers)} layer(s). Choose one.")
        hidden = self.norm(layers[(self.layer or 0) - 1])
        if self.spread:
            hidden = self.spread(hidden).reshape(len(hidden), -1, self.output.in_features)
        return self.output(hidden)


class Model(nn.Module):
    def __init__(
        self, config: ModelConfig, input_dim: int, classes: Mapping[str, int], label_subsampling: int = 1
    ) -> None:
        """`classes` has a count for each kind of labels."""
        super().__init__()
        self.encoder = instantiate(config.encoder, Encoder, ENCODERS, "model.encoder", input_dim)
        if not hasattr(self.encoder, "output_dim"):
            raise InputError(f"model.encoder.type: {config.encoder.type} must set self.output_dim in its constructor.")
        self.head = {
            name: Head(name, head, self.encoder, classes[head.label_kind], label_subsampling)
            for name, head in config.heads.items()
        }
        self.heads = nn.ModuleDict(self.head)
        self.main_head = next(iter(config.heads))
        self._scales = dict.fromkeys(classes, 1.0)

    def balance(self, totals: Mapping[str, int]) -> None:
        """With the training set's number of labels of each kind, make the heads' weights apply to losses per label."""
        self._scales = {kind: totals[self.head[self.main_head].kind] / max(total, 1) for kind, total in totals.items()}

    def output_lengths(self, head: str, lengths: Lengths) -> Lengths:
        step = self.head[head].subsampling
        return (lengths + (step - 1)) // step if self.head[head].is_framewise else self.encoder.output_lengths(lengths)

    def forward(self, batch: ModelBatch) -> dict[str, Tensor]:
        """Each head's logits, [rows, output frames, classes]."""
        if batch.window:
            layers = [self.encoder.forward_window(batch.features, batch.lengths, batch.window)]
        else:
            layers = self.encoder.layer_outputs(batch.features, batch.lengths)
        return {name: head(layers) for name, head in self.head.items()}

    def criterion(self, logits: dict[str, Tensor], batch: ModelBatch) -> tuple[Tensor, dict[str, Stat]]:
        """The weighted loss, summed over the batch, and what to report. Later heads' keys begin with their names."""
        frames = batch.lengths.clamp(max=batch.window.frames) if batch.window else batch.lengths
        parts, counts = [], []
        stats: dict[str, Stat] = {}
        for name, head in self.head.items():
            seen, lengths = batch.for_loss(head.kind), self.output_lengths(name, frames)
            counts.append(seen.label_lengths.sum())
            loss, reported = head.loss(logits[name].float(), lengths, seen)
            parts.append(head.share * self._scales[head.kind] * loss)
            prefix = "" if name == self.main_head else f"{name}_"
            stats |= {f"{name}_loss": Mean(loss, counts[-1])} | {prefix + key: stat for key, stat in reported.items()}
        total = torch.stack(parts).sum()
        return total, {"loss": Mean(total, counts[0]), **stats}
