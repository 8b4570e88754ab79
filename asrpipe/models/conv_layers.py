"""Convolutional layers that the conv encoder and the Conformer share.

They are laid out for the CPU. Channels stay last in memory throughout, so no permutation here leads to a copy.
"""

import math

import torch
from torch import Tensor, nn


class TimeFrequencyFront(nn.Module):
    """A subsampling front end of 2-D convolutions. Sharing weights along frequency carries over to new speakers.

    Two of the convolutions halve the bins, and each of those is followed by `blocks` residual ones.
    """

    def __init__(self, bins: int, channels: int, subsampling: int, dim: int, blocks: int, dropout: float) -> None:
        super().__init__()
        # Sizes are (time, frequency).
        self.first = nn.Conv2d(
            1, channels, kernel_size=(2 * subsampling + 1, 5), stride=(subsampling, 2), padding=(subsampling, 2)
        )
        self.second = nn.Conv2d(channels, 2 * channels, kernel_size=3, stride=(1, 2), padding=1)
        self.after_first = _residual_convolutions(channels, blocks)
        self.after_second = _residual_convolutions(2 * channels, blocks)
        output_bins = math.ceil(bins / 4)
        self.dropout = nn.Dropout(dropout)
        self.project = nn.Linear(2 * channels * output_bins, dim)
        self.norm = nn.LayerNorm(dim)

    def forward(self, features: Tensor, mask: Tensor | None) -> Tensor:
        """Map [rows, frames, bins] to [rows, output frames, dim]. `mask` is [rows, output frames, 1] or None."""
        image = _channels_first(features[:, :, :, None])
        for strided, blocks in ((self.first, self.after_first), (self.second, self.after_second)):
            image = _masked_relu(strided(image), mask)
            for block in blocks:
                image = image + _masked_relu(block(image), mask)
        frames = _channels_last(image).flatten(2)
        if self.training and self.dropout.p:
            frames = frames * self.dropout(torch.ones_like(frames[:, :1]))
        return self.norm(self.project(frames))


def _residual_convolutions(channels: int, count: int) -> nn.ModuleList:
    return nn.ModuleList(nn.Conv2d(channels, channels, kernel_size=3, padding=1) for _ in range(count))


def _masked_relu(image: Tensor, mask: Tensor | None) -> Tensor:
    """A ReLU that also zeroes the padding, which the next convolution would carry into real frames."""
    if mask is None:
        return image.relu_()
    masked = _channels_last(image) * mask[:, :, :, None].to(image.dtype)
    return _channels_first(masked.relu_())


def depthwise_time_convolution(dim: int, kernel: int) -> nn.Conv2d:
    """A convolution of each channel over time, for `convolve_over_time`.

    Time is an image's height: oneDNN has a fast backward pass for tall kernels, but not for wide ones.
    """
    return nn.Conv2d(dim, dim, kernel_size=(kernel, 1), padding=(kernel // 2, 0), groups=dim)


def convolve_over_time(convolution: nn.Conv2d, hidden: Tensor) -> Tensor:
    """Apply a `depthwise_time_convolution` to [rows, frames, dim]."""
    image = _channels_first(hidden.unsqueeze(2))
    return _channels_last(convolution(image)).squeeze(2)


def _channels_first(image: Tensor) -> Tensor:
    """View [rows, frames, bins, channels] as [rows, channels, frames, bins]."""
    return image.permute(0, 3, 1, 2)


def _channels_last(image: Tensor) -> Tensor:
    """View [rows, channels, frames, bins] as [rows, frames, bins, channels]."""
    return image.permute(0, 2, 3, 1)
