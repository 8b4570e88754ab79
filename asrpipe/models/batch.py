from typing import NamedTuple

import torch
from torch import Tensor


class Batch(NamedTuple):
    """Padded with zeros. A row of length 0 only fills a shape, and must add nothing to a loss."""

    features: Tensor  # [rows, frames, dim]
    lengths: Tensor  # [rows]
    labels: Tensor  # [rows, labels]
    label_lengths: Tensor  # [rows]


def frame_mask(lengths: Tensor, frames: int) -> Tensor:
    """[rows, frames]: true within each row's length."""
    return torch.arange(frames, device=lengths.device) < lengths[:, None]
