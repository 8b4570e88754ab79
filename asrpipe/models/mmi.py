"""Lattice-free MMI (Povey et al., 2016), with a bigram of the frame labels as the denominator (Xiong et al., 2016).

A path gives a class to each frame. Staying in a class costs nothing, as in our decoding graphs, and moving on costs
what the bigram says. The numerator has the paths that visit the aligned classes in order, and the denominator has all
paths. The loss is the negative logarithm of the ratio of their likelihoods.
"""

from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from asrpipe.data.labels import NO_LABEL
from asrpipe.models.batch import padded_labels
from asrpipe.models.mmi_cpu_kernel import CompiledRecursions
from asrpipe.models.mmi_recursions import LEAK, PROB_FLOOR, Recursions
from asrpipe.progress import log

SLACK = 4  # a numerator path is at most this many classes ahead of the alignment, or behind it


def label_bigram(alignments: Iterable[np.ndarray], classes: int) -> np.ndarray:
    """A matrix [class, next class] with the probability of the next class that differs, and 1 for staying."""
    bigram = np.zeros((classes, classes), np.float32)
    for labels in alignments:
        current = labels[:-1]
        following = labels[1:]
        np.add.at(bigram, (current, following), current != following)
    bigram /= bigram.sum(axis=1, keepdims=True).clip(min=1)
    np.fill_diagonal(bigram, 1)
    return bigram


class MmiLoss:
    """The lattice-free MMI loss for a head with frame labels. `bigram` is from `label_bigram`.

    With `native`, it uses no kernel of ours.
    """

    def __init__(
        self,
        bigram: np.ndarray,
        log_priors: np.ndarray,
        acoustic_scale: float,
        device: torch.device,
        native: bool = False,
    ) -> None:
        self._acoustic_scale = acoustic_scale
        self._log_priors = torch.tensor(log_priors, device=device)
        self._bigram = torch.as_tensor(bigram, device=device)
        self._recursions = Recursions(self._bigram) if native else _fastest_recursions(self._bigram)

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The loss for logits of [rows, frames, classes] and labels of [rows, frames].

        It is summed over the batch, and divided by the acoustic scale, so that its gradient is as large as CE's.
        """
        labels = padded_labels(labels, logits.shape[1])
        with torch.no_grad():
            has_label = labels != NO_LABEL
            # Whether a frame and the one before it both have a label.
            continues = F.pad(has_label[:, 1:] & has_label[:, :-1], (1, 0))
            likelihoods = self._scaled_likelihoods(logits, has_label)
            log_numerator, band_classes, band_posteriors = self._numerator(likelihoods, labels, continues)
            log_denominator, posteriors = self._denominator(likelihoods, has_label, continues)
            # The gradient is the denominator's posteriors minus the numerator's, on the frames that have a label.
            gradient = posteriors.add_(PROB_FLOOR)
            gradient.scatter_add_(2, band_classes, -band_posteriors)
            gradient.mul_(has_label[:, :, None])
        gradient_carrier = torch.dot(logits.flatten(), gradient.flatten())
        loss = (log_denominator - log_numerator) / self._acoustic_scale
        return loss + (gradient_carrier - gradient_carrier.detach())  # this adds 0, which has that gradient

    def _scaled_likelihoods(self, logits: Tensor, has_label: Tensor) -> Tensor:
        """Each class's likelihood over the best of its frame, [rows, frames, classes]. Without a label, all are 1."""
        scores = logits - self._log_priors
        scores.sub_(scores.amax(dim=2, keepdim=True))
        likelihoods = scores.mul_(self._acoustic_scale).exp_().clamp_(min=PROB_FLOOR)
        return likelihoods.masked_fill_(~has_label[:, :, None], 1)

    def _denominator(self, likelihoods: Tensor, has_label: Tensor, continues: Tensor) -> tuple[Tensor, Tensor]:
        """The log-likelihood of all paths, and the posteriors of the classes, [rows, frames, classes]."""
        log_scales, posteriors = self._recursions.over_bigram(likelihoods, continues)
        return (log_scales * has_label).sum(), posteriors

    def _numerator(self, likelihoods: Tensor, labels: Tensor, continues: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The log-likelihood of the paths that follow the alignment, and each frame's band: classes and posteriors.

        The band is a frame's aligned class with the SLACK classes before and after it in the alignment. Its classes
        and their posteriors are both [rows, frames, 2 * SLACK + 1].
        """
        rows, frames = labels.shape
        label_changes = F.pad(labels[:, 1:] != labels[:, :-1], (1, 0)).long()  # [rows, frames]
        positions = label_changes.cumsum(dim=1)  # of each frame, among the labels without repeats
        without_repeats = labels.new_full((rows, frames + 2 * SLACK), NO_LABEL)
        without_repeats.scatter_(1, positions + SLACK, labels)
        band = torch.arange(2 * SLACK + 1, device=labels.device)
        band_positions = positions[:, :, None] + band
        classes = without_repeats.gather(1, band_positions.flatten(1)).view(rows, frames, -1)

        is_pinned = ~(continues & continues.roll(-1, dims=1))  # a path begins and ends with the alignment
        allowed = torch.where(is_pinned[:, :, None], band == SLACK, classes != NO_LABEL)
        classes = classes.clamp(min=0)
        log_scales, posteriors = self._recursions.over_band(likelihoods.gather(2, classes) * allowed, label_changes)

        # All these paths visit the same classes, so they share the alignment's bigram probability.
        aligned = classes[:, :, SLACK]
        bigram_probs = self._bigram[aligned[:, :-1], aligned[:, 1:]] + LEAK
        bigram_log_probs = bigram_probs.log() * continues[:, 1:]
        log_likelihood = log_scales.sum() + bigram_log_probs.sum()
        return log_likelihood, classes, posteriors


def _fastest_recursions(bigram: Tensor) -> Recursions:
    if bigram.is_cpu:
        return CompiledRecursions(bigram)
    if bigram.is_cuda:
        try:
            from asrpipe.models.mmi_kernels import FusedRecursions

            return FusedRecursions(bigram).checked_against(Recursions(bigram))
        except Exception as error:  # Triton needs a recent GPU, a C compiler and Python's headers
            log.warning("MMI loops over the frames, since its Triton kernels do not work here: %s", error)
    return Recursions(bigram)
