"""LSTM and GRU encoders. Rows are reversed by a gather, since packing them would make the device wait for the host."""

import torch
from torch import Tensor, nn

from asrpipe.models.encoder import Encoder, stack_frames


class _RecurrentEncoder(Encoder):
    """An encoder of stacked frames, whose recurrent layers are each followed by layer norm and dropout."""

    rnn_type: type[nn.LSTM | nn.GRU]

    def __init__(
        self, input_dim: int, dim: int, layers: int, bidirectional: bool, subsampling: int, dropout: float
    ) -> None:
        super().__init__()
        self.output_dim = 2 * dim if bidirectional else dim
        self.subsampling = subsampling
        input_dims = [subsampling * input_dim] + [self.output_dim] * (layers - 1)
        self.forwards = self._one_direction(input_dims, dim)
        self.backwards = self._one_direction(input_dims, dim) if bidirectional else nn.ModuleList()
        self.norms = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(self.output_dim), nn.Dropout(dropout)) for _ in input_dims
        )

    def _one_direction(self, input_dims: list[int], dim: int) -> nn.ModuleList:
        return nn.ModuleList(self.rnn_type(input_dim, dim, batch_first=True) for input_dim in input_dims)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        # Under any autocast, cuDNN runs these layers in fp16. With bf16, no loss scaling protects their gradients.
        if features.is_cuda and torch.get_autocast_dtype("cuda") == torch.bfloat16:
            with torch.autocast("cuda", enabled=False):
                return self._encode(features, lengths)
        return self._encode(features, lengths)

    def _encode(self, features: Tensor, lengths: Tensor) -> Tensor:
        hidden = stack_frames(features, lengths, self.subsampling)
        time = torch.arange(hidden.shape[1], device=lengths.device)
        ends = self.output_lengths(lengths)[:, None]
        reversed_time = torch.where(time < ends, ends - 1 - time, time)[:, :, None]  # [rows, frames, 1]

        def reverse(rows: Tensor) -> Tensor:
            """Reverse each row's real frames, and leave its padding at the end."""
            return rows.gather(1, reversed_time.expand_as(rows))

        for layer, norm in enumerate(self.norms):
            forward_output, _ = self.forwards[layer](hidden)
            directions = [forward_output]
            if self.backwards:
                backward_output, _ = self.backwards[layer](reverse(hidden))
                directions.append(reverse(backward_output))
            hidden = norm(torch.cat(directions, dim=2))
        return hidden


class LstmEncoder(_RecurrentEncoder):
    """A recurrent encoder of LSTM layers."""

    rnn_type = nn.LSTM


class GruEncoder(_RecurrentEncoder):
    """A recurrent encoder of GRU layers."""

    rnn_type = nn.GRU
