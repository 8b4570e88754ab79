"""The CTC loss, by whichever way does not make the device wait for the host."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from asrpipe.models.batch import frame_mask

IMPOSSIBLE = -1e9  # a finite log 0, so that masks can multiply it and gradients stay finite

Recursion = Callable[[Tensor, Tensor, Tensor], Tensor]


def ctc_losses(
    log_probs: Tensor, lengths: Tensor, labels: Tensor, label_lengths: Tensor, native: bool = False
) -> Tensor:
    """Each row's negative log-likelihood, and 0 for an empty row. `log_probs` is [rows, frames, classes].

    F.ctc_loss reads the lengths on the host: CUDA waits for that, and XLA leaves the device altogether.
    """
    if native or log_probs.device.type == "cpu":
        losses = F.ctc_loss(log_probs.transpose(0, 1), labels, lengths.clamp(min=1), label_lengths, reduction="none")
        return losses * (lengths > 0)
    recursion = recursion_by_scan if log_probs.device.type == "xla" else recursion_by_loop
    return ctc_in_tensors(log_probs, lengths, labels, label_lengths, recursion)


def ctc_in_tensors(
    log_probs: Tensor, lengths: Tensor, labels: Tensor, label_lengths: Tensor, recursion: Recursion
) -> Tensor:
    """Forward-backward in tensor operations.

    A row has the states blank, label 1, blank, ..., blank. The backward recursion is the forward one with time and
    states reversed, so both run side by side. Autograd never enters the loop, which under SPMD it could not.
    """
    rows, frames, _ = log_probs.shape
    classes = F.pad(torch.stack([torch.zeros_like(labels), labels], dim=2).flatten(1), (0, 1))  # [rows, states]
    emissions = log_probs.gather(2, classes[:, None].expand(-1, frames, -1))  # [rows, frames, states]
    time = torch.arange(frames, device=classes.device)[:, None]
    state = torch.arange(classes.shape[1], device=classes.device)
    from_end = 2 * label_lengths[:, None, None] - state
    starts = ((time == 0) & (state < 2)).expand(rows, -1, -1)
    ends = (time == lengths[:, None, None] - 1) & (from_end >= 0) & (from_end < 2)
    both_classes = torch.stack([classes, classes.flip(1)], dim=1)
    may_skip = (both_classes != 0) & (both_classes != F.pad(both_classes, (2, 0))[..., :-2])
    plain = emissions.detach()
    sums = recursion(  # each [frames, rows, 2, states]
        torch.stack([plain, plain.flip(1, 2)], dim=2).transpose(0, 1),
        _cost(torch.stack([starts, ends.flip(1, 2)], dim=2)).transpose(0, 1),
        _cost(may_skip).expand(frames, -1, -1, -1),
    )
    alpha, beta = sums.transpose(0, 1).unbind(dim=2)
    through = alpha + beta.flip(1, 2) - plain  # the log-probability of all paths through a frame and state
    occupancy = through.softmax(dim=2) * frame_mask(lengths, frames)[:, :, None]
    gradient_carrier = (occupancy * (emissions - plain)).sum(dim=(1, 2))  # 0, with the likelihood's gradient
    return -(_log_sum_exp(through[:, 0].T) + gradient_carrier) * (lengths > 0)


def _cost(allowed: Tensor) -> Tensor:
    return torch.where(allowed, 0.0, IMPOSSIBLE)


def recursion_by_loop(emissions: Tensor, entry_costs: Tensor, skip_costs: Tensor) -> Tensor:
    """A state is reached from outside, from itself, from the state before, or past a blank from the one before that."""
    sums = F.pad(torch.full_like(emissions, IMPOSSIBLE), (2, 0, 0, 0, 0, 0, 1, 0), value=IMPOSSIBLE)
    stay, move, skip = sums[..., 2:].unbind(), sums[..., 1:-1].unbind(), sums[..., :-2].unbind()
    for t, (emission, entry_cost, skip_cost) in enumerate(zip(emissions, entry_costs, skip_costs, strict=True)):
        arrived = stay[t].logaddexp(move[t]).logaddexp(skip[t] + skip_cost).logaddexp(entry_cost)
        torch.add(arrived, emission, out=stay[t + 1])
    return sums[1:, ..., 2:]


def recursion_by_scan(*inputs: Tensor) -> Tensor:
    """The same as one XLA loop, which compiles once; unrolled, each frame would be compiled by itself."""
    from torch_xla.experimental.scan import scan

    # scan traces its function with autograd, and fails unless every input requires a gradient.
    nowhere = torch.full_like(inputs[0][0], IMPOSSIBLE).requires_grad_()
    with torch.enable_grad():
        return scan(_step, nowhere, tuple(x.requires_grad_() for x in inputs), is_fn_pure=True)[1].detach()


def _step(sums: Tensor, frame: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    emissions, entry_costs, skip_costs = frame
    shifted = F.pad(sums, (2, 0), value=IMPOSSIBLE)
    arrived = _log_sum_exp(torch.stack([entry_costs, sums, shifted[..., 1:-1], shifted[..., :-2] + skip_costs]))
    return arrived + emissions, emissions + arrived  # twice, since scan's output must not be its carry


def _log_sum_exp(values: Tensor) -> Tensor:
    highest = values.detach().amax(dim=0)
    return highest + (values - highest).exp().sum(dim=0).log()
