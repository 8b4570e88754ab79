"""The transducer. decoding/transducer_search.py runs the same predictor and joiner a frame at a time."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrpipe.config.heads import TransducerHeadConfig
from asrpipe.lang.units import BLANK_ID
from asrpipe.metrics.stats import Stat
from asrpipe.models.batch import Batch
from asrpipe.models.ctc import LOG_ZERO, log_sum_exp
from asrpipe.models.heads.base import HeadSetup
from asrpipe.models.heads.joint import JointHead, precision_of
from asrpipe.models.transducer_loss import arc_posteriors, transducer_losses


class TransducerHead(JointHead):
    """A transducer with a stateless predictor (Ghodsi et al., 2020), which gives a label or a blank on each frame.

    Its loss is pruned (Kuang et al., 2022): on a frame, the joiner runs only for a `band` of places in the transcript.
    The band follows CTC's alignment, so no second joiner has to be trained to find it.
    """

    def __init__(self, setup: HeadSetup) -> None:
        config = setup.config
        assert isinstance(config, TransducerHeadConfig)
        super().__init__(setup, config.dim)
        self.embeddings = nn.ModuleList(nn.Embedding(setup.num_classes, config.dim) for _ in range(config.context))
        self.dropout = nn.Dropout(config.dropout)
        self.predictor = nn.Linear(config.dim, config.dim)
        self.joiner = nn.Linear(config.dim, setup.num_classes)
        self._band = config.band
        for weights in self.embeddings.parameters():
            nn.init.normal_(weights, std=config.context**-0.5)  # so that their sum has a variance of 1

    def predict(self, labels: Tensor) -> Tensor:
        """[rows, places, dim]. There is a place before each label, and one after the last."""
        places = labels.shape[1] + 1
        embedded = [
            embedding(F.pad(labels, (steps_back, 0), value=BLANK_ID)[:, :places])
            for steps_back, embedding in enumerate(self.embeddings, start=1)
        ]
        return self.predictor(self.dropout(F.relu(torch.stack(embedded).sum(dim=0))))

    def join(self, states: Tensor, predictions: Tensor) -> Tensor:
        """The log-probabilities of the classes."""
        return self.joiner(torch.tanh(states + predictions)).float().log_softmax(dim=-1)

    def joint_loss(
        self, states: Tensor, ctc_log_probs: Tensor, lengths: Tensor, batch: Batch
    ) -> tuple[Tensor, dict[str, Stat]]:
        next_labels = F.pad(batch.labels, (0, 1))  # [rows, places]
        rows, places = next_labels.shape
        band = self._band_places(ctc_log_probs, lengths, batch)  # [rows, frames, band]
        band_in_batch = band + places * torch.arange(rows, device=band.device)[:, None, None]
        with precision_of(states):
            predictions = F.embedding(band_in_batch, self.predict(batch.labels).flatten(0, 1))
            log_probs = self.join(states[:, :, None], predictions)  # [rows, frames, band, classes]

        band_labels = next_labels.gather(1, band.flatten(1)).view_as(band)
        pruned = log_probs.new_full((rows, states.shape[1], places), LOG_ZERO)
        stay = pruned.scatter(2, band, log_probs[..., BLANK_ID])
        advance = pruned.scatter(2, band, log_probs.gather(3, band_labels[..., None])[..., 0])
        return transducer_losses(stay, advance, lengths, batch.label_lengths).sum(), {}

    def _band_places(self, ctc_log_probs: Tensor, lengths: Tensor, batch: Batch) -> Tensor:
        """The places around the one that CTC expects on each frame. That rises by at most 1, so a path gets through."""
        frames = ctc_log_probs.shape[1]
        last_labels, next_labels = (
            F.pad(batch.labels, ends)[:, None].expand(-1, frames, -1) for ends in ((1, 0), (0, 1))
        )
        blank = ctc_log_probs[:, :, BLANK_ID, None].expand_as(last_labels)
        blank_or_repeat = log_sum_exp(torch.stack([blank, ctc_log_probs.gather(2, last_labels)]))
        posteriors = arc_posteriors(blank_or_repeat, ctc_log_probs.gather(2, next_labels), lengths, batch.label_lengths)
        places = torch.arange(next_labels.shape[2], device=lengths.device)
        expected = ((posteriors.stay + posteriors.advance) * places).sum(dim=2)

        offsets = places[: self._band]
        centred = (expected - (len(offsets) - 1) / 2).round().long()
        last_first = batch.label_lengths[:, None] + 1 - len(offsets)
        return torch.minimum(centred, last_first).clamp(min=0)[:, :, None] + offsets
