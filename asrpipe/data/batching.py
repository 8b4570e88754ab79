"""From a group of utterances or chunks to padded arrays."""

import math
import zlib
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from asrpipe.config.train import SpecAugmentConfig
from asrpipe.data.augment import spec_augment
from asrpipe.data.dataset import Dataset
from asrpipe.data.labels import NO_LABEL
from asrpipe.data.sampler import BatchPlan, BatchShape, ChunkWindow


class HostBatch(NamedTuple):
    """A batch as NumPy arrays. Rows beyond `utterances` only fill a fixed shape, and have length 0."""

    features: np.ndarray  # [rows, frames, dim]
    lengths: np.ndarray  # [rows]
    labels: dict[str, tuple[np.ndarray, np.ndarray]]  # by head: [rows, labels], and how many each row has
    utterances: np.ndarray  # their numbers in the feature store
    window: ChunkWindow | None = None


class _BufferedUtterance(NamedTuple):
    """An utterance that is kept in memory while chunks are cut from it."""

    features: np.ndarray
    labels: dict[str, np.ndarray]


@dataclass
class BatchMaker:
    """Loads, augments and pads the members of a group. For chunks, it keeps `buffer_frames` of utterances in memory."""

    dataset: Dataset
    augment: SpecAugmentConfig | None = None
    seed: int = 0
    buffer_frames: int = 0
    held_frames: int = 0
    _buffer: OrderedDict[tuple[int, int], _BufferedUtterance] = field(default_factory=OrderedDict)

    def __call__(self, request: tuple[Sequence[BatchPlan], int]) -> list[HostBatch]:
        """Make the batches of some groups in an epoch. This is the work of a loader process."""
        groups, epoch = request
        return [self.make(group, epoch) for group in groups]

    def make(self, group: BatchPlan, epoch: int = 0) -> HostBatch:
        return self._batch_of_chunks(group, epoch) if group.window else self._batch_of_utterances(group, epoch)

    def _features(self, index: int, epoch: int) -> np.ndarray:
        store = self.dataset.store
        features = store.load(index)
        if self.augment:  # seeded by the utterance, so that neither batching nor workers nor a resume changes its masks
            seed = (self.seed, epoch, zlib.crc32(store.keys[index].encode()))
            spec_augment(features, self.augment, store.dim, store.config, seed)
        return features

    def _batch_of_utterances(self, group: BatchPlan, epoch: int) -> HostBatch:
        store = self.dataset.store
        utterances = group.utterances
        frames = store.frames[utterances]
        shape = group.shape or BatchShape(rows=max(len(utterances), 1), frames=frames.max(initial=1), labels=0)
        features = np.zeros((shape.rows, shape.frames, store.input_dim), np.float32)
        for row, index in enumerate(utterances.tolist()):
            features[row, : frames[row]] = self._features(index, epoch)
        padded_labels = {}
        for head, labels in self.dataset.labels.items():
            counts = labels.counts[utterances]
            if labels.subsampling:
                width = math.ceil(shape.frames / labels.subsampling)
            else:
                width = shape.labels or counts.max(initial=1)
            padded = np.full((shape.rows, width), labels.padding, np.int64)
            for row, index in enumerate(utterances.tolist()):
                padded[row, : counts[row]] = labels[index]
            padded_labels[head] = (padded, _padded_to(shape.rows, counts))
        return HostBatch(features, _padded_to(shape.rows, frames), padded_labels, utterances)

    def _batch_of_chunks(self, group: BatchPlan, epoch: int) -> HostBatch:
        """Beyond an utterance's ends, features are zero and frames have no label."""
        window, shape, starts = group.window, group.shape, group.starts
        subsampling = self.dataset.main_labels.subsampling
        assert window and shape and starts is not None and subsampling
        features = np.zeros((shape.rows, shape.frames, self.dataset.store.input_dim), np.float32)
        labels = {head: np.full((shape.rows, window.frames // subsampling), NO_LABEL) for head in self.dataset.labels}
        for row, (index, start) in enumerate(zip(group.utterances.tolist(), starts.tolist(), strict=True)):
            utterance = self._buffered(index, epoch)
            _copy_overlap(utterance.features, start - window.left, features[row])
            for head, padded in labels.items():
                _copy_overlap(utterance.labels[head], start // subsampling, padded[row])
        with_counts = {head: (padded, np.count_nonzero(padded >= 0, axis=1)) for head, padded in labels.items()}
        lengths = _padded_to(shape.rows, np.full(len(starts), shape.frames))
        return HostBatch(features, lengths, with_counts, group.utterances, window)

    def _buffered(self, index: int, epoch: int) -> _BufferedUtterance:
        """An utterance, read only once for its buffer. The oldest ones make room for it."""
        if (index, epoch) not in self._buffer:
            while self.held_frames > self.buffer_frames:
                _, oldest = self._buffer.popitem(last=False)
                self.held_frames -= len(oldest.features)
            features = self._features(index, epoch)
            labels = {head: labels[index].astype(np.int32) for head, labels in self.dataset.labels.items()}
            self._buffer[index, epoch] = _BufferedUtterance(features, labels)
            self.held_frames += len(features)
        return self._buffer[index, epoch]


def _padded_to(rows: int, values: np.ndarray) -> np.ndarray:
    padded = np.zeros(rows, np.int64)
    padded[: len(values)] = values
    return padded


def _copy_overlap(source: np.ndarray, start: int, target: np.ndarray) -> None:
    """Fill `target` from `source[start:]`. Where that lies outside the source, the target stays as it is."""
    overlap = source[max(start, 0) : max(start + len(target), 0)]
    offset = max(-start, 0)
    target[offset : offset + len(overlap)] = overlap
