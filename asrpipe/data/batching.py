"""From a group of utterances to padded arrays."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from asrpipe.config.train import SpecAugmentConfig
from asrpipe.data.augment import spec_augment
from asrpipe.data.dataset import Dataset
from asrpipe.data.sampler import Group, Shape


class HostBatch(NamedTuple):
    """Rows beyond `utterances` only fill a shape, and have length 0."""

    features: np.ndarray  # [rows, frames, dim]
    lengths: np.ndarray  # [rows]
    labels: np.ndarray  # [rows, labels]
    label_lengths: np.ndarray  # [rows]
    utterances: np.ndarray


@dataclass(frozen=True)
class BatchMaker:
    dataset: Dataset
    augment: SpecAugmentConfig | None = None
    seed: int = 0

    def __call__(self, order: tuple[Sequence[Group], int]) -> list[HostBatch]:
        groups, epoch = order
        return [self.make(group, epoch) for group in groups]

    def make(self, group: Group, epoch: int = 0) -> HostBatch:
        store, utterances = self.dataset.store, group.utterances
        frames, label_counts = store.frames[utterances], self.dataset.label_counts[utterances]
        shape = group.shape or Shape(max(len(utterances), 1), frames.max(initial=1), label_counts.max(initial=1))
        batch = HostBatch(
            np.zeros((shape.rows, shape.frames, store.config.input_dim), np.float32),
            np.zeros(shape.rows, np.int64),
            np.zeros((shape.rows, shape.labels), np.int64),
            np.zeros(shape.rows, np.int64),
            utterances,
        )
        batch.lengths[: len(utterances)], batch.label_lengths[: len(utterances)] = frames, label_counts
        for row, index in enumerate(utterances.tolist()):
            features = batch.features[row, : frames[row]]
            features[:] = store.load(index)
            batch.labels[row, : label_counts[row]] = self.dataset.labels[index]
            if self.augment:
                # Seeded by the utterance, so that neither batching nor workers nor a resume changes its masks.
                spec_augment(
                    features, self.augment, store.config, (self.seed, epoch, zlib.crc32(store.keys[index].encode()))
                )
        return batch
