"""An encoder and a loss that cost next to nothing, for measuring all that is around them."""

from torch import Tensor

from asrpipe import models
from asrpipe.metrics import Stat


class Encoder(models.Encoder):
    """It claims an output frame for each input frame, so that no utterance is too short, but makes only a few."""

    def __init__(self, input_dim: int) -> None:
        super().__init__()
        self.output_dim = input_dim

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        return features[:, :8]


class Loss(models.Loss):
    def forward(self, logits: Tensor, lengths: Tensor, batch: models.Batch) -> tuple[Tensor, dict[str, Stat]]:
        return logits.square().sum(), {}
