"""The base class of all encoders, and operations on padded frames that several of them share."""

from abc import ABC, abstractmethod
from typing import TypeVar

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from asrpipe.data.sampler import ChunkWindow
from asrpipe.models.batch import frame_mask

Lengths = TypeVar("Lengths", Tensor, np.ndarray)


class Encoder(nn.Module, ABC):
    """A network that turns features into the hidden frames that the heads read.

    It is built as `cls(input_dim, **keys of model.encoder)`. The constructor must set `output_dim`.
    """

    output_dim: int
    subsampling: int = 1
    context: tuple[int, int] | None = None
    """How far an output frame sees before and after its own `subsampling` input frames. None means no limit."""

    @abstractmethod
    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        """Map [rows, frames, input_dim] to [rows, output frames, output_dim]. Padding must not reach a real frame."""

    def layer_outputs(self, features: Tensor, lengths: Tensor) -> list[Tensor]:
        """Each layer's output, for heads that read a `layer`. All have one shape, and the last is `forward`'s."""
        return [self(features, lengths)]

    def output_lengths(self, lengths: Lengths) -> Lengths:
        """The number of output frames for each number of input frames."""
        return (lengths + (self.subsampling - 1)) // self.subsampling

    def forward_window(self, features: Tensor, lengths: Tensor, window: ChunkWindow) -> Tensor:
        """The output for a chunk's frames between its contexts. Override it if the others need not be computed."""
        return within_window(self(features, lengths), window, self.subsampling)


def within_window(hidden: Tensor, window: ChunkWindow, subsampling: int) -> Tensor:
    """The output frames of [rows, output frames, dim] that lie between a chunk's contexts."""
    without_left_context = hidden[:, window.left // subsampling :]
    return without_left_context[:, : window.frames // subsampling]


def zero_padding(frames: Tensor, lengths: Tensor) -> Tensor:
    """[rows, frames, dim], with zeros beyond each row's length."""
    return frames * frame_mask(lengths, frames.shape[1])[:, :, None]


def stack_frames(features: Tensor, lengths: Tensor, count: int) -> Tensor:
    """Subsample [rows, frames, dim] to [rows, ceil(frames / count), count * dim] by joining neighbouring frames."""
    missing_frames = -features.shape[1] % count
    padded = F.pad(zero_padding(features, lengths), (0, 0, 0, missing_frames))
    return padded.reshape(features.shape[0], -1, count * features.shape[2])
