"""From a group of utterances or chunks to padded arrays."""

import zlib
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from asrpipe.config.train import SpecAugmentConfig
from asrpipe.data.augment import spec_augment
from asrpipe.data.dataset import Dataset
from asrpipe.data.labels import NO_LABEL, FrameLabels
from asrpipe.data.sampler import Group, Shape, Window


class HostBatch(NamedTuple):
    """Rows beyond `utterances` only fill a shape, and have length 0."""

    features: np.ndarray  # [rows, frames, dim]
    lengths: np.ndarray  # [rows]
    labels: dict[str, tuple[np.ndarray, np.ndarray]]  # by kind: [rows, labels], and how many each row has
    utterances: np.ndarray
    window: Window | None = None


class _Held(NamedTuple):
    features: np.ndarray
    labels: dict[str, np.ndarray]


@dataclass
class BatchMaker:
    dataset: Dataset
    augment: SpecAugmentConfig | None = None
    seed: int = 0
    buffer_frames: int = 0
    held_frames: int = 0
    _held: OrderedDict[tuple[int, int], _Held] = field(default_factory=OrderedDict)

    def __call__(self, order: tuple[Sequence[Group], int]) -> list[HostBatch]:
        groups, epoch = order
        return [self.make(group, epoch) for group in groups]

    def make(self, group: Group, epoch: int = 0) -> HostBatch:
        return self._chunks(group, epoch) if group.window else self._utterances(group, epoch)

    def _features(self, index: int, epoch: int) -> np.ndarray:
        store = self.dataset.store
        features = store.load(index)
        if self.augment:  # seeded by the utterance, so that neither batching nor workers nor a resume changes its masks
            seed = (self.seed, epoch, zlib.crc32(store.keys[index].encode()))
            spec_augment(features, self.augment, store.dim, store.config, seed)
        return features

    def _utterances(self, group: Group, epoch: int) -> HostBatch:
        store, utterances = self.dataset.store, group.utterances
        frames = store.frames[utterances]
        rows, width, longest = group.shape or Shape(max(len(utterances), 1), frames.max(initial=1), 0)
        features = np.zeros((rows, width, store.input_dim), np.float32)
        for row, index in enumerate(utterances.tolist()):
            features[row, : frames[row]] = self._features(index, epoch)
        labels = {}
        for kind, source in self.dataset.labels.items():
            counts = source.counts[utterances]
            size = (
                -(-width // source.subsampling) if isinstance(source, FrameLabels) else longest or counts.max(initial=1)
            )
            padded = np.full((rows, size), source.padding, np.int64)
            for row, index in enumerate(utterances.tolist()):
                padded[row, : counts[row]] = source[index]
            labels[kind] = padded, _in_rows(counts, rows)
        return HostBatch(features, _in_rows(frames, rows), labels, utterances)

    def _chunks(self, group: Group, epoch: int) -> HostBatch:
        """Beyond an utterance's ends, features are zero and frames have no label."""
        window, shape, starts = group.window, group.shape, group.starts
        main = self.dataset.main_labels
        assert window and shape and starts is not None and isinstance(main, FrameLabels)
        features = np.zeros((shape.rows, shape.frames, self.dataset.store.input_dim), np.float32)
        labels = {
            kind: np.full((shape.rows, window.frames // main.subsampling), NO_LABEL) for kind in self.dataset.labels
        }
        for row, (index, start) in enumerate(zip(group.utterances.tolist(), starts.tolist(), strict=True)):
            held = self._hold(index, epoch)
            _copy_from(held.features, start - window.left, features[row])
            for kind, padded in labels.items():
                _copy_from(held.labels[kind], start // main.subsampling, padded[row])
        counted = {kind: (padded, np.count_nonzero(padded >= 0, axis=1)) for kind, padded in labels.items()}
        lengths = _in_rows(np.full(len(starts), shape.frames), shape.rows)
        return HostBatch(features, lengths, counted, group.utterances, window)

    def _hold(self, index: int, epoch: int) -> _Held:
        """The oldest utterances make room, so each is read once for its buffer."""
        if (held := self._held.get((index, epoch))) is None:
            while self.held_frames > self.buffer_frames:
                self.held_frames -= len(self._held.popitem(last=False)[1].features)
            labels = {kind: source[index].astype(np.int32) for kind, source in self.dataset.labels.items()}
            held = self._held[index, epoch] = _Held(self._features(index, epoch), labels)
            self.held_frames += len(held.features)
        return held


def _in_rows(values: np.ndarray, rows: int) -> np.ndarray:
    padded = np.zeros(rows, np.int64)
    padded[: len(values)] = values
    return padded


def _copy_from(source: np.ndarray, start: int, target: np.ndarray) -> None:
    part = source[max(start, 0) : max(start + len(target), 0)]
    target[max(-start, 0) :][: len(part)] = part
