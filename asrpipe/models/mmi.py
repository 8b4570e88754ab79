"""Lattice-free MMI (Povey et al., 2016), with a bigram of the frame labels as the competition (Xiong et al., 2016).

A path gives a class to each frame. Staying in a class costs nothing, as in our decoding graphs, and moving on costs
what the bigram says. The loss is the negative log-posterior of the paths that visit the aligned classes in order.
"""

import warnings
from collections.abc import Callable, Iterable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from asrpipe.data.labels import NO_LABEL
from asrpipe.models.batch import padded_labels

SLACK = 4  # a right path is at most this many classes ahead of the alignment, or behind it
LEAK = 1e-8  # the probability of every step, besides the bigram's
TINY = 1e-15  # keeps paths from underflowing, and gradients from the denormal numbers that slow a CPU

Step = Callable[[int, Tensor], Tensor]


def label_bigram(alignments: Iterable[np.ndarray], classes: int) -> np.ndarray:
    """[class, next class]: the probability of the next class that differs, and 1 for staying."""
    steps = np.zeros((classes, classes), np.float32)
    for labels in alignments:
        np.add.at(steps, (labels[:-1], labels[1:]), labels[:-1] != labels[1:])
    steps /= steps.sum(axis=1, keepdims=True).clip(min=1)
    np.fill_diagonal(steps, 1)
    return steps


class Mmi:
    def __init__(self, bigram: np.ndarray, log_priors: np.ndarray, acoustic_scale: float, device: torch.device) -> None:
        self._scale, self._log_priors = acoustic_scale, torch.tensor(log_priors, device=device)
        self._bigram = torch.as_tensor(bigram, device=device)
        self._onward, self._back = _for_products(self._bigram.T), _for_products(self._bigram)
        # By whether the alignment moves on: from each place around it to each place around where it then is.
        places = torch.arange(2 * SLACK + 1, device=device)
        distances = torch.stack([places[:, None] - places + moves for moves in (0, 1)])
        self._around = ((distances == 0) | (distances == 1)).float()

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Summed over the batch, and divided by the acoustic scale, so that its gradient is as large as CE's."""
        labels = padded_labels(labels, logits.shape[1])
        with torch.no_grad():
            scores = logits - self._log_priors
            likelihoods = scores.sub_(scores.amax(dim=2, keepdim=True)).mul_(self._scale).exp_().clamp_(min=TINY)
            likelihoods.masked_fill_(labels[:, :, None] == NO_LABEL, 1)
            log_right, classes, right = self._right_paths(likelihoods, labels)
            log_all, gradient = self._all_paths(likelihoods, labels)
            gradient.add_(TINY).scatter_add_(2, classes, -right).mul_(labels[:, :, None] != NO_LABEL)
        carrier = torch.dot(logits.flatten(), gradient.flatten())
        return (log_all - log_right) / self._scale + (carrier - carrier.detach())

    def _all_paths(self, likelihoods: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Their log-likelihood, and each class's posterior at each frame."""
        is_joined = _joined(labels).T.float()
        floor = 1 - is_joined + LEAK  # across padding, every class is as likely
        log_growth, posteriors = forward_backward(
            likelihoods.permute(1, 2, 0).contiguous(),
            lambda frame, before: floor[frame].addcmul(self._onward @ before, is_joined[frame]),
            lambda frame, after: floor[frame].addcmul(self._back @ after, is_joined[frame]),
        )
        return (log_growth.T * (labels != NO_LABEL)).sum(), posteriors.permute(2, 0, 1).contiguous()

    def _right_paths(self, likelihoods: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Their log-likelihood; and for each frame the classes around the alignment, with their posteriors."""
        rows, frames = labels.shape
        moves = F.pad(labels[:, 1:] != labels[:, :-1], (1, 0)).long()
        position = moves.cumsum(dim=1)
        in_order = labels.new_full((rows, frames + 2 * SLACK), NO_LABEL).scatter_(1, position + SLACK, labels)
        offsets = torch.arange(2 * SLACK + 1, device=labels.device)
        classes = in_order.gather(1, (position[:, :, None] + offsets).flatten(1)).view(rows, frames, -1)
        is_joined = _joined(labels)
        is_pinned = ~(is_joined & is_joined.roll(-1, dims=1))  # a path begins and ends with the alignment
        allowed = torch.where(is_pinned[:, :, None], offsets == SLACK, classes != NO_LABEL)
        classes = classes.clamp(min=0)
        around = self._around[moves.T].permute(0, 2, 3, 1)  # [frames, to, from, rows]
        log_growth, posteriors = forward_backward(
            (likelihoods.gather(2, classes) * allowed).permute(1, 2, 0),
            lambda frame, before: (around[frame] * before).sum(dim=1).add_(TINY),
            lambda frame, after: (around[frame] * after[:, None]).sum(dim=0).add_(TINY),
        )
        aligned = classes[:, :, SLACK]
        bigram = (self._bigram[aligned[:, :-1], aligned[:, 1:]] + LEAK).log() * is_joined[:, 1:]
        return log_growth.sum() + bigram.sum(), classes, posteriors.permute(2, 0, 1)


def _joined(labels: Tensor) -> Tensor:
    """Whether a frame and the one before it both have a label."""
    return (labels != NO_LABEL) & (F.pad(labels, (1, 0), value=NO_LABEL)[:, :-1] != NO_LABEL)


def _for_products(matrix: Tensor) -> Tensor:
    """A class has few successors. Only a CPU gains by that."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # that CSR is in beta
        return matrix.to_sparse_csr() if matrix.is_cpu else matrix


def forward_backward(likelihoods: Tensor, into: Step, back_from: Step) -> tuple[Tensor, Tensor]:
    """For [frames, states, rows]: the log of what each frame multiplies the paths' likelihood by, and the posteriors.

    The steps are linear maps between a frame's states and the frame's before. They are given weights that sum to 1.
    """
    alphas: list[Tensor] = []
    growths = []
    for frame, likelihood in enumerate(likelihoods):
        alpha = into(frame, alphas[-1]).mul_(likelihood) if frame else likelihood.clone()
        growths.append(alpha.sum(dim=0))
        alphas.append(alpha.div_(growths[-1]))
    beta = torch.ones_like(likelihoods[0])
    for frame in range(len(likelihoods) - 1, 0, -1):
        beta *= likelihoods[frame]
        beta = back_from(frame, beta.div_(beta.sum(dim=0)))
        alphas[frame - 1] *= beta
    posteriors = torch.stack(alphas)
    return torch.stack(growths).log(), posteriors.div_(posteriors.sum(dim=1, keepdim=True))
