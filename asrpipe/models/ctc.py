"""The CTC loss, by whichever way does not make the device wait for the host."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from asrpipe.models.batch import frame_mask

IMPOSSIBLE = -1e9  # a finite log 0, so that masks can multiply it and gradients stay finite

Scan = Callable[..., tuple[Any, Any]]


def ctc_losses(log_probs: Tensor, lengths: Tensor, labels: Tensor, label_lengths: Tensor) -> Tensor:
    """Each row's negative log-likelihood, and 0 for an empty row. `log_probs` is [rows, frames, classes]."""
    if log_probs.device.type == "xla":
        from torch_xla.experimental.scan import scan

        return ctc_by_scan(log_probs, lengths, labels, label_lengths, scan)
    frames_first, at_least_one = log_probs.transpose(0, 1), lengths.clamp(min=1)
    if log_probs.is_cuda:
        losses = _ctc_by_cudnn(frames_first, at_least_one, labels, label_lengths)
    else:
        losses = F.ctc_loss(frames_first, labels, at_least_one, label_lengths, reduction="none")
    return losses * (lengths > 0)


def _ctc_by_cudnn(log_probs: Tensor, lengths: Tensor, labels: Tensor, label_lengths: Tensor) -> Tensor:
    """F.ctc_loss reads the lengths on the host, and waits while it copies them back. cuDNN does neither."""
    real = frame_mask(label_lengths, labels.shape[1]).flatten()
    joined = labels.flatten()[torch.argsort(~real, stable=True)]
    arguments = (joined.int(), lengths.int(), label_lengths.int())
    return torch.ops.aten._cudnn_ctc_loss.Tensor(log_probs.contiguous(), *arguments, 0, False, False)[0]


def ctc_by_scan(log_probs: Tensor, lengths: Tensor, labels: Tensor, label_lengths: Tensor, scan: Scan) -> Tensor:
    """Forward-backward in tensor operations, as one loop that compiles once for any number of frames.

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
    inputs = (  # each [rows, frames, 2, states]
        torch.stack([plain, plain.flip(1, 2)], dim=2),
        _cost(torch.stack([starts, ends.flip(1, 2)], dim=2)),
        _cost(may_skip)[:, None].expand(-1, frames, -1, -1),
    )
    # scan traces its function with autograd, and fails unless every input requires a gradient.
    nowhere = _cost(torch.zeros_like(may_skip)).requires_grad_()
    with torch.enable_grad():
        _, sums = scan(_step, nowhere, tuple(x.transpose(0, 1).requires_grad_() for x in inputs), is_fn_pure=True)
    alpha, beta = sums.detach().transpose(0, 1).unbind(dim=2)
    through = alpha + beta.flip(1, 2) - plain  # the log-probability of all paths through a frame and state
    occupancy = through.softmax(dim=2) * frame_mask(lengths, frames)[:, :, None]
    gradient_carrier = (occupancy * (emissions - plain)).sum(dim=(1, 2))  # 0, with the likelihood's gradient
    return -(_log_sum_exp(through[:, 0].T) + gradient_carrier) * (lengths > 0)


def _cost(allowed: Tensor) -> Tensor:
    return torch.where(allowed, 0.0, IMPOSSIBLE)


def _step(sums: Tensor, frame: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    emissions, entry_costs, skip_costs = frame
    shifted = F.pad(sums, (2, 0), value=IMPOSSIBLE)
    arrived = _log_sum_exp(torch.stack([entry_costs, sums, shifted[..., 1:-1], shifted[..., :-2] + skip_costs]))
    return arrived + emissions, emissions + arrived  # twice, since scan's output must not be its carry


def _log_sum_exp(values: Tensor) -> Tensor:
    highest = values.detach().amax(dim=0)
    return highest + (values - highest).exp().sum(dim=0).log()
