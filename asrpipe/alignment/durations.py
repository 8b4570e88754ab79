"""An alignment as its phones and the frames in each of their states, a form that depends on no tree."""

from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from asrpipe.alignment.aligner import Unalignable
from asrpipe.alignment.training_graph import CACHED_TRIPHONES
from asrpipe.kaldi.transition_model import TransitionModel
from asrpipe.lang.hmms import EDGE_PHONE, Hmms, Transition


class StateDurations(NamedTuple):
    """The phones of one utterance, and how long each stays in each of its states. A skipped state has 0 frames."""

    phones: np.ndarray  # [phones]
    frames: np.ndarray  # [phones, states]

    @classmethod
    def of(cls, model: TransitionModel, transition_ids: np.ndarray) -> Self:
        starts = model.phone_starts(transition_ids)
        phone_of_frame = np.searchsorted(starts, np.arange(len(transition_ids)), "right") - 1
        frames = np.zeros((len(starts), model.sources.max() + 1), np.int64)
        np.add.at(frames, (phone_of_frame, model.sources[transition_ids]), 1)
        return cls(model.phones[transition_ids[starts]], frames)

    def in_two_states(self, rate: float, num_frames: int) -> "StateDurations":
        """Turn three states into two, on `num_frames` new frames, of which there are `rate` for each old one.

        The middle state is shared between the two. Every phone keeps at least one frame, which its first state gets.
        """
        num_phones = len(self.phones)
        if num_phones > num_frames:
            raise Unalignable("the audio has fewer frames than the transcript has phones")
        lengths = self.frames.sum(axis=1)
        old_starts = np.cumsum(lengths) - lengths
        old_middles = old_starts + self.frames[:, 0] + self.frames[:, 1] / 2

        # With the one frame of each earlier phone taken out, the starts need only be in order and in range.
        frames_owed = np.arange(num_phones)
        spare_frames = np.maximum.accumulate(np.rint(rate * old_starts) - frames_owed)
        starts = np.minimum(spare_frames, num_frames - num_phones) + frames_owed
        ends = np.append(starts[1:], num_frames)
        middles = np.rint(rate * old_middles).clip(starts + 1, ends)
        return StateDurations(self.phones, np.stack([middles - starts, ends - middles], axis=1).astype(np.int64))


class AlignmentWriter:
    """A function from durations to the transition-ids of some triphone HMMs, like Kaldi's convert-ali."""

    def __init__(self, hmms: Hmms) -> None:
        self._moves = lru_cache(CACHED_TRIPHONES)(hmms.moves)

    def __call__(self, durations: StateDurations) -> np.ndarray:
        phones = [EDGE_PHONE, *durations.phones.tolist(), EDGE_PHONE]
        transition_ids = []
        for position, frames in enumerate(durations.frames.tolist()):
            moves = self._moves(tuple(phones[position : position + 3]))
            visited = [state for state, count in enumerate(frames) if count]
            for source, target in zip(visited, [*visited[1:], None], strict=True):
                move = _move_between(moves, source, target)
                transition_ids += [move.id] + [move.loop] * (frames[source] - 1)
        return np.array(transition_ids, np.int32)


def _move_between(moves: tuple[Transition, ...], source: int, target: int | None) -> Transition:
    return next(move for move in moves if (move.source, move.target) == (source, target))
