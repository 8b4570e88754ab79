"""The two forward-backward passes of MMI, as loops over the frames in tensor operations."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

LEAK = 1e-8  # the probability of every transition, besides the bigram's
PROB_FLOOR = 1e-15  # keeps paths from underflowing, and gradients from the denormal numbers that slow a CPU

Transition = Callable[[int, Tensor], Tensor]  # takes a frame and weights of [states, rows], and returns new weights


class Recursions:
    """Forward-backward passes over likelihoods of [rows, frames, states].

    Each returns the log of every frame's scale, [rows, frames], whose sum over frames is the log-likelihood; and the
    posteriors of the states, [rows, frames, states].
    """

    def __init__(self, bigram: Tensor) -> None:
        self._forward_bigram = _sparse_on_cpu(bigram.T)
        self._backward_bigram = _sparse_on_cpu(bigram)

    def over_bigram(self, likelihoods: Tensor, continues: Tensor) -> tuple[Tensor, Tensor]:
        """The states are the classes. Where a frame does not continue the one before, every class is as likely."""
        continues = continues.T.float()  # [frames, rows]
        uniform = 1 - continues + LEAK
        log_scales, posteriors = _forward_backward(
            likelihoods.permute(1, 2, 0).contiguous(),
            forward=lambda frame, alpha: uniform[frame].addcmul(self._forward_bigram @ alpha, continues[frame]),
            backward=lambda frame, beta: uniform[frame].addcmul(self._backward_bigram @ beta, continues[frame]),
        )
        return log_scales.T, posteriors.permute(2, 0, 1).contiguous()

    def over_band(self, likelihoods: Tensor, shifts: Tensor) -> tuple[Tensor, Tensor]:
        """A path stays in its state or moves on by one, in a band that moves on wherever `shifts` is 1."""
        band = torch.arange(likelihoods.shape[2], device=likelihoods.device)
        states_moved = torch.stack([band[:, None] - band + shift for shift in (0, 1)])  # [shift, to, from]
        by_shift = ((states_moved == 0) | (states_moved == 1)).float()
        transitions = by_shift[shifts.T].permute(0, 2, 3, 1)  # [frames, to, from, rows]
        log_scales, posteriors = _forward_backward(
            likelihoods.permute(1, 2, 0),
            forward=lambda frame, alpha: (transitions[frame] * alpha).sum(dim=1).add_(PROB_FLOOR),
            backward=lambda frame, beta: (transitions[frame] * beta[:, None]).sum(dim=0).add_(PROB_FLOOR),
        )
        return log_scales.T, posteriors.permute(2, 0, 1)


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
