"""An epoch of chunks, or of single frames. They are shuffled within a buffer of utterances, never over the corpus."""

from typing import NamedTuple

import numpy as np

from asrpipe.data.sampler import BatchPlan, BatchShape, ChunkWindow, ceil_div


class _ShuffleBuffer(NamedTuple):
    """The chunks of a run of utterances, in random order."""

    number: int
    utterances: np.ndarray  # [chunks]
    starts: np.ndarray  # [chunks]: the frame of its utterance on which each begins, which may be negative


class ChunkPlan:
    """The sequence of an epoch's batches of chunks, which is worked out one shuffle buffer at a time.

    Args:
        frames: The length of every utterance of the corpus.
        utterances: The indices of those to train on.
        window: The frames of a chunk and of its contexts.
        step: Every chunk starts on a multiple of this.
        limits: The frames of a batch, and those of a shuffle buffer.
        seed: The run's seed and the epoch.
    """

    def __init__(
        self,
        frames: np.ndarray,
        utterances: np.ndarray,
        window: ChunkWindow,
        step: int,
        limits: tuple[int, int],
        seed: tuple[int, int],
    ) -> None:
        batch_frames, buffer_frames = limits
        self._window = window
        self._seed = seed
        row_frames = window.left + window.frames + window.right
        self._shape = BatchShape(rows=max(1, batch_frames // row_frames), frames=row_frames, labels=1)

        rng = np.random.default_rng(seed)
        self._utterances = rng.permutation(utterances)
        lengths = frames[self._utterances]
        self._chunk_counts = ceil_div(lengths, window.frames)
        # What the chunks have beyond their utterance is shared between its two ends, differently in each epoch.
        overhangs = self._chunk_counts * window.frames - lengths
        self._left_overhangs = step * rng.integers(overhangs // step + 1)

        # An utterance belongs to the buffer in which its first frame lies.
        frames_before = np.cumsum(lengths) - lengths
        first_utterances = np.flatnonzero(np.diff(frames_before // buffer_frames, prepend=-1))
        chunks_per_buffer = np.add.reduceat(self._chunk_counts, first_utterances)
        batches_per_buffer = ceil_div(chunks_per_buffer, self._shape.rows)
        # Both are [buffers + 1]: where each buffer begins, and then the end.
        self._utterance_bounds = np.append(first_utterances, len(self._utterances))
        self._batch_bounds = np.cumsum([0, *batches_per_buffer])
        self._buffer: _ShuffleBuffer | None = None

    def __len__(self) -> int:
        return int(self._batch_bounds[-1])

    def __getitem__(self, position: int) -> BatchPlan:
        number = int(np.searchsorted(self._batch_bounds, position, "right")) - 1
        if self._buffer is None or self._buffer.number != number:
            self._buffer = self._fill_buffer(number)
        first_batch, end_batch = self._batch_bounds[number : number + 2]
        # Chunks are dealt out in turn, so that a buffer's batches are equally large.
        chunks = slice(position - first_batch, None, end_batch - first_batch)
        return BatchPlan(self._buffer.utterances[chunks], self._shape, self._buffer.starts[chunks], self._window)

    def _fill_buffer(self, number: int) -> _ShuffleBuffer:
        members = slice(self._utterance_bounds[number], self._utterance_bounds[number + 1])
        counts = self._chunk_counts[members]
        utterances = np.repeat(self._utterances[members], counts)
        chunks_before = np.cumsum(counts) - counts
        index_in_utterance = np.arange(counts.sum()) - np.repeat(chunks_before, counts)
        starts = index_in_utterance * self._window.frames - np.repeat(self._left_overhangs[members], counts)
        order = np.random.default_rng((*self._seed, number)).permutation(len(starts))
        return _ShuffleBuffer(number, utterances[order], starts[order])
