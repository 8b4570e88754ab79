"""Batches as tensors."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from asrpipe.data.labels import NO_LABEL
from asrpipe.data.sampler import ChunkWindow


class Batch(NamedTuple):
    """The part of a batch that one head's loss sees. A row of length 0 only fills a shape, and must add nothing.

    Features and strings of labels are padded with 0. Among frame labels, -1 marks a frame that does not count.
    """

    features: Tensor  # [rows, frames, dim]
    lengths: Tensor  # [rows]
    labels: Tensor  # [rows, labels], this head's
    label_lengths: Tensor  # [rows]


class ModelBatch(NamedTuple):
    """A batch with the labels of every head, and for chunks the part of each row that has labels."""

    features: Tensor
    lengths: Tensor
    labels: dict[str, tuple[Tensor, Tensor]]  # by head: the padded labels, and how many each row has
    window: ChunkWindow | None = None

    def map(self, change: Callable[[Tensor], Tensor]) -> "ModelBatch":
        labels = {head: (change(values), change(counts)) for head, (values, counts) in self.labels.items()}
        return ModelBatch(change(self.features), change(self.lengths), labels, self.window)

    def for_head(self, name: str) -> Batch:
        return Batch(self.features, self.lengths, *self.labels[name])


def frame_mask(lengths: Tensor, frames: int) -> Tensor:
    """A boolean [rows, frames] that is true within each row's length."""
    return torch.arange(frames, device=lengths.device) < lengths[:, None]


def padded_labels(labels: Tensor, frames: int) -> Tensor:
    """Pad frame labels to the width of the logits, which a head rounds up to whole frames of the encoder."""
    return F.pad(labels, (0, frames - labels.shape[1]), value=NO_LABEL)
