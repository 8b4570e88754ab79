"""The loss of a transducer that gives one label or one blank on each frame (Tripathi et al., 2019).

A path through a row's lattice is at a place in the transcript. On each frame it stays there by a blank, or advances
by the next label. `stay` and `advance` have the log-probabilities of those arcs, as [rows, frames, places].
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from asrpipe.models.batch import frame_mask
from asrpipe.models.ctc import LOG_ZERO
from asrpipe.models.transducer_recursions import recursion_for


class ArcPosteriors(NamedTuple):
    """The share of a row's probability that goes through each arc, and the logarithm of that probability."""

    stay: Tensor
    advance: Tensor
    log_likelihoods: Tensor


def transducer_losses(stay: Tensor, advance: Tensor, lengths: Tensor, label_lengths: Tensor) -> Tensor:
    """Each row's negative log-likelihood, and 0 for an empty row."""
    posteriors = arc_posteriors(stay.detach(), advance.detach(), lengths, label_lengths)
    # This is 0, with the log-likelihood's gradient.
    gradient_carrier = posteriors.stay * (stay - stay.detach()) + posteriors.advance * (advance - advance.detach())
    return -(posteriors.log_likelihoods + gradient_carrier.sum(dim=(1, 2)))


def arc_posteriors(stay: Tensor, advance: Tensor, lengths: Tensor, label_lengths: Tensor) -> ArcPosteriors:
    """The forward-backward algorithm. The backward recursion is the forward one with time and places reversed."""
    is_real = frame_mask(lengths, stay.shape[1])[:, :, None]
    stay = torch.where(is_real, stay, 0.0)  # a path waits through the padding
    advance = torch.where(is_real, advance, LOG_ZERO)
    places = torch.arange(stay.shape[2], device=stay.device)
    start, end = (
        torch.where(places == place[:, None], 0.0, LOG_ZERO).to(stay.dtype)
        for place in (torch.zeros_like(label_lengths), label_lengths)
    )

    arrive = F.pad(advance, (1, 0), value=LOG_ZERO)[:, :, :-1]
    alphas, reversed_betas = recursion_for(stay.device)(
        torch.cat([start, end.flip(1)]), torch.cat([stay, stay.flip(1, 2)]), torch.cat([arrive, advance.flip(1, 2)])
    ).chunk(2)
    betas = reversed_betas.flip(1, 2)  # of what follows each frame
    betas_of_next_place = F.pad(betas, (0, 1), value=LOG_ZERO)[:, :, 1:]

    through_arcs = torch.cat([alphas + stay + betas, alphas + advance + betas_of_next_place], dim=2)
    stay_posteriors, advance_posteriors = (through_arcs.softmax(dim=2) * is_real).chunk(2, dim=2)
    return ArcPosteriors(stay_posteriors, advance_posteriors, through_arcs[:, 0].logsumexp(dim=1))
