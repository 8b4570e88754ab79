"""Which utterances make up each batch. Plans need only lengths, so every rank makes the same one by itself."""

from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from asrpipe.config.train import CurriculumConfig

LENGTH_JITTER = 0.04  # batches get new members every epoch, for this much more padding
MAX_FIXED_SHAPES = 4

Integers = TypeVar("Integers", int, np.ndarray)


def ceil_div(dividend: Integers, divisor: int) -> Integers:
    """Integer division that rounds up."""
    return (dividend + divisor - 1) // divisor  # not by negating, since an exported network rounds towards zero


class BatchShape(NamedTuple):
    """The size that a batch is padded to: its rows, and the frames and labels of each."""

    rows: int
    frames: int
    labels: int


class ChunkWindow(NamedTuple):
    """The layout of a chunk, in frames: its left context, the frames that have labels, and its right context."""

    left: int
    frames: int
    right: int


class BatchPlan(NamedTuple):
    """The plan of one batch: its utterances, and the shape that they are padded to if it must be a fixed one."""

    utterances: np.ndarray  # [rows] of indices
    shape: BatchShape | None = None
    starts: np.ndarray | None = None  # for chunks: the frame of its utterance on which each begins
    window: ChunkWindow | None = None

    def split(self, parts: int, row_multiple: int = 1) -> list["BatchPlan"]:
        """Deal the rows out to `parts` groups, some of which may be empty.

        A fixed shape shrinks with them, to a multiple of `row_multiple` rows.
        """
        shape = self.shape
        if shape:
            shape = shape._replace(rows=ceil_div(shape.rows, parts * row_multiple) * row_multiple)
        groups = []
        for part in range(parts):
            starts = None if self.starts is None else self.starts[part::parts]
            groups.append(BatchPlan(self.utterances[part::parts], shape, starts, self.window))
        return groups


@dataclass(frozen=True)
class Sampler:
    """A planner of batches, which puts utterances of similar length together."""

    frames: np.ndarray
    """The length of every utterance."""
    limit: int
    """The most frames in a batch, padding included. A longer utterance is a batch by itself."""
    shapes: list[BatchShape] | None = None
    """If there are any, every batch has one of these shapes. They are sorted by frames."""

    def in_order(self, utterances: np.ndarray) -> list[BatchPlan]:
        """The batches in a fixed order, longest first."""
        longest_first = np.argsort(-self.frames[utterances], kind="stable")
        return self._pack(utterances[longest_first])

    def shuffled(self, utterances: np.ndarray, seed: int, epoch: int) -> list[BatchPlan]:
        """The batches of a training epoch, which is counted from 1."""
        rng = np.random.default_rng((seed, epoch))
        jitter = rng.uniform(1 - LENGTH_JITTER, 1 + LENGTH_JITTER, len(utterances))
        jittered_frames = self.frames[utterances] * jitter
        longest_first = np.argsort(-jittered_frames, kind="stable")
        groups = self._pack(utterances[longest_first])
        order = rng.permutation(len(groups)).tolist()
        if epoch == 1:  # if the longest utterance is too much for the memory, learn it now
            with_longest = max(order, key=lambda index: self.frames[groups[index].utterances].max())
            order.remove(with_longest)
            order.insert(0, with_longest)
        return [groups[index] for index in order]

    def _pack(self, utterances: np.ndarray) -> list[BatchPlan]:
        """Cut the utterances into batches, in the order given."""
        if self.shapes:
            return self._pack_into_shapes(utterances, self.shapes)
        groups = []
        start = 0
        longest = 0
        for position, frames in enumerate(self.frames[utterances].tolist()):
            longest = max(longest, frames)
            rows = position - start + 1
            if rows > 1 and rows * longest > self.limit:
                groups.append(BatchPlan(utterances[start:position]))
                start = position
                longest = frames
        if len(utterances):
            groups.append(BatchPlan(utterances[start:]))
        return groups

    def _pack_into_shapes(self, utterances: np.ndarray, shapes: list[BatchShape]) -> list[BatchPlan]:
        """Put each utterance into a batch of the shortest shape that holds it. Long shapes come first."""
        buckets = np.searchsorted([shape.frames for shape in shapes], self.frames[utterances])
        groups = []
        for bucket in reversed(range(len(shapes))):
            shape = shapes[bucket]
            members = utterances[buckets == bucket]
            for start in range(0, len(members), shape.rows):
                groups.append(BatchPlan(members[start : start + shape.rows], shape))
        return groups


def fixed_shapes(frames: np.ndarray, label_counts: np.ndarray, limit: int) -> list[BatchShape]:
    """A few batch shapes that hold every utterance, for devices that compile a graph for each shape."""
    bounds = _bucket_bounds(frames)
    buckets = np.searchsorted(bounds, frames)
    shapes = []
    for bucket, bound in enumerate(bounds.tolist()):
        member_label_counts = label_counts[buckets == bucket]
        rows = min(limit // bound, len(member_label_counts))
        labels = int(member_label_counts.max())
        shapes.append(BatchShape(rows=max(1, rows), frames=bound, labels=max(1, labels)))
    return shapes


def _bucket_bounds(frames: np.ndarray) -> np.ndarray:
    """The sorted lengths to pad to. After the longest, each next one is that which saves the most padding."""
    lengths = np.sort(np.maximum(frames, 1))
    bounds = lengths[-1:]
    for _ in range(MAX_FIXED_SHAPES - 1):
        # A new bound at some length takes the utterances up to that length out of their bucket.
        buckets = np.searchsorted(bounds, lengths)
        first_in_bucket = np.searchsorted(buckets, buckets)
        utterances_moved = np.arange(1, len(lengths) + 1) - first_in_bucket
        frames_saved = utterances_moved * (bounds[buckets] - lengths)
        bounds = np.union1d(bounds, lengths[np.argmax(frames_saved)])
    return bounds


def curriculum_limit(config: CurriculumConfig | None, epoch: int) -> float:
    """The most frames that an utterance may have in this epoch, counted from 1."""
    if config is None:
        return np.inf
    with np.errstate(over="ignore"):  # in a late epoch it becomes infinity, where a Python float would raise
        uncapped = config.start * np.float64(config.factor) ** (epoch - 1)
    return min(uncapped, config.cap or np.inf)
