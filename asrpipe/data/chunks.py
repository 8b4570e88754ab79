"""An epoch of chunks, or of single frames. They are shuffled within a buffer of utterances, never over the corpus."""

from typing import NamedTuple

import numpy as np

from asrpipe.data.sampler import Group, Shape, Window


class _Buffer(NamedTuple):
    number: int
    utterances: np.ndarray
    starts: np.ndarray


class ChunkPlan:
    """A list of groups that is worked out one buffer at a time. `step` is what a chunk's start is a multiple of."""

    def __init__(
        self,
        frames: np.ndarray,
        utterances: np.ndarray,
        window: Window,
        step: int,
        limits: tuple[int, int],
        seed: tuple[int, int],
    ) -> None:
        batch_frames, buffer_frames = limits
        self._window, self._seed = window, seed
        self._shape = Shape(max(1, batch_frames // sum(window)), sum(window), 1)
        chance = np.random.default_rng(seed)
        self._order = chance.permutation(utterances)
        lengths = frames[self._order]
        self._counts = -(-lengths // window.frames)
        # What the chunks have beyond their utterance is shared between its two ends, differently in each epoch.
        self._leads = step * chance.integers((self._counts * window.frames - lengths) // step + 1)
        self._firsts = np.flatnonzero(np.diff((np.cumsum(lengths) - lengths) // buffer_frames, prepend=-1))
        self._groups_before = np.cumsum([0, *-(-np.add.reduceat(self._counts, self._firsts) // self._shape.rows)])
        self._buffer: _Buffer | None = None

    def __len__(self) -> int:
        return int(self._groups_before[-1])

    def __getitem__(self, position: int) -> Group:
        number = int(np.searchsorted(self._groups_before, position, "right")) - 1
        if self._buffer is None or self._buffer.number != number:
            self._buffer = self._shuffled(number)
        first, end = self._groups_before[number : number + 2]
        share = slice(position - first, None, end - first)  # so that a buffer's groups are equally large
        return Group(self._buffer.utterances[share], self._shape, self._buffer.starts[share], self._window)

    def _shuffled(self, number: int) -> _Buffer:
        members = slice(*[*self._firsts[number : number + 2], len(self._order)][:2])
        counts = self._counts[members]
        places = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        starts = places * self._window.frames - np.repeat(self._leads[members], counts)
        order = np.random.default_rng((*self._seed, number)).permutation(len(starts))
        return _Buffer(number, np.repeat(self._order[members], counts)[order], starts[order])
