from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from asrpipe.data.labels import NO_LABEL
from asrpipe.data.sampler import Window


class Batch(NamedTuple):
    """What a loss sees. A row of length 0 only fills a shape, and must add nothing to it.

    Features and strings of labels are padded with 0. Among frame labels, -1 marks a frame that does not count.
    """

    features: Tensor  # [rows, frames, dim]
    lengths: Tensor  # [rows]
    labels: Tensor  # [rows, labels], of this head's kind
    label_lengths: Tensor  # [rows]


class ModelBatch(NamedTuple):
    """What the model sees: the labels of every kind, and for chunks the part of each row that has labels."""

    features: Tensor
    lengths: Tensor
    labels: dict[str, tuple[Tensor, Tensor]]
    window: Window | None = None

    def map(self, change: Callable[[Tensor], Tensor]) -> "ModelBatch":
        labels = {kind: (change(values), change(counts)) for kind, (values, counts) in self.labels.items()}
        return ModelBatch(change(self.features), change(self.lengths), labels, self.window)

    def for_loss(self, kind: str) -> Batch:
        return Batch(self.features, self.lengths, *self.labels[kind])


def frame_mask(lengths: Tensor, frames: int) -> Tensor:
    """[rows, frames]: true within each row's length."""
    return torch.arange(frames, device=lengths.device) < lengths[:, None]


def padded_labels(labels: Tensor, frames: int) -> Tensor:
    """A frame-level head rounds its output up to whole frames of the encoder."""
    return F.pad(labels, (0, frames - labels.shape[1]), value=NO_LABEL)
