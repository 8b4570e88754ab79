"""Speaker adaptation by a learned summary of the speech so far (Veselý et al., 2016)."""

import torch.nn.functional as F
from torch import Tensor, nn

HIDDEN_DIM = 128
SUMMARY_DIM = 32
STRENGTH = 0.3  # the most by which a summary scales a channel up or down


class SpeakerSummary(nn.Module):
    """A small network, whose mean output over the latest `frames` scales and shifts the inputs of some `blocks`.

    It is trained with the encoder, and needs neither speaker labels nor a first pass. It looks only back, so it adds no
    latency to a stream, and padding cannot reach it.
    """

    def __init__(self, dim: int, frames: int, blocks: int) -> None:
        super().__init__()
        self._frames = frames
        self._blocks = blocks
        self.describe = nn.Sequential(nn.Linear(dim, HIDDEN_DIM), nn.SiLU(), nn.Linear(HIDDEN_DIM, SUMMARY_DIM))
        self.to_changes = nn.Linear(SUMMARY_DIM, 2 * blocks * dim)
        nn.init.zeros_(self.to_changes.weight)  # training starts without adaptation
        nn.init.zeros_(self.to_changes.bias)

    def forward(self, hidden: Tensor) -> list[tuple[Tensor, Tensor]]:
        """A scale and a shift for each block. Like `hidden`, each is [rows, frames, dim]."""
        descriptions = self.describe(hidden).float().transpose(1, 2)
        means = F.avg_pool1d(F.pad(descriptions, (self._frames - 1, 0)), self._frames, stride=1)
        sums = self._frames * means.transpose(1, 2)
        summaries = F.layer_norm(sums, (SUMMARY_DIM,))  # so the first frames' short windows count as much as full ones
        changes = self.to_changes(summaries).chunk(2 * self._blocks, dim=2)
        pairs = zip(changes[::2], changes[1::2], strict=True)
        return [(1 + STRENGTH * scale.tanh(), STRENGTH * shift) for scale, shift in pairs]
