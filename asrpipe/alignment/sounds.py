"""A model's scores by sound, which is a phone in any state and context, or a CTC unit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asrpipe.jit import kernel
from asrpipe.lang.classes import Classes, FrameClasses
from asrpipe.lang.hmms import without_position

SECONDS_PER_NAT = 0.06  # a hybrid's frames are far from independent, so this much audio counts as one observation
SWITCH_COST = 1.5  # of each phone that is recognised without a transcript


class HeardSounds(NamedTuple):
    """Some recognised sounds, and the frame on which each begins."""

    sounds: np.ndarray
    frames: np.ndarray


class Sounds:
    """The sounds of a model's classes, by number. `pause` is the number of silence, or of CTC's blank."""

    def __init__(self, classes: Classes, frame_shift: float) -> None:
        if isinstance(classes, FrameClasses):
            hmms = classes.hmms
            phones = sorted(hmms.model.topology)
            _, numbers = np.unique([without_position(hmms.phones[phone]) for phone in phones], return_inverse=True)
            self._of_phone = np.zeros(phones[-1] + 1, int)
            self._of_phone[phones] = numbers
            self.of_label = self._of_phone[hmms.model.phones]
            columns = classes.columns
            self.pause = int(self._of_phone[hmms.silence])
            self.scale = frame_shift / SECONDS_PER_NAT
            self._switch_cost = SWITCH_COST
        else:
            self._of_phone = np.arange(len(classes.symbols))
            self.of_label = columns = np.append(0, self._of_phone)
            self.pause = 0
            self.scale = 1.0
            self._switch_cost = 0.0
        # The pairs of a sound and one of its columns, sorted by sound. In Kaldi's trees, phones may share a pdf.
        sounds, self._columns = np.unique([self.of_label[1:], columns[1:]], axis=1)
        self._first_columns = np.flatnonzero(np.diff(sounds, prepend=-1))

    def of_phones(self, phones: Sequence[int]) -> list[int]:
        """The sounds of some phone ids or CTC units."""
        return self._of_phone[list(phones)].tolist()

    def costs(self, scores: np.ndarray) -> np.ndarray:
        """How much worse each sound is than the best of its frame, in nats: [frames, classes] to [frames, sounds]."""
        by_sound = np.maximum.reduceat(scores[:, self._columns], self._first_columns, axis=1)
        return self.scale * (by_sound.max(axis=1, keepdims=True) - by_sound)

    def recognise(self, scores: np.ndarray) -> HeardSounds:
        """The best string of sounds, without the pauses."""
        sound_of_frame = _best_sounds(self.costs(scores).astype(float), self._switch_cost)
        starts = np.flatnonzero((np.diff(sound_of_frame, prepend=-1) != 0) & (sound_of_frame != self.pause))
        return HeardSounds(sound_of_frame[starts], starts)


@kernel
def _best_sounds(costs: np.ndarray, switch_cost: float) -> np.ndarray:
    """The Viterbi path through a loop of sounds, on [frames, sounds]. It overwrites the costs with their sums."""
    for frame in range(1, len(costs)):
        after_switch = costs[frame - 1].min() + switch_cost
        for sound in range(costs.shape[1]):
            costs[frame, sound] += min(costs[frame - 1, sound], after_switch)
    path = np.empty(len(costs), np.int64)
    sound = -1
    for frame in range(len(costs) - 1, -1, -1):
        best = costs[frame].argmin()
        if sound < 0 or costs[frame, best] + switch_cost < costs[frame, sound]:
            sound = best
        path[frame] = sound
    return path
