"""Which utterances make up each batch. Plans need only lengths, so every rank makes the same one by itself."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from asrpipe.config.train import CurriculumConfig

LENGTH_JITTER = 0.04  # batches get new members every epoch, for this much more padding
FIXED_SHAPES = 4


class Shape(NamedTuple):
    rows: int
    frames: int
    labels: int


class Window(NamedTuple):
    """A chunk's frames, between its contexts."""

    left: int
    frames: int
    right: int


class Group(NamedTuple):
    """The utterances of one batch, and the shape that they are padded to if it must be a fixed one."""

    utterances: np.ndarray
    shape: Shape | None = None
    starts: np.ndarray | None = None  # for chunks: the frame of its utterance on which each begins
    window: Window | None = None

    def split(self, parts: int, row_multiple: int = 1) -> list["Group"]:
        """Parts may be empty."""
        shape = self.shape
        if shape:
            shape = shape._replace(rows=-(-shape.rows // (parts * row_multiple)) * row_multiple)
        starts = [None if self.starts is None else self.starts[part::parts] for part in range(parts)]
        return [Group(self.utterances[part::parts], shape, starts[part], self.window) for part in range(parts)]


@dataclass(frozen=True)
class Sampler:
    """Batches of utterances of like length, each within `limit` padded frames unless it is one utterance."""

    frames: np.ndarray
    limit: int
    shapes: list[Shape] | None = None

    def in_order(self, utterances: np.ndarray) -> list[Group]:
        """Longest first."""
        return self._pack(utterances[np.argsort(-self.frames[utterances], kind="stable")])

    def shuffled(self, utterances: np.ndarray, seed: int, epoch: int) -> list[Group]:
        chance = np.random.default_rng((seed, epoch))
        jittered = self.frames[utterances] * chance.uniform(1 - LENGTH_JITTER, 1 + LENGTH_JITTER, len(utterances))
        groups = self._pack(utterances[np.argsort(-jittered, kind="stable")])
        order = chance.permutation(len(groups)).tolist()
        if epoch == 1:  # if the longest utterance is too much for the memory, learn it now
            worst = max(order, key=lambda number: self.frames[groups[number].utterances].max())
            order.sort(key=lambda number: number != worst)
        return [groups[number] for number in order]

    def _pack(self, utterances: np.ndarray) -> list[Group]:
        if self.shapes:
            return self._pack_into_shapes(utterances, self.shapes)
        groups, start, longest = [], 0, 0
        for position, frames in enumerate(self.frames[utterances].tolist()):
            if position > start and max(longest, frames) * (position - start + 1) > self.limit:
                groups.append(Group(utterances[start:position]))
                start, longest = position, 0
            longest = max(longest, frames)
        return [*groups, Group(utterances[start:])] if len(utterances) else []

    def _pack_into_shapes(self, utterances: np.ndarray, shapes: list[Shape]) -> list[Group]:
        buckets = np.searchsorted([shape.frames for shape in shapes], self.frames[utterances])
        groups = []
        for bucket, shape in reversed(list(enumerate(shapes))):
            members = utterances[buckets == bucket]
            groups += [
                Group(members[start : start + shape.rows], shape) for start in range(0, len(members), shape.rows)
            ]
        return groups


def fixed_shapes(frames: np.ndarray, label_counts: np.ndarray, limit: int) -> list[Shape]:
    """A few shapes for compiling devices. Each next length is the one that saves the most padding."""
    lengths = np.sort(np.maximum(frames, 1))
    bounds = lengths[-1:]
    for _ in range(FIXED_SHAPES - 1):
        bucket = np.searchsorted(bounds, lengths)
        shorter_in_bucket = np.arange(1, len(lengths) + 1) - np.searchsorted(bucket, bucket)
        bounds = np.union1d(bounds, lengths[np.argmax(shorter_in_bucket * (bounds[bucket] - lengths))])
    bucket = np.searchsorted(bounds, frames)
    members = [label_counts[bucket == number] for number in range(len(bounds))]
    return [
        Shape(max(1, min(limit // bound, len(counts))), bound, max(1, int(counts.max())))
        for bound, counts in zip(bounds.tolist(), members, strict=True)
    ]


def curriculum_limit(config: CurriculumConfig | None, epoch: int) -> float:
    """The most frames that an utterance may have in this epoch, counted from 1."""
    if config is None:
        return np.inf
    with np.errstate(over="ignore"):
        return min(config.start * np.float64(config.factor) ** (epoch - 1), config.cap or np.inf)
