from abc import ABC, abstractmethod

from torch import Tensor, nn

from asrpipe.metrics.stats import Mean, Stat
from asrpipe.models.batch import Batch
from asrpipe.models.ctc import ctc_losses


class Loss(nn.Module, ABC):
    """Built as `cls(**keys of the head's loss)`."""

    @abstractmethod
    def forward(self, logits: Tensor, lengths: Tensor, batch: Batch) -> tuple[Tensor, dict[str, Stat]]:
        """The loss, summed over the batch, and anything else to report. The trainer divides by the label count.

        `logits` is [rows, output frames, classes] in float32, and `lengths` has each row's output frames.
        """


class CtcLoss(Loss):
    def __init__(self, native: bool = False) -> None:
        super().__init__()
        self.native = native

    def forward(self, logits: Tensor, lengths: Tensor, batch: Batch) -> tuple[Tensor, dict[str, Stat]]:
        loss = ctc_losses(logits.log_softmax(dim=2), lengths, batch.labels, batch.label_lengths, self.native).sum()
        return loss, {"nll_loss": Mean(loss, batch.label_lengths.sum())}
