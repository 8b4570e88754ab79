"""The head for a string of labels."""

import numpy as np
from torch import Tensor, nn

from asrpipe.data.labels import Labels
from asrpipe.metrics.stats import Stat
from asrpipe.models.batch import Batch
from asrpipe.models.heads.base import Head, HeadSetup


class CtcHead(Head):
    """A linear layer over the units and the blank, at the encoder's frame rate."""

    why_untrainable = "more labels than output frames, or a word without a pronunciation"

    def __init__(self, setup: HeadSetup) -> None:
        super().__init__(setup)
        self.output = nn.Linear(setup.encoder.output_dim, setup.num_classes)
        self.loss = setup.make_loss()

    def can_train(self, labels: Labels, frames: np.ndarray) -> np.ndarray:
        return self.output_lengths(frames) >= labels.min_frames

    def forward(self, hidden: Tensor) -> Tensor:
        return self.output(hidden)

    def compute_loss(self, logits: Tensor, lengths: Tensor, batch: Batch) -> tuple[Tensor, dict[str, Stat]]:
        return self.loss(logits.float(), lengths, batch)
