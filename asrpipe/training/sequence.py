"""The criterion of `train.mmi`'s epochs."""

from collections.abc import Callable

from torch import Tensor

from asrpipe.config.align import PriorsConfig
from asrpipe.lang.classes import FrameClasses
from asrpipe.metrics.stats import Mean, Stat
from asrpipe.models.batch import ModelBatch
from asrpipe.models.mmi import Mmi, label_bigram
from asrpipe.models.model import Model
from asrpipe.training.checkpoint import ModelCard
from asrpipe.training.updates import Updates

BIGRAM_UTTERANCES = 10_000  # at most, spread over the training set

Criterion = Callable[[dict[str, Tensor], ModelBatch], tuple[Tensor, dict[str, Stat]]]


class SequenceCriterion:
    def __init__(self, model: Model, card: ModelCard, updates: Updates) -> None:
        config, classes, labels = card.config.train.mmi, card.main_classes, updates.dataset.main_labels
        assert config and isinstance(classes, FrameClasses)
        sample = updates.utterances[:: 1 + len(updates.utterances) // BIGRAM_UTTERANCES]
        bigram = label_bigram((labels[index] for index in sample), len(classes.symbols))
        self._mmi = Mmi(bigram, classes.log_priors(PriorsConfig()), config.acoustic_scale, updates.device.torch)
        self._model, self._heads_weight = model, config.heads_weight

    def __call__(self, logits: dict[str, Tensor], batch: ModelBatch) -> tuple[Tensor, dict[str, Stat]]:
        head = self._model.head[self._model.main_head]
        labels, counts = batch.labels[head.kind]
        loss, stats = self._model.criterion(logits, batch)
        mmi = self._mmi(logits[head.name].float(), labels)
        return mmi + self._heads_weight * loss, stats | {"mmi_loss": Mean(mmi, counts.sum())}
