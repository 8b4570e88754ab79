"""The base of the heads that are trained and searched jointly with CTC."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from asrpipe.data.labels import Labels
from asrpipe.metrics.stats import Stat
from asrpipe.models.batch import Batch
from asrpipe.models.heads.base import Head, HeadSetup
from asrpipe.models.heads.ctc import CtcHead


class JointHead(Head):
    """A head whose classes depend on the labels so far, so that a part of its network runs in the loss and the search.

    A frame of its output holds all that this part needs: the main head's CTC scores, and then a state of `dim` numbers.
    """

    why_untrainable = CtcHead.why_untrainable

    def __init__(self, setup: HeadSetup, dim: int) -> None:
        super().__init__(setup)
        self.to_states = nn.Linear(setup.encoder.output_dim, dim)
        self._widths = [setup.num_classes, dim]

    def can_train(self, labels: Labels, frames: np.ndarray) -> np.ndarray:
        return self.output_lengths(frames) >= labels.min_frames

    def forward(self, hidden: Tensor) -> Tensor:
        return self.to_states(hidden)

    def with_main_logits(self, logits: Tensor, main_logits: Tensor) -> Tensor:
        return torch.cat([main_logits.detach(), logits], dim=2)

    def compute_loss(self, logits: Tensor, lengths: Tensor, batch: Batch) -> tuple[Tensor, dict[str, Stat]]:
        ctc_log_probs, states = self._split(logits)
        return self.joint_loss(states, ctc_log_probs, lengths, batch)

    @abstractmethod
    def joint_loss(
        self, states: Tensor, ctc_log_probs: Tensor, lengths: Tensor, batch: Batch
    ) -> tuple[Tensor, dict[str, Stat]]:
        """The loss from [rows, frames, dim] and [rows, frames, classes]. The second has no gradient."""

    def search_scores(self, logits: Tensor) -> Tensor:
        ctc_log_probs, states = self._split(logits)
        return torch.cat([ctc_log_probs, states.float()], dim=2)

    def search_weights(self) -> dict[str, np.ndarray]:
        weights = self.state_dict()
        in_search = [name for name in weights if not name.startswith(("to_states.", "norm."))]
        return {name: weights[name].cpu().numpy().copy() for name in in_search}

    def _split(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        ctc_logits, states = logits.split(self._widths, dim=2)
        return ctc_logits.detach().float().log_softmax(dim=2), states


def precision_of(states: Tensor) -> torch.autocast:
    """Losses are computed outside autocast. This brings back the precision that the encoder ran in."""
    is_half = states.dtype in (torch.float16, torch.bfloat16)
    return torch.autocast(states.device.type, states.dtype if is_half else torch.bfloat16, enabled=is_half)
