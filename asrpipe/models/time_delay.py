"""Encoders whose layers see a few frames of the layer below. They compute only the frames that are asked for."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrpipe.data.sampler import ChunkWindow, ceil_div
from asrpipe.models.encoder import Encoder, zero_padding

TDNN_INPUT_CONTEXT = 2  # the input frames that a TDNN's first layer sees to either side


class _SplicedLayer(nn.Module):
    """A feed-forward layer on `taps` spliced frames, which lie `dilation` apart."""

    def __init__(self, input_dim: int, dim: int, dropout: float, taps: int, dilation: int = 1, stride: int = 1) -> None:
        super().__init__()
        self.offsets = range(0, taps * dilation, dilation)
        self.stride = stride
        self.body = nn.Sequential(nn.Linear(taps * input_dim, dim), nn.ReLU(), nn.LayerNorm(dim), nn.Dropout(dropout))

    def forward(self, hidden: Tensor) -> Tensor:
        """Map [rows, frames, input_dim] to [rows, output frames, dim]. Nothing is padded, so the output is shorter."""
        frames = hidden.shape[1] - self.offsets[-1]
        spliced = torch.cat([hidden[:, offset : offset + frames : self.stride] for offset in self.offsets], dim=2)
        return self.body(spliced)


class _TimeDelayEncoder(Encoder):
    """An encoder of spliced layers. Its input is padded once, to exactly the context that they use up."""

    context: tuple[int, int]
    layers: nn.Sequential

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        frames = ceil_div(features.shape[1], self.subsampling) * self.subsampling
        return self.forward_window(features, lengths, ChunkWindow(left=0, frames=frames, right=0))

    def forward_window(self, features: Tensor, lengths: Tensor, window: ChunkWindow) -> Tensor:
        left_context, right_context = self.context
        # Where the features have more context than is needed, the padding is negative and cuts it off.
        left_padding = left_context - window.left
        right_padding = window.left + window.frames + right_context - features.shape[1]
        return self.layers(F.pad(zero_padding(features, lengths), (0, 0, left_padding, right_padding)))


class MlpEncoder(_TimeDelayEncoder):
    """An encoder of feed-forward layers, of which only the first sees other frames."""

    def __init__(
        self, input_dim: int, dim: int, layers: int, context: tuple[int, int], subsampling: int, dropout: float
    ) -> None:
        super().__init__()
        self.output_dim = dim
        self.subsampling = subsampling
        self.context = context
        first = _SplicedLayer(input_dim, dim, dropout, taps=sum(context) + subsampling, stride=subsampling)
        others = [_SplicedLayer(dim, dim, dropout, taps=1) for _ in range(layers - 1)]
        self.layers = nn.Sequential(first, *others)


class TdnnEncoder(_TimeDelayEncoder):
    """A time-delay neural network, in which each layer after the first sees three frames of the one below."""

    def __init__(self, input_dim: int, dim: int, dilations: Sequence[int], subsampling: int, dropout: float) -> None:
        super().__init__()
        self.output_dim = dim
        self.subsampling = subsampling
        one_sided_context = TDNN_INPUT_CONTEXT + subsampling * sum(dilations)
        self.context = (one_sided_context, one_sided_context)
        first = _SplicedLayer(input_dim, dim, dropout, taps=2 * TDNN_INPUT_CONTEXT + subsampling, stride=subsampling)
        others = [_SplicedLayer(dim, dim, dropout, taps=3, dilation=dilation) for dilation in dilations]
        self.layers = nn.Sequential(first, *others)
