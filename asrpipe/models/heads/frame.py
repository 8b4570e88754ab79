"""The head for a label on each frame."""

import numpy as np
from torch import Tensor, nn

from asrpipe.data.labels import Labels
from asrpipe.errors import InputError
from asrpipe.metrics.stats import Stat
from asrpipe.models.batch import Batch
from asrpipe.models.encoder import Lengths
from asrpipe.models.heads.base import Head, HeadSetup

MAX_UPSAMPLED_DIM = 128  # the output layer runs on every label frame, so a narrow input saves much


class FrameHead(Head):
    """A classifier at the frame rate of the alignments. From each encoder frame, it predicts all that fall in it."""

    why_untrainable = "no alignment"

    def __init__(self, setup: HeadSetup) -> None:
        super().__init__(setup)
        encoder = setup.encoder
        self.subsampling = setup.label_subsampling
        upsampling, remainder = divmod(encoder.subsampling, self.subsampling)
        if remainder:
            raise InputError(
                f"model.encoder.subsampling: the alignments are a chain model's, with a label for every "
                f"{self.subsampling} frames, but this is {encoder.subsampling}. Set it to {self.subsampling}."
            )
        dim = encoder.output_dim
        self.spread = None  # the upsampling layer; checkpoints know it by this name
        if upsampling > 1:
            dim = min(dim, MAX_UPSAMPLED_DIM)
            self.spread = nn.Sequential(nn.Linear(encoder.output_dim, upsampling * dim), nn.SiLU())
        self.output = nn.Linear(dim, setup.num_classes)
        self.loss = setup.make_loss()

    def can_train(self, labels: Labels, frames: np.ndarray) -> np.ndarray:
        return labels.counts > 0

    def output_lengths(self, lengths: Lengths) -> Lengths:
        return (lengths + (self.subsampling - 1)) // self.subsampling

    def forward(self, hidden: Tensor) -> Tensor:
        if self.spread:
            hidden = self.spread(hidden).reshape(hidden.shape[0], -1, self.output.in_features)
        return self.output(hidden)

    def compute_loss(self, logits: Tensor, lengths: Tensor, batch: Batch) -> tuple[Tensor, dict[str, Stat]]:
        return self.loss(logits.float(), lengths, batch)
