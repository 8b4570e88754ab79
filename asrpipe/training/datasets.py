"""The training and dev sets as a model's heads see them."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from asrpipe.data.dataset import Dataset
from asrpipe.data.labels import LabelSource
from asrpipe.errors import InputError, some_of
from asrpipe.features.store import FeatureStore
from asrpipe.models.model import Model
from asrpipe.progress import log
from asrpipe.recognition.card import ModelCard
from asrpipe.training.job import TrainJob


def open_dataset(job: TrainJob, card: ModelCard, model: Model, set_name: str) -> Dataset:
    """A set's features, with the labels that each head opens for itself."""
    store = FeatureStore(job.features[set_name], card.config.features, card.feature_stats)
    return with_labels(store, job.labels, card, model, set_name)


def with_labels(
    store: FeatureStore, folders: Mapping[str, Path], card: ModelCard, model: Model, set_name: str
) -> Dataset:
    """The same for a store that is open. `folders` has the folder of each kind of labels."""
    labels = {}
    for name, head in model.named_heads.items():
        kind = head.config.label_kind
        labels[name] = head.open_labels(LabelSource(store, folders[kind], set_name, card.classes[kind]))
    return Dataset(store, labels)


def has_loss(dataset: Dataset, model: Model) -> np.ndarray:
    """For each utterance, whether every head can train on it."""
    return np.all(list(_verdicts(dataset, model).values()), axis=0)


def usable_for_training(dataset: Dataset, model: Model, max_dropped: float) -> np.ndarray:
    """The numbers of the utterances that have a loss. The rest are reported, or refused if they are too many."""
    verdicts = _verdicts(dataset, model)
    is_usable = np.all(list(verdicts.values()), axis=0)
    if dropped := [dataset.store.keys[index] for index in np.flatnonzero(~is_usable)]:
        causes = {model.named_heads[name].why_untrainable for name, verdict in verdicts.items() if not verdict.all()}
        problem = (
            f"{len(dropped)} of {len(is_usable)} training utterances have {', or '.join(sorted(causes))}: "
            f"{some_of(dropped)}"
        )
        if len(dropped) > max_dropped * len(is_usable) or not is_usable.any():
            raise InputError(
                f"{problem}. Check their transcripts, lower model.encoder.subsampling, or raise train.max_dropped."
            )
        log.warning("%s. They are left out.", problem)
    return np.flatnonzero(is_usable)


def _verdicts(dataset: Dataset, model: Model) -> dict[str, np.ndarray]:
    frames = dataset.store.frames
    return {name: head.can_train(dataset.labels[name], frames) for name, head in model.named_heads.items()}
