"""A stack of residual, gated, dilated convolutions, as in WaveNet (van den Oord et al., 2016) but not causal."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrpipe.models.encoder import Encoder, stack_frames, without_padding


class GatedEncoder(Encoder):
    def __init__(
        self, input_dim: int, dim: int, kernel: int, dilations: Sequence[int], subsampling: int, dropout: float
    ) -> None:
        super().__init__()
        reach = subsampling * sum(dilations) * (kernel // 2)
        self.output_dim, self.subsampling, self.context = dim, subsampling, (reach, reach)
        self.project = nn.Linear(subsampling * input_dim, dim)
        self.blocks = nn.ModuleList(_Block(dim, kernel, dilation, dropout) for dilation in dilations)
        self.norm = nn.LayerNorm(dim)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        hidden = self.project(stack_frames(features, lengths, self.subsampling))
        for block in self.blocks:
            hidden = hidden + block(hidden, self.output_lengths(lengths))
        return self.norm(hidden)


class _Block(nn.Module):
    def __init__(self, dim: int, kernel: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.offsets = range(0, kernel * dilation, dilation)
        self.norm = nn.LayerNorm(dim)
        self.convolve = nn.Linear(kernel * dim, 2 * dim)
        self.output = nn.Sequential(nn.Dropout(dropout), nn.Linear(dim, dim))

    def forward(self, hidden: Tensor, lengths: Tensor) -> Tensor:
        reach = self.offsets[-1] // 2
        padded = F.pad(without_padding(self.norm(hidden), lengths), (0, 0, reach, reach))
        taps = torch.cat([padded[:, offset : offset + hidden.shape[1]] for offset in self.offsets], dim=2)
        signal, gate = self.convolve(taps).chunk(2, dim=2)
        return self.output(signal.tanh() * gate.sigmoid())
