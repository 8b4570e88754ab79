"""A small convolutional encoder, laid out for the CPU: channels stay last throughout, so nothing is transposed."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrpipe.models.batch import frame_mask
from asrpipe.models.encoder import Encoder


class ConvEncoder(Encoder):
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
    ) -> None:
        super().__init__()
        self.output_dim, self.subsampling = dim, subsampling
        reach = subsampling * (2 + 2 * front_blocks + layers * (kernel // 2))
        self.context = (reach, reach - subsampling + 1)
        self.front = TimeFrequencyFront(input_dim, channels, subsampling, dim, front_blocks)
        self.blocks = nn.ModuleList(_Block(dim, kernel, expansion, dropout) for _ in range(layers))
        self.norm = nn.LayerNorm(dim)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        return self.layer_outputs(features, lengths)[-1]

    def layer_outputs(self, features: Tensor, lengths: Tensor) -> list[Tensor]:
        frames = -(-features.shape[1] // self.subsampling)
        mask = frame_mask(self.output_lengths(lengths), frames)[:, :, None].to(features.dtype)
        outputs = [self.front(features, mask)]
        for block in self.blocks:
            outputs.append(block(outputs[-1], mask))
        return [*outputs[1:-1], self.norm(outputs[-1])]


class TimeFrequencyFront(nn.Module):
    """Convolutions that share weights along frequency, which is what carries over to new speakers.

    Two of them halve the bins, and each of those is followed by `blocks` residual ones.
    """

    def __init__(self, bins: int, channels: int, subsampling: int, dim: int, blocks: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(1, channels, (2 * subsampling + 1, 5), (subsampling, 2), (subsampling, 2))
        self.second = nn.Conv2d(channels, 2 * channels, 3, (1, 2), 1)
        self.after_first, self.after_second = (
            nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(blocks))
            for width in (channels, 2 * channels)
        )
        self.project = nn.Linear(2 * channels * -(-bins // 4), dim)
        self.norm = nn.LayerNorm(dim)

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        image = features[:, :, :, None].permute(0, 3, 1, 2)  # [rows, 1, frames, bins]
        for halve, blocks in ((self.first, self.after_first), (self.second, self.after_second)):
            image = _rectified(halve(image), mask)
            for block in blocks:
                image = image + _rectified(block(image), mask)
        return self.norm(self.project(image.permute(0, 2, 3, 1).flatten(2)))


def _rectified(image: Tensor, mask: Tensor) -> Tensor:
    """And zero in the padding, which the next convolution would carry into real frames."""
    return (image.permute(0, 2, 3, 1) * mask[:, :, :, None].to(image.dtype)).relu_().permute(0, 3, 1, 2)


def time_convolution(dim: int, kernel: int) -> nn.Conv2d:
    """Depthwise. Time is an image's height: oneDNN has a fast backward pass for tall kernels, not for wide ones."""
    return nn.Conv2d(dim, dim, (kernel, 1), padding=(kernel // 2, 0), groups=dim)


def over_time(convolution: nn.Conv2d, hidden: Tensor) -> Tensor:
    return convolution(hidden.unsqueeze(2).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).squeeze(2)


class _Block(nn.Module):
    """A depthwise convolution over time, and a feed-forward layer on each frame."""

    def __init__(self, dim: int, kernel: int, expansion: int, dropout: float) -> None:
        super().__init__()
        self.over_time = time_convolution(dim, kernel)
        self.norm = nn.LayerNorm(dim)
        self.expand = nn.Linear(dim, expansion * dim)
        self.reduce = nn.Linear(expansion * dim, dim)
        self.dropout = nn.Dropout(dropout)

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        mixed = over_time(self.over_time, hidden * mask.to(hidden.dtype))
        change = self.reduce(F.silu(self.expand(self.norm(mixed))))
        if self.training:  # one draw for each channel of an utterance, at a hundredth of the cost of one a frame
            return torch.addcmul(hidden, change, self.dropout(torch.ones_like(change[:, :1])))
        return hidden + change
