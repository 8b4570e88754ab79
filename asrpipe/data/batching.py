"""From a group of utterances or chunks to padded arrays."""

import math
import zlib
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from asrpipe.config.train import DistortConfig, SpecAugmentConfig
from asrpipe.data.augment import Augmenter
from asrpipe.data.dataset import Dataset
from asrpipe.data.distort import vary_spectrum, vary_tempo
from asrpipe.data.labels import NO_LABEL
from asrpipe.data.sampler import BatchPlan, BatchShape, ChunkWindow
from asrpipe.data.spec_augment import spec_augment

_SECOND_MASKS, _TEMPO, _SPECTRUM, _SURROUNDINGS = 1, 2, 3, 4  # these tell the random draws of one utterance apart


class HostBatch(NamedTuple):
    """A batch as NumPy arrays. Rows beyond `utterances` only fill a fixed shape, and have length 0.

    In a batch of two views, all the rows come a second time, augmented differently.
    """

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
    distort: DistortConfig | None = None
    two_views: bool = False
    augmenter: Augmenter | None = None
    held_frames: int = 0
    _buffer: OrderedDict[tuple[int, int], _BufferedUtterance] = field(default_factory=OrderedDict)

    def __call__(self, request: tuple[Sequence[BatchPlan], int]) -> list[HostBatch]:
        """Make the batches of some groups in an epoch. This is the work of a loader process."""
        groups, epoch = request
        return [self.make(group, epoch) for group in groups]

    def make(self, group: BatchPlan, epoch: int = 0) -> HostBatch:
        if group.window:
            return self._batch_of_chunks(group, epoch)
        batch = self._batch_of_utterances(group, epoch, view=0)
        return _joined(batch, self._batch_of_utterances(group, epoch, view=1)) if self.two_views else batch

    def _features(self, index: int, epoch: int, view: int = 0) -> np.ndarray:
        store = self.dataset.store
        # Seeded by the utterance, so that neither batching nor workers nor a resume changes its augmentation.
        seed = (self.seed, epoch, zlib.crc32(store.keys[index].encode()))
        features = self.augmenter.load(index, (*seed, _SURROUNDINGS, view)) if self.augmenter else store.load(index)
        if self.distort and len(features):
            if not any(labels.subsampling for labels in self.dataset.labels.values()):  # frame labels would not follow
                features = vary_tempo(features, self.distort, (*seed, _TEMPO))  # the same in both views
            features = vary_spectrum(features, self.distort, store.config, (*seed, _SPECTRUM, view))
        if self.augment:
            spec_augment(features, self.augment, store.dim, store.config, (*seed, _SECOND_MASKS) if view else seed)
        return features

    def _batch_of_utterances(self, group: BatchPlan, epoch: int, view: int) -> HostBatch:
        store = self.dataset.store
        utterances = group.utterances
        frames = store.frames[utterances]
        shape = group.shape or BatchShape(rows=max(len(utterances), 1), frames=frames.max(initial=1), labels=0)
        features = np.zeros((shape.rows, shape.frames, store.input_dim), np.float32)
        for row, index in enumerate(utterances.tolist()):
            features[row, : frames[row]] = self._features(index, epoch, view)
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


def _joined(first: HostBatch, second: HostBatch) -> HostBatch:
    """Two views of the same utterances as one batch."""
    labels = {head: (np.tile(values, (2, 1)), np.tile(counts, 2)) for head, (values, counts) in first.labels.items()}
    features = np.concatenate([first.features, second.features])
    return HostBatch(features, np.tile(first.lengths, 2), labels, first.utterances)


def _padded_to(rows: int, values: np.ndarray) -> np.ndarray:
    padded = np.zeros(rows, np.int64)
    padded[: len(values)] = values
    return padded


def _copy_overlap(source: np.ndarray, start: int, target: np.ndarray) -> None:
    """Fill `target` from `source[start:]`. Where that lies outside the source, the target stays as it is."""
    overlap = source[max(start, 0) : max(start + len(target), 0)]
    offset = max(-start, 0)
    target[offset : offset + len(overlap)] = overlap
