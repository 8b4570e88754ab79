"""The losses of a head."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from asrpipe.data.labels import NO_LABEL
from asrpipe.metrics.stats import Mean, Stat
from asrpipe.models.batch import Batch, frame_mask, padded_labels
from asrpipe.models.ctc import ctc_losses


class Loss(nn.Module, ABC):
    """A head's training criterion, built as `cls(**keys of the head's loss)`."""

    @abstractmethod
    def forward(self, logits: Tensor, lengths: Tensor, batch: Batch) -> tuple[Tensor, dict[str, Stat]]:
        """The loss, summed over the batch, and anything else to report. The trainer divides by the label count.

        `logits` is [rows, output frames, classes] in float32, and `lengths` has each row's output frames.
        """


class CtcLoss(Loss):
    """Connectionist temporal classification. With `native`, every device uses PyTorch's own kernel."""

    def __init__(self, native: bool = False) -> None:
        super().__init__()
        self.native = native

    def forward(self, logits: Tensor, lengths: Tensor, batch: Batch) -> tuple[Tensor, dict[str, Stat]]:
        loss = ctc_losses(logits.log_softmax(dim=2), lengths, batch.labels, batch.label_lengths, self.native).sum()
        return loss, {"nll_loss": Mean(loss, batch.label_lengths.sum(), higher_is_better=False)}


class CrossEntropy(Loss):
    """Cross-entropy on the frames that have a label. It also reports the share of them that are classified rightly."""

    def __init__(self, label_smoothing: float = 0.0) -> None:
        super().__init__()
        self.label_smoothing = label_smoothing

    def forward(self, logits: Tensor, lengths: Tensor, batch: Batch) -> tuple[Tensor, dict[str, Stat]]:
        labels = padded_labels(batch.labels, logits.shape[1])
        has_label = labels != NO_LABEL
        frames = batch.label_lengths.sum()
        log_probs = logits.log_softmax(dim=2)
        label_log_probs = log_probs.gather(2, labels.clamp(min=0)[:, :, None])[:, :, 0]
        loss = nll = -(label_log_probs * has_label).sum()
        if self.label_smoothing:
            loss = (1 - self.label_smoothing) * nll - self.label_smoothing * (log_probs.mean(dim=2) * has_label).sum()
        is_best = label_log_probs >= log_probs.detach().amax(dim=2)  # on a CPU, far cheaper than argmax
        accuracy = Mean(100 * (has_label & is_best).sum(), frames, higher_is_better=True)
        return loss, {"nll_loss": Mean(nll, frames, higher_is_better=False), "accuracy": accuracy}


def divergence_of_views(logits: Tensor, lengths: Tensor) -> Tensor:
    """The KL divergence of each frame from its twin in the other half of the rows, summed. The twin is held fixed."""
    log_probs = logits.log_softmax(dim=2)
    twins = log_probs.detach().roll(len(log_probs) // 2, dims=0)
    by_frame = (twins.exp() * (twins - log_probs)).sum(dim=2)
    return (by_frame * frame_mask(lengths, logits.shape[1])).sum()
