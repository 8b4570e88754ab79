"""Encoders whose layers see a few frames of the layer below. They compute only the frames that are asked for."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrpipe.data.sampler import Window
from asrpipe.models.encoder import Encoder, without_padding


class _Layer(nn.Module):
    def __init__(self, input_dim: int, dim: int, dropout: float, taps: int, dilation: int = 1, stride: int = 1) -> None:
        super().__init__()
        self.offsets, self.stride = range(0, taps * dilation, dilation), stride
        self.body = nn.Sequential(nn.Linear(taps * input_dim, dim), nn.ReLU(), nn.LayerNorm(dim), nn.Dropout(dropout))

    def forward(self, hidden: Tensor) -> Tensor:
        """Without padding, so the output is shorter."""
        frames = hidden.shape[1] - self.offsets[-1]
        return self.body(torch.cat([hidden[:, offset : offset + frames : self.stride] for offset in self.offsets], 2))


class _TimeDelay(Encoder):
    context: tuple[int, int]
    layers: nn.Sequential

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        frames = features.shape[1]
        return self.forward_window(features, lengths, Window(0, frames + -frames % self.subsampling, 0))

    def forward_window(self, features: Tensor, lengths: Tensor, window: Window) -> Tensor:
        left, right = self.context
        margins = (left - window.left, window.left + window.frames + right - features.shape[1])  # below 0, they cut
        return self.layers(F.pad(without_padding(features, lengths), (0, 0, *margins)))


class MlpEncoder(_TimeDelay):
    def __init__(
        self, input_dim: int, dim: int, layers: int, context: tuple[int, int], subsampling: int, dropout: float
    ) -> None:
        super().__init__()
        self.output_dim, self.subsampling, self.context = dim, subsampling, context
        first = _Layer(input_dim, dim, dropout, sum(context) + subsampling, stride=subsampling)
        self.layers = nn.Sequential(first, *(_Layer(dim, dim, dropout, 1) for _ in range(layers - 1)))


class TdnnEncoder(_TimeDelay):
    def __init__(self, input_dim: int, dim: int, dilations: Sequence[int], subsampling: int, dropout: float) -> None:
        super().__init__()
        reach = 2 + subsampling * sum(dilations)
        self.output_dim, self.subsampling, self.context = dim, subsampling, (reach, reach)
        first = _Layer(input_dim, dim, dropout, 4 + subsampling, stride=subsampling)
        self.layers = nn.Sequential(first, *(_Layer(dim, dim, dropout, 3, dilation) for dilation in dilations))
