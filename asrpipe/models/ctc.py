"""The CTC loss, computed in the way that is fastest on each device."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from asrpipe.lang.units import BLANK_ID
from asrpipe.models.batch import frame_mask

LOG_ZERO = -1e9  # it is finite so that masks can multiply it and gradients stay finite

Recursion = Callable[[Tensor, Tensor, Tensor], Tensor]  # `recursion_by_scan` has the contract


def ctc_losses(
    log_probs: Tensor, lengths: Tensor, labels: Tensor, label_lengths: Tensor, native: bool = False
) -> Tensor:
    """Each row's negative log-likelihood, and 0 for an empty row. `log_probs` is [rows, frames, classes].

    With `native`, it is F.ctc_loss on every device. That reads the lengths on the host, which costs CUDA one wait, but
    takes XLA off the device altogether.
    """
    device = log_probs.device.type
    if device == "xla" and not native:
        return ctc_in_tensors(log_probs, lengths, labels, label_lengths, recursion_by_scan)
    if device == "cpu" and not native and (losses := scaled_ctc(log_probs, lengths, labels, label_lengths)) is not None:
        return losses
    losses = F.ctc_loss(log_probs.transpose(0, 1), labels, lengths.clamp(min=1), label_lengths, reduction="none")
    return losses * (lengths > 0)


def scaled_ctc(log_probs: Tensor, lengths: Tensor, labels: Tensor, label_lengths: Tensor) -> Tensor | None:
    """The losses by `ctc_occupancies`, or None if a row is beyond it."""
    from asrpipe.models.ctc_kernel import ctc_occupancies

    probs = log_probs.detach().double().exp().numpy()
    occupancies = torch.zeros_like(log_probs, memory_format=torch.contiguous_format)
    log_likelihoods = log_probs.new_zeros(len(log_probs))
    for row, (frames, count) in enumerate(zip(lengths.tolist(), label_lengths.tolist(), strict=True)):
        if frames:
            row_labels = labels[row, :count].long().numpy()
            log_likelihoods[row] = ctc_occupancies(probs[row, :frames], row_labels, occupancies[row].numpy())
    gradient_carrier = (occupancies * (log_probs - log_probs.detach())).sum(dim=(1, 2))  # 0, with that gradient
    losses = -(log_likelihoods + gradient_carrier)
    return losses if losses.isfinite().all() else None


def ctc_in_tensors(
    log_probs: Tensor, lengths: Tensor, labels: Tensor, label_lengths: Tensor, recursion: Recursion
) -> Tensor:
    """The losses of `ctc_losses`, by the forward-backward algorithm in plain tensor operations.

    A row has the states blank, label 1, blank, ..., blank. The backward recursion is the forward one with time and
    states reversed, so both run side by side. Autograd never enters the loop, which under SPMD it could not.
    """
    rows, frames, _ = log_probs.shape
    blanks_and_labels = torch.stack([torch.zeros_like(labels), labels], dim=2).flatten(1)  # BLANK_ID is 0
    classes = F.pad(blanks_and_labels, (0, 1), value=BLANK_ID)  # [rows, states]
    emissions = log_probs.gather(2, classes[:, None].expand(-1, frames, -1))  # [rows, frames, states]

    # A path starts in one of the first two states, and ends in one of the last two. Both are [rows, frames, states].
    time = torch.arange(frames, device=classes.device)[:, None]
    state = torch.arange(classes.shape[1], device=classes.device)
    states_to_end = 2 * label_lengths[:, None, None] - state
    is_start = ((time == 0) & (state < 2)).expand(rows, -1, -1)
    is_end = (time == lengths[:, None, None] - 1) & (states_to_end >= 0) & (states_to_end < 2)

    # From here on, an axis of size 2 holds the two directions. A path may skip the blank between unequal labels.
    both_classes = torch.stack([classes, classes.flip(1)], dim=1)  # [rows, 2, states]
    is_label = both_classes != BLANK_ID
    two_states_back = F.pad(both_classes, (2, 0), value=BLANK_ID)[..., :-2]
    may_skip = is_label & (both_classes != two_states_back)

    # The recursion takes and returns [frames, rows, 2, states].
    detached = emissions.detach()
    both_emissions = torch.stack([detached, detached.flip(1, 2)], dim=2).transpose(0, 1)
    entry_mask = _log_mask(torch.stack([is_start, is_end.flip(1, 2)], dim=2)).transpose(0, 1)
    skip_mask = _log_mask(may_skip).expand(frames, -1, -1, -1)
    alpha, reversed_beta = recursion(both_emissions, entry_mask, skip_mask).transpose(0, 1).unbind(dim=2)

    # This is the log-probability of all paths through a frame and state. Alpha and beta both include its emission.
    log_joint = alpha + reversed_beta.flip(1, 2) - detached
    occupancy = log_joint.softmax(dim=2) * frame_mask(lengths, frames)[:, :, None]
    gradient_carrier = (occupancy * (emissions - detached)).sum(dim=(1, 2))  # 0, with the log-likelihood's gradient
    log_likelihood = log_sum_exp(log_joint[:, 0].T)  # over the states of the first frame
    return -(log_likelihood + gradient_carrier) * (lengths > 0)


def _log_mask(allowed: Tensor) -> Tensor:
    return torch.where(allowed, 0.0, LOG_ZERO)


def recursion_by_scan(emissions: Tensor, entry_mask: Tensor, skip_mask: Tensor) -> Tensor:
    """CTC's forward log-probabilities. All tensors are [frames, rows, 2, states].

    It is one XLA loop, which compiles once. Unrolled, each frame would be compiled by itself.
    """
    from torch_xla.experimental.scan import scan

    # scan traces its function with autograd, and fails unless every input requires a gradient.
    initial = torch.full_like(emissions[0], LOG_ZERO).requires_grad_()
    with torch.enable_grad():
        inputs = (emissions.requires_grad_(), entry_mask.requires_grad_(), skip_mask.requires_grad_())
        _, alphas = scan(scan_step, initial, inputs, is_fn_pure=True)
        return alphas.detach()


def scan_step(alpha: Tensor, frame: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """The next frame's alpha, as both the carry and the output. All tensors are [rows, 2, states].

    A state is reached from itself and from the state before. Where the masks are 0 and not LOG_ZERO, it is also
    reached from outside (`entry`), and past a blank from two states before (`skip`).
    """
    emission, entry, skip = frame
    padded = F.pad(alpha, (2, 0), value=LOG_ZERO)
    one_back = padded[..., 1:-1]
    two_back = padded[..., :-2]
    arrived = log_sum_exp(torch.stack([entry, alpha, one_back, two_back + skip]))
    return arrived + emission, emission + arrived  # it is computed twice, since scan's output must not be its carry


def log_sum_exp(values: Tensor) -> Tensor:
    """The logarithm of the sum of the exponentials along the first axis."""
    highest = values.detach().amax(dim=0)
    return highest + (values - highest).exp().sum(dim=0).log()
