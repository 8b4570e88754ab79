"""Lattice-free MMI (Povey et al., 2016), with a bigram of the frame labels as the denominator (Xiong et al., 2016).

A path gives a class to each frame. Staying in a class costs nothing, as in our decoding graphs, and moving on costs
what the bigram says. The numerator has the paths that visit the aligned classes in order, and the denominator has all
paths. The loss is the negative logarithm of the ratio of their likelihoods.
"""

import warnings
from collections.abc import Callable, Iterable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from asrpipe.data.labels import NO_LABEL
from asrpipe.models.batch import padded_labels

SLACK = 4  # a numerator path is at most this many classes ahead of the alignment, or behind it
LEAK = 1e-8  # the probability of every transition, besides the bigram's
PROB_FLOOR = 1e-15  # keeps paths from underflowing, and gradients from the denormal numbers that slow a CPU

Transition = Callable[[int, Tensor], Tensor]  # takes a frame and weights of [states, rows], and returns new weights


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
    """The lattice-free MMI loss for a head with frame labels. `bigram` is from `label_bigram`."""

    def __init__(self, bigram: np.ndarray, log_priors: np.ndarray, acoustic_scale: float, device: torch.device) -> None:
        self._acoustic_scale = acoustic_scale
        self._log_priors = torch.tensor(log_priors, device=device)
        self._bigram = torch.as_tensor(bigram, device=device)
        self._forward_bigram = _sparse_on_cpu(self._bigram.T)
        self._backward_bigram = _sparse_on_cpu(self._bigram)
        self._band_transitions = _band_transitions(device)

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The loss for logits of [rows, frames, classes] and labels of [rows, frames].

        It is summed over the batch, and divided by the acoustic scale, so that its gradient is as large as CE's.
        """
        labels = padded_labels(labels, logits.shape[1])
        with torch.no_grad():
            likelihoods = self._scaled_likelihoods(logits, labels)
            log_numerator, band_classes, band_posteriors = self._numerator(likelihoods, labels)
            log_denominator, posteriors = self._denominator(likelihoods, labels)
            # The gradient is the denominator's posteriors minus the numerator's, on the frames that have a label.
            gradient = posteriors.add_(PROB_FLOOR)
            gradient.scatter_add_(2, band_classes, -band_posteriors)
            gradient.mul_(labels[:, :, None] != NO_LABEL)
        gradient_carrier = torch.dot(logits.flatten(), gradient.flatten())
        loss = (log_denominator - log_numerator) / self._acoustic_scale
        return loss + (gradient_carrier - gradient_carrier.detach())  # this adds 0, which has that gradient

    def _scaled_likelihoods(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Each class's likelihood over the best of its frame, [rows, frames, classes]. Without a label, all are 1."""
        scores = logits - self._log_priors
        scores.sub_(scores.amax(dim=2, keepdim=True))
        likelihoods = scores.mul_(self._acoustic_scale).exp_().clamp_(min=PROB_FLOOR)
        return likelihoods.masked_fill_(labels[:, :, None] == NO_LABEL, 1)

    def _denominator(self, likelihoods: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The log-likelihood of all paths, and the posteriors of the classes, [rows, frames, classes]."""
        continues = _continues_labels(labels).T.float()  # [frames, rows]
        uniform = 1 - continues + LEAK  # across padding, every class is as likely
        log_scales, posteriors = _forward_backward(
            likelihoods.permute(1, 2, 0).contiguous(),
            forward=lambda frame, alpha: uniform[frame].addcmul(self._forward_bigram @ alpha, continues[frame]),
            backward=lambda frame, beta: uniform[frame].addcmul(self._backward_bigram @ beta, continues[frame]),
        )
        log_likelihood = (log_scales.T * (labels != NO_LABEL)).sum()
        return log_likelihood, posteriors.permute(2, 0, 1).contiguous()

    def _numerator(self, likelihoods: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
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

        continues = _continues_labels(labels)
        is_pinned = ~(continues & continues.roll(-1, dims=1))  # a path begins and ends with the alignment
        allowed = torch.where(is_pinned[:, :, None], band == SLACK, classes != NO_LABEL)
        classes = classes.clamp(min=0)
        transitions = self._band_transitions[label_changes.T].permute(0, 2, 3, 1)  # [frames, to, from, rows]
        band_likelihoods = likelihoods.gather(2, classes) * allowed
        log_scales, posteriors = _forward_backward(
            band_likelihoods.permute(1, 2, 0),
            forward=lambda frame, alpha: (transitions[frame] * alpha).sum(dim=1).add_(PROB_FLOOR),
            backward=lambda frame, beta: (transitions[frame] * beta[:, None]).sum(dim=0).add_(PROB_FLOOR),
        )

        # All these paths visit the same classes, so they share the alignment's bigram probability.
        aligned = classes[:, :, SLACK]
        bigram_probs = self._bigram[aligned[:, :-1], aligned[:, 1:]] + LEAK
        bigram_log_probs = bigram_probs.log() * continues[:, 1:]
        log_likelihood = log_scales.sum() + bigram_log_probs.sum()
        return log_likelihood, classes, posteriors.permute(2, 0, 1)


def _band_transitions(device: torch.device) -> Tensor:
    """The transitions from one frame's band to the next, as [2, to, from]: 1 where a path stays or moves on by one.

    The first matrix is for a frame with the same label as the one before. The second is for a frame where the label
    changes, which shifts the band by one.
    """
    band = torch.arange(2 * SLACK + 1, device=device)
    classes_moved = torch.stack([band[:, None] - band + shift for shift in (0, 1)])
    return ((classes_moved == 0) | (classes_moved == 1)).float()


def _continues_labels(labels: Tensor) -> Tensor:
    """Whether a frame and the one before it both have a label, as [rows, frames]."""
    has_label = labels != NO_LABEL
    previous_labels = F.pad(labels, (1, 0), value=NO_LABEL)[:, :-1]
    return has_label & (previous_labels != NO_LABEL)


def _sparse_on_cpu(matrix: Tensor) -> Tensor:
    """The matrix in its fastest form for products. A class has few successors, but only a CPU gains by that."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # that CSR is in beta
        return matrix.to_sparse_csr() if matrix.is_cpu else matrix


def _forward_backward(likelihoods: Tensor, forward: Transition, backward: Transition) -> tuple[Tensor, Tensor]:
    """The scaled forward-backward algorithm, on likelihoods of [frames, states, rows].

    `forward` maps weights on the frame before to weights on the given frame, and `backward` is its transpose. Both
    are given weights that sum to 1.

    Returns the log of each frame's scale, [frames, rows], whose sum over frames is the log-likelihood; and the
    posteriors, [frames, states, rows].
    """
    alphas: list[Tensor] = []
    scales = []
    for frame, likelihood in enumerate(likelihoods):
        alpha = likelihood.clone() if frame == 0 else forward(frame, alphas[-1]).mul_(likelihood)
        scale = alpha.sum(dim=0)
        scales.append(scale)
        alphas.append(alpha.div_(scale))

    beta = torch.ones_like(likelihoods[0])
    for frame in range(len(likelihoods) - 1, 0, -1):
        beta *= likelihoods[frame]
        beta.div_(beta.sum(dim=0))
        beta = backward(frame, beta)
        alphas[frame - 1] *= beta  # in place, which makes it the posterior up to a factor

    posteriors = torch.stack(alphas)
    log_scales = torch.stack(scales).log()
    return log_scales, posteriors.div_(posteriors.sum(dim=1, keepdim=True))
