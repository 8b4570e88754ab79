"""The Conformer (Gulati et al., 2020), with rotary positions, and layer norm where padding would upset batch norm."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrpipe.data.sampler import ceil_div
from asrpipe.models.batch import frame_mask
from asrpipe.models.conv_layers import TimeFrequencyFront, convolve_over_time, depthwise_time_convolution
from asrpipe.models.encoder import Encoder

ROTARY_BASE = 10_000

Rotation = tuple[Tensor, Tensor]  # the cosines and sines of the rotary angles, each [frames, head_dim / 2]


class ConformerEncoder(Encoder):
    """An encoder of time-frequency convolutions, then Conformer blocks."""

    def __init__(
        self,
        input_dim: int,
        dim: int,
        layers: int,
        attention_heads: int,
        kernel: int,
        expansion: int,
        channels: int,
        front_blocks: int,
        subsampling: int,
        dropout: float,
        front_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.output_dim = dim
        self.subsampling = subsampling
        self.head_dim = dim // attention_heads
        self.front = TimeFrequencyFront(input_dim, channels, subsampling, dim, front_blocks, front_dropout)
        self.blocks = nn.ModuleList(
            _ConformerBlock(dim, attention_heads, kernel, expansion, dropout) for _ in range(layers)
        )

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        return self.layer_outputs(features, lengths)[-1]

    def layer_outputs(self, features: Tensor, lengths: Tensor) -> list[Tensor]:
        frames = ceil_div(features.shape[1], self.subsampling)
        mask = frame_mask(self.output_lengths(lengths).clamp(min=1), frames)  # an empty row must attend to something
        angles = _rotary_angles(frames, self.head_dim, features.device)
        hidden = self.front(features, mask[:, :, None].to(features.dtype))
        rotation = (angles.cos(), angles.sin())
        outputs = []
        for block in self.blocks:
            hidden = block(hidden, mask, rotation)
            outputs.append(hidden)
        return outputs


class _ConformerBlock(nn.Module):
    """Self-attention and a convolution module, between two feed-forward layers that each count half."""

    def __init__(self, dim: int, heads: int, kernel: int, expansion: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.before = _feed_forward(dim, expansion)
        self.after = _feed_forward(dim, expansion)
        self.to_attention = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, 3 * dim))
        self.from_attention = nn.Linear(dim, dim)
        self.to_convolution = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, 2 * dim), nn.GLU())
        self.convolution = depthwise_time_convolution(dim, kernel)
        self.from_convolution = nn.Sequential(nn.LayerNorm(dim), nn.SiLU(), nn.Linear(dim, dim))
        self.dropout = nn.Dropout(dropout)
        self.norm = nn.LayerNorm(dim)

    def forward(self, hidden: Tensor, mask: Tensor, rotation: Rotation) -> Tensor:
        """`hidden` is [rows, frames, dim], and `mask` is a boolean [rows, frames]."""
        hidden = hidden + self.dropout(self.before(hidden)) / 2
        hidden = hidden + self.dropout(self._attend(hidden, mask, rotation))
        hidden = hidden + self.dropout(self._convolve(hidden, mask))
        hidden = hidden + self.dropout(self.after(hidden)) / 2
        return self.norm(hidden)

    def _attend(self, hidden: Tensor, mask: Tensor, rotation: Rotation) -> Tensor:
        projected = self.to_attention(hidden).unflatten(2, (3, self.heads, -1))  # [rows, frames, 3, heads, head_dim]
        queries, keys, values = projected.permute(2, 0, 3, 1, 4)  # each [rows, heads, frames, head_dim]
        queries = _rotated(queries, rotation)
        keys = _rotated(keys, rotation)
        attended = F.scaled_dot_product_attention(queries, keys, values, attn_mask=mask[:, None, None])
        return self.from_attention(attended.transpose(1, 2).flatten(2))

    def _convolve(self, hidden: Tensor, mask: Tensor) -> Tensor:
        gated = self.to_convolution(hidden) * mask[:, :, None]
        return self.from_convolution(convolve_over_time(self.convolution, gated))


def _feed_forward(dim: int, expansion: int) -> nn.Sequential:
    return nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, expansion * dim), nn.SiLU(), nn.Linear(expansion * dim, dim))


def _rotary_angles(frames: int, head_dim: int, device: torch.device) -> Tensor:
    """The angle by which each frame rotates each pair of channels, as [frames, head_dim / 2]."""
    frequencies = ROTARY_BASE ** (-torch.arange(0, head_dim, 2, device=device) / head_dim)
    return torch.arange(frames, device=device)[:, None] * frequencies


def _rotated(vectors: Tensor, rotation: Rotation) -> Tensor:
    """Apply rotary positions to [rows, heads, frames, head_dim]. A pair has one channel in each half."""
    cos, sin = rotation
    x, y = vectors.chunk(2, dim=3)
    return torch.cat([x * cos - y * sin, x * sin + y * cos], dim=3).to(vectors.dtype)
