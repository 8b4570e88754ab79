"""LSTM and GRU encoders. Rows are reversed by a gather, since packing them would make the device wait for the host."""

import torch
from torch import Tensor, nn

from asrpipe.models.encoder import Encoder, stack_frames


class _Recurrent(Encoder):
    cell: type[nn.LSTM | nn.GRU]

    def __init__(
        self, input_dim: int, dim: int, layers: int, bidirectional: bool, subsampling: int, dropout: float
    ) -> None:
        super().__init__()
        self.output_dim, self.subsampling = dim * (1 + bidirectional), subsampling
        widths = [subsampling * input_dim, *[self.output_dim] * (layers - 1)]
        self.forwards = nn.ModuleList(self.cell(width, dim, batch_first=True) for width in widths)
        self.backwards = nn.ModuleList(self.cell(width, dim, batch_first=True) for width in widths if bidirectional)
        self.norms = nn.ModuleList(nn.Sequential(nn.LayerNorm(self.output_dim), nn.Dropout(dropout)) for _ in widths)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        hidden = stack_frames(features, lengths, self.subsampling)
        time, lengths = torch.arange(hidden.shape[1], device=lengths.device), self.output_lengths(lengths)[:, None]
        mirror = torch.where(time < lengths, lengths - 1 - time, time)[:, :, None]

        def reverse(rows: Tensor) -> Tensor:
            return rows.gather(1, mirror.expand_as(rows))

        for layer, norm in enumerate(self.norms):
            parts = [self.forwards[layer](hidden)[0]]
            if self.backwards:
                parts.append(reverse(self.backwards[layer](reverse(hidden))[0]))
            hidden = norm(torch.cat(parts, dim=2))
        return hidden


class LstmEncoder(_Recurrent):
    cell = nn.LSTM


class GruEncoder(_Recurrent):
    cell = nn.GRU
