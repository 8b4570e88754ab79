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
    """The forward recursion in tensor operations, as one loop that compiles once for any number of frames.

    A row has the states blank, label 1, blank, ..., blank. The loop runs over the padding too, and the answer is
    picked out afterwards, so that the loop needs no masks but additive ones.
    """
    rows, frames, _ = log_probs.shape
    classes = F.pad(torch.stack([torch.zeros_like(labels), labels], dim=2).flatten(1), (0, 1))  # [rows, states]
    states = torch.arange(classes.shape[1], device=classes.device)
    emissions = log_probs.gather(2, classes[:, None].expand(-1, frames, -1)).transpose(0, 1)
    may_skip = (classes != 0) & (classes != F.pad(classes, (2, 0))[:, :-2])
    tied = 0 * log_probs[0, 0, 0].clamp(min=-1)  # scan differentiates only if every input requires a gradient
    skip_costs = (torch.where(may_skip, 0.0, IMPOSSIBLE) + tied).expand(frames, -1, -1)
    before_start = (torch.where(states == 0, 0.0, IMPOSSIBLE) + tied).expand(rows, -1)
    _, alphas = scan(_ctc_step, before_start, (emissions, skip_costs), is_fn_pure=True)  # [frames, rows, states]
    last_frame = torch.arange(frames, device=lengths.device)[:, None] == lengths - 1
    ends = (states == 2 * label_lengths[:, None]) | (states == 2 * label_lengths[:, None] - 1)
    last_alpha = (alphas * last_frame[:, :, None]).sum(dim=0) + torch.where(ends, 0.0, IMPOSSIBLE)
    return -_log_sum_exp(last_alpha.T) * (lengths > 0)


def _ctc_step(alpha: Tensor, frame: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    emissions, skip_costs = frame
    shifted = F.pad(alpha, (2, 0), value=IMPOSSIBLE)
    arrived = _log_sum_exp(torch.stack([alpha, shifted[:, 1:-1], shifted[:, :-2] + skip_costs]))
    return arrived + emissions, emissions + arrived  # twice, since scan's output must not be its carry


def _log_sum_exp(values: Tensor) -> Tensor:
    highest = values.detach().amax(dim=0)
    return highest + (values - highest).exp().sum(dim=0).log()
