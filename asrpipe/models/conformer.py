"""The Conformer (Gulati et al., 2020), with rotary positions, and layer norm where padding would upset batch norm."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrpipe.models.batch import frame_mask
from asrpipe.models.conv import TimeFrequencyFront, over_time, time_convolution
from asrpipe.models.encoder import Encoder

LONGEST_WAVELENGTH = 10_000


class ConformerEncoder(Encoder):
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
    ) -> None:
        super().__init__()
        self.output_dim, self.subsampling, self.head_dim = dim, subsampling, dim // attention_heads
        self.front = TimeFrequencyFront(input_dim, channels, subsampling, dim, front_blocks)
        self.blocks = nn.ModuleList(_Block(dim, attention_heads, kernel, expansion, dropout) for _ in range(layers))

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        return self.layer_outputs(features, lengths)[-1]

    def layer_outputs(self, features: Tensor, lengths: Tensor) -> list[Tensor]:
        frames, device = -(-features.shape[1] // self.subsampling), features.device
        mask = frame_mask(self.output_lengths(lengths).clamp(min=1), frames)  # an empty row must attend to something
        rates = LONGEST_WAVELENGTH ** (-torch.arange(0, self.head_dim, 2, device=device) / self.head_dim)
        angles = torch.arange(frames, device=device)[:, None] * rates
        outputs, turn = [self.front(features, mask[:, :, None].to(features.dtype))], (angles.cos(), angles.sin())
        for block in self.blocks:
            outputs.append(block(outputs[-1], mask, turn))
        return outputs[1:]


class _Block(nn.Module):
    def __init__(self, dim: int, heads: int, kernel: int, expansion: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.before, self.after = (
            nn.Sequential(
                nn.LayerNorm(dim), nn.Linear(dim, expansion * dim), nn.SiLU(), nn.Linear(expansion * dim, dim)
            )
            for _ in range(2)
        )
        self.to_attention = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, 3 * dim))
        self.from_attention = nn.Linear(dim, dim)
        self.to_convolution = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, 2 * dim), nn.GLU())
        self.convolution = time_convolution(dim, kernel)
        self.from_convolution = nn.Sequential(nn.LayerNorm(dim), nn.SiLU(), nn.Linear(dim, dim))
        self.dropout, self.norm = nn.Dropout(dropout), nn.LayerNorm(dim)

    def forward(self, hidden: Tensor, mask: Tensor, turn: tuple[Tensor, Tensor]) -> Tensor:
        hidden = hidden + self.dropout(self.before(hidden)) / 2
        hidden = hidden + self.dropout(self._attend(hidden, mask, turn))
        mixed = over_time(self.convolution, self.to_convolution(hidden) * mask[:, :, None])
        hidden = hidden + self.dropout(self.from_convolution(mixed))
        return self.norm(hidden + self.dropout(self.after(hidden)) / 2)

    def _attend(self, hidden: Tensor, mask: Tensor, turn: tuple[Tensor, Tensor]) -> Tensor:
        # Each is [rows, heads, frames, head_dim].
        queries, keys, values = self.to_attention(hidden).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(
            _rotated(queries, *turn), _rotated(keys, *turn), values, mask[:, None, None]
        )
        return self.from_attention(attended.transpose(1, 2).flatten(2))


def _rotated(vectors: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    x, y = vectors.chunk(2, dim=3)
    return torch.cat([x * cos - y * sin, x * sin + y * cos], dim=3).to(vectors.dtype)
