from abc import ABC, abstractmethod
from typing import TypeVar

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from asrpipe.data.sampler import Window
from asrpipe.models.batch import frame_mask

Lengths = TypeVar("Lengths", Tensor, np.ndarray)


class Encoder(nn.Module, ABC):
    """Built as `cls(input_dim, **keys of model.encoder)`. The constructor must set `output_dim`."""

    output_dim: int
    subsampling: int = 1
    context: tuple[int, int] | None = None
    """How far an output frame sees before and after its own `subsampling` input frames. None is without limit."""

    @abstractmethod
    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        """[rows, frames, input_dim] to [rows, output frames, output_dim]. Padding must not reach a real frame."""

    def layer_outputs(self, features: Tensor, lengths: Tensor) -> list[Tensor]:
        """For heads that read a `layer`: the output of each, all alike in shape. The last is `forward`'s."""
        return [self(features, lengths)]

    def output_lengths(self, lengths: Lengths) -> Lengths:
        return (lengths + (self.subsampling - 1)) // self.subsampling

    def forward_window(self, features: Tensor, lengths: Tensor, window: Window) -> Tensor:
        """For chunks: the output for the frames between the contexts. Override it if the rest can be saved."""
        return self(features, lengths)[:, window.left // self.subsampling :][:, : window.frames // self.subsampling]


def without_padding(frames: Tensor, lengths: Tensor) -> Tensor:
    return frames * frame_mask(lengths, frames.shape[1])[:, :, None]


def stack_frames(features: Tensor, lengths: Tensor, count: int) -> Tensor:
    """Subsampling by joining each `count` frames into one."""
    padded = F.pad(without_padding(features, lengths), (0, 0, 0, -features.shape[1] % count))
    return padded.reshape(len(features), -1, count * features.shape[2])
