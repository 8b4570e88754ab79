import torch
from torch import Tensor, nn

from asrpipe.metrics import Mean, Stat
from asrpipe.models import Batch, CtcLoss, Encoder, frame_mask


class StackedGru(Encoder):
    """Joins every three frames, and reads them left to right, so padding never reaches a real frame."""

    subsampling = 3

    def __init__(self, input_dim: int, width: int = 64) -> None:
        super().__init__()
        self.output_dim = width
        self.join = nn.Conv1d(input_dim, width, kernel_size=5, stride=3, padding=2)
        self.gru = nn.GRU(width, width, batch_first=True)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        return self.gru(torch.relu(self.join(features.mT).mT))[0]


class HumbleCtc(CtcLoss):
    """CTC, with a reward for the entropy of each frame's posteriors."""

    def __init__(self, reward: float = 0.01) -> None:
        super().__init__()
        self.reward = reward

    def forward(self, logits: Tensor, lengths: Tensor, batch: Batch) -> tuple[Tensor, dict[str, Stat]]:
        loss, stats = super().forward(logits, lengths, batch)
        per_frame = -(logits.softmax(dim=2) * logits.log_softmax(dim=2)).sum(dim=2)
        entropy = (per_frame * frame_mask(lengths, logits.shape[1])).sum()
        return loss - self.reward * entropy, stats | {"entropy": Mean(entropy, lengths.sum())}
