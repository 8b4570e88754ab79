"""A small convolutional encoder, laid out for the CPU: channels stay last throughout, so nothing is transposed."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrpipe.data.sampler import ChunkWindow, ceil_div
from asrpipe.models.batch import frame_mask
from asrpipe.models.conv_layers import TimeFrequencyFront, convolve_over_time, depthwise_time_convolution
from asrpipe.models.encoder import Encoder, within_window
from asrpipe.models.speaker_summary import SpeakerSummary

BLOCKS_PER_SUMMARY = 3


class ConvEncoder(Encoder):
    """An encoder of time-frequency convolutions, then blocks of a depthwise convolution and a feed-forward layer."""

    def __init__(
        self,
        input_dim: int,
        dim: int,
        layers: int,
        kernel: int,
        expansion: int,
        channels: int,
        front_blocks: int,
        subsampling: int,
        dropout: float,
        front_dropout: float = 0.0,
        speaker_summary: int = 0,
    ) -> None:
        super().__init__()
        self.output_dim = dim
        self.subsampling = subsampling
        front_context = 2 + 2 * front_blocks  # each convolution of the front sees one output frame to either side
        convolved_context = subsampling * (front_context + layers * (kernel // 2))
        self.front = TimeFrequencyFront(input_dim, channels, subsampling, dim, front_blocks, front_dropout)
        self.blocks = nn.ModuleList(_ConvBlock(dim, kernel, expansion, dropout) for _ in range(layers))
        self.norm = nn.LayerNorm(dim)
        summary_frames = ceil_div(speaker_summary, subsampling)
        group_starts = range(0, layers, BLOCKS_PER_SUMMARY) if speaker_summary else []
        self.summaries = nn.ModuleList(
            SpeakerSummary(dim, summary_frames, min(BLOCKS_PER_SUMMARY, layers - start)) for start in group_starts
        )
        summarised_context = len(self.summaries) * subsampling * (summary_frames - 1)
        # An output frame is centred on the first of its own input frames.
        self.context = (convolved_context + summarised_context, convolved_context - subsampling + 1)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        return self.layer_outputs(features, lengths)[-1]

    def layer_outputs(self, features: Tensor, lengths: Tensor) -> list[Tensor]:
        frames = ceil_div(features.shape[1], self.subsampling)
        mask = frame_mask(self.output_lengths(lengths), frames)[:, :, None].to(features.dtype)
        return self._masked_layer_outputs(features, mask)

    def forward_window(self, features: Tensor, lengths: Tensor, window: ChunkWindow) -> Tensor:
        """Every chunk fills its row, so nothing is masked. A row that only fills the batch has no labels."""
        return within_window(self._masked_layer_outputs(features, mask=None)[-1], window, self.subsampling)

    def _masked_layer_outputs(self, features: Tensor, mask: Tensor | None) -> list[Tensor]:
        hidden = self.front(features, mask)
        outputs = []
        for number, block in enumerate(self.blocks):
            if self.summaries:
                group, place_in_group = divmod(number, BLOCKS_PER_SUMMARY)
                if place_in_group == 0:
                    scales_and_shifts = self.summaries[group](hidden)
                scale, shift = scales_and_shifts[place_in_group]
                hidden = torch.addcmul(shift, hidden, scale)
            hidden = block(hidden, mask)
            outputs.append(hidden)
        return [*outputs[:-1], self.norm(hidden)]


class _ConvBlock(nn.Module):
    """A residual block of a depthwise convolution over time and a feed-forward layer on each frame."""

    def __init__(self, dim: int, kernel: int, expansion: int, dropout: float) -> None:
        super().__init__()
        self.over_time = depthwise_time_convolution(dim, kernel)
        self.norm = nn.LayerNorm(dim)
        self.expand = nn.Linear(dim, expansion * dim)
        self.reduce = nn.Linear(expansion * dim, dim)
        self.dropout = nn.Dropout(dropout)

    def forward(self, hidden: Tensor, mask: Tensor | None) -> Tensor:
        """`hidden` is [rows, frames, dim], and `mask` is [rows, frames, 1]."""
        convolved = convolve_over_time(self.over_time, hidden if mask is None else hidden * mask.to(hidden.dtype))
        expanded = F.silu(self.expand(self.norm(convolved)))
        residual = self.reduce(expanded)
        if not self.training:
            return hidden + residual
        # Dropout draws once for each channel of an utterance, at a hundredth of the cost of drawing for each frame.
        channel_scales = self.dropout(torch.ones_like(residual[:, :1]))
        return torch.addcmul(hidden, residual, channel_scales)
