from abc import ABC, abstractmethod

from torch import Tensor, nn

from asrpipe.data.labels import NO_LABEL
from asrpipe.metrics.stats import Mean, Stat
from asrpipe.models.batch import Batch, padded_labels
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


class CrossEntropy(Loss):
    def __init__(self, label_smoothing: float = 0.0) -> None:
        super().__init__()
        self.label_smoothing = label_smoothing

    def forward(self, logits: Tensor, lengths: Tensor, batch: Batch) -> tuple[Tensor, dict[str, Stat]]:
        labels = padded_labels(batch.labels, logits.shape[1])
        counts, frames = labels != NO_LABEL, batch.label_lengths.sum()
        log_probs = logits.log_softmax(dim=2)
        right = log_probs.gather(2, labels.clamp(min=0)[:, :, None])[:, :, 0]
        loss = nll = -(right * counts).sum()
        if self.label_smoothing:
            loss = (1 - self.label_smoothing) * nll - self.label_smoothing * (log_probs.mean(dim=2) * counts).sum()
        correct = (counts & (right >= log_probs.detach().amax(dim=2))).sum()  # on a CPU, far cheaper than argmax
        return loss, {"nll_loss": Mean(nll, frames), "accuracy": Mean(100 * correct, frames)}
