"""The phases of a run: stretches of epochs that each have a criterion of their own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from asrpipe.config.align import PriorsConfig
from asrpipe.config.train import MmiConfig
from asrpipe.lang.classes import FrameClasses
from asrpipe.metrics.stats import Mean, Stat
from asrpipe.models.batch import ModelBatch
from asrpipe.models.losses import divergence_of_views
from asrpipe.models.mmi import MmiLoss, label_bigram
from asrpipe.models.model import Model
from asrpipe.progress import log
from asrpipe.recognition.card import ModelCard
from asrpipe.training.updates import UpdateLoader

BIGRAM_UTTERANCES = 10_000  # at most, spread over the training set

Criterion = Callable[[dict[str, Tensor], ModelBatch], tuple[Tensor, dict[str, Stat]]]


@dataclass
class Phase:
    """The epochs from `first_epoch` until the next phase begins. This base class trains on the heads' own losses."""

    model: Model
    first_epoch: int

    spoils_frame_metrics = False
    """Whether its epochs are better in words, although worse in every validation metric but the WER."""

    def criterion(self) -> Criterion:
        """The function from logits and a batch to the loss and its metrics. It is asked for when an epoch begins."""
        return self.model.criterion


@dataclass
class ConsistencyPhase(Phase):
    """Training on two views of each utterance, each of which learns from the other's output (Yao et al., 2025)."""

    weight: float

    def criterion(self) -> Criterion:
        head = self.model.main_head

        def consistent_criterion(logits: dict[str, Tensor], batch: ModelBatch) -> tuple[Tensor, dict[str, Stat]]:
            heads_loss, stats = self.model.criterion(logits, batch)
            divergence = divergence_of_views(logits[head.name].float(), head.output_lengths(batch.lengths))
            _, counts = batch.labels[head.name]
            loss = (heads_loss + self.weight * divergence) / 2  # the trainer counts the labels of one view
            return loss, stats | {"consistency_loss": Mean(divergence, counts.sum())}

        return consistent_criterion


@dataclass
class MmiPhase(Phase):
    """Sequence training of a hybrid's main head with lattice-free MMI, beside the heads' own losses."""

    config: MmiConfig
    classes: FrameClasses
    updates: UpdateLoader
    subsampling: int  # each score stands for this many feature frames

    spoils_frame_metrics = True

    @cached_property
    def _mmi(self) -> MmiLoss:
        utterances = self.updates.utterances
        sample = utterances[:: 1 + len(utterances) // BIGRAM_UTTERANCES]
        labels = self.updates.dataset.main_labels
        bigram = label_bigram((labels[index] for index in sample), len(self.classes.symbols))
        log_priors = self.classes.log_priors(PriorsConfig())
        acoustic_scale = self.config.acoustic_scale * self.subsampling
        return MmiLoss(bigram, log_priors, acoustic_scale, self.updates.device.torch, self.config.native)

    def criterion(self) -> Criterion:
        mmi = self._mmi
        head = self.model.main_head.name

        def sequence_criterion(logits: dict[str, Tensor], batch: ModelBatch) -> tuple[Tensor, dict[str, Stat]]:
            labels, counts = batch.labels[head]
            heads_loss, stats = self.model.criterion(logits, batch)
            mmi_loss = mmi(logits[head].float(), labels)
            return mmi_loss + self.config.heads_weight * heads_loss, stats | {"mmi_loss": Mean(mmi_loss, counts.sum())}

        return sequence_criterion


def plan_phases(card: ModelCard, model: Model, updates: UpdateLoader) -> list[Phase]:
    """The phases of a run, in their order."""
    config, classes = card.config.train, card.main_classes
    phases = [ConsistencyPhase(model, 1, config.consistency) if config.consistency else Phase(model, first_epoch=1)]
    if config.mmi:
        assert isinstance(classes, FrameClasses)
        first_epoch = max(1, config.num_epochs - config.mmi.epochs + 1)
        if first_epoch == 1 and not config.init:
            log.info("  every epoch is one of MMI. For a start with cross-entropy alone, lower train.mmi.epochs")
        phases.append(MmiPhase(model, first_epoch, config.mmi, classes, updates, card.config.label_subsampling))
    return phases


def phase_of(epoch: int, phases: Sequence[Phase]) -> Phase:
    """The last phase that has begun by this epoch."""
    return next(phase for phase in reversed(phases) if phase.first_epoch <= epoch)
