"""A stack of residual, gated, dilated convolutions, as in WaveNet (van den Oord et al., 2016) but not causal."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrpipe.models.encoder import Encoder, stack_frames, zero_padding


class GatedEncoder(Encoder):
    """An encoder of stacked frames, with a residual, gated convolution for each of the `dilations`."""

    def __init__(
        self, input_dim: int, dim: int, kernel: int, dilations: Sequence[int], subsampling: int, dropout: float
    ) -> None:
        super().__init__()
        self.output_dim = dim
        self.subsampling = subsampling
        one_sided_context = subsampling * sum(dilations) * (kernel // 2)
        self.context = (one_sided_context, one_sided_context)
        self.project = nn.Linear(subsampling * input_dim, dim)
        self.blocks = nn.ModuleList(_GatedBlock(dim, kernel, dilation, dropout) for dilation in dilations)
        self.norm = nn.LayerNorm(dim)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        hidden = self.project(stack_frames(features, lengths, self.subsampling))
        for block in self.blocks:
            hidden = hidden + block(hidden, self.output_lengths(lengths))
        return self.norm(hidden)


class _GatedBlock(nn.Module):
    """A dilated convolution with a tanh-sigmoid gate. The convolution is a linear layer on spliced frames."""

    def __init__(self, dim: int, kernel: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.offsets = range(0, kernel * dilation, dilation)
        self.norm = nn.LayerNorm(dim)
        self.convolve = nn.Linear(kernel * dim, 2 * dim)
        self.output = nn.Sequential(nn.Dropout(dropout), nn.Linear(dim, dim))

    def forward(self, hidden: Tensor, lengths: Tensor) -> Tensor:
        """The residual for [rows, frames, dim], in the same shape."""
        frames = hidden.shape[1]
        margin = self.offsets[-1] // 2
        padded = F.pad(zero_padding(self.norm(hidden), lengths), (0, 0, margin, margin))
        spliced = torch.cat([padded[:, offset : offset + frames] for offset in self.offsets], dim=2)
        signal, gate = self.convolve(spliced).chunk(2, dim=2)
        return self.output(signal.tanh() * gate.sigmoid())
