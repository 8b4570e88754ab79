"""Aligning audio of any length to a transcript that may be wrong, so that an error stays where it is.

A long recording is aligned a window at a time. Each window ends at an anchor, and the next begins at a pause some way
before that end, so no word is cut. Within a window, the graph has gaps.
"""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple, Protocol

import numpy as np

from asrpipe.alignment.aligner import Aligner
from asrpipe.alignment.anchors import Anchor, find_anchors
from asrpipe.alignment.gaps import with_gaps
from asrpipe.alignment.sounds import HeardSounds, Sounds
from asrpipe.alignment.training_graph import Pronunciations
from asrpipe.lang.classes import Classes

WINDOW_SECONDS = 30  # and up to twice that, if no anchor comes sooner
UNSURE_SECONDS = 3  # at a window's end
MAX_WINDOW_WORDS = 500  # of more, only the first and the last are tried

# Costs are in nats. They were chosen on spoiled dev sets: see docs/long_recordings.md.
GAP_COST = 15.0
UNKNOWN_WORD_GAP_COST = 3.0  # where the text has a word without a pronunciation
FILLER_SCORE = 4.0  # how far below the best class a frame of speech counts in a gap, before scaling


class Scores(Protocol):
    """An utterance's [frames, classes], which may be computed only when a stretch of them is asked for."""

    def __len__(self) -> int: ...

    def __getitem__(self, frames: slice, /) -> np.ndarray: ...


class PlacedPhone(NamedTuple):
    """A phone id or CTC unit, with its first frame and the frame after its last."""

    phone: int
    start: int
    end: int


class PlacedWord(NamedTuple):
    """A word of the transcript, by its number, and where it was found."""

    number: int
    phones: list[PlacedPhone]

    @property
    def start(self) -> int:
        return self.phones[0].start

    @property
    def end(self) -> int:
        return self.phones[-1].end


class LooseAlignment(NamedTuple):
    """The words that were found, in order, and how each frame fits."""

    words: list[PlacedWord]
    misfits: np.ndarray  # [frames] how much worse the aligned sound is than the best one, in nats
    is_unexplained: np.ndarray  # [frames] whether it is speech in a gap


class LooseAligner:
    """A function from an utterance's scores and its words' pronunciations to their alignment. Threads can share it."""

    def __init__(self, classes: Classes, frame_shift: float) -> None:
        self._aligner = Aligner(classes)
        self._sounds = Sounds(classes, frame_shift)
        self._window = round(WINDOW_SECONDS / frame_shift)
        self._unsure = round(UNSURE_SECONDS / frame_shift)
        self._filler_cost = FILLER_SCORE * self._sounds.scale

    def __call__(self, scores: Scores, words: Sequence[Pronunciations], may_be_speech: np.ndarray) -> LooseAlignment:
        """A word without any pronunciation is never found, but leaves room for itself.

        On the frames that cannot be speech, a gap costs nothing. Music would otherwise pass for long vowels.
        """
        num_frames = len(scores)
        anchors = [*self._anchors(scores, words), Anchor(num_frames, len(words))]
        whole = LooseAlignment([], np.zeros(num_frames, np.float32), np.zeros(num_frames, bool))
        start = 0
        while start < num_frames:
            first_word = whole.words[-1].number + 1 if whole.words else 0
            anchor = _first_from(start + self._window, anchors)
            end = min(anchor.frame, start + 2 * self._window)
            tried = _tried(first_word, anchor.word)
            window = self._align_window(scores[start:end], may_be_speech[start:end], words, tried, start)
            whole.misfits[start:end] = window.misfits
            whole.is_unexplained[start:end] = window.is_unexplained
            # What lies after the cut is aligned again, at the start of the next window.
            start = end if end == num_frames else _best_cut(window.words, (start + end) // 2, end - self._unsure)
            whole.words.extend(word for word in window.words if word.start < start)
        return whole

    def _anchors(self, scores: Scores, words: Sequence[Pronunciations]) -> list[Anchor]:
        if len(scores) <= 2 * self._window and len(words) <= MAX_WINDOW_WORDS:
            return []
        sounds, frames = [np.zeros(0, int)], [np.zeros(0, int)]
        for start in range(0, len(scores), self._window):
            heard = self._sounds.recognise(scores[start : start + self._window])
            sounds.append(heard.sounds)
            frames.append(start + heard.frames)
        written = [self._sounds.of_phones(next(iter(pronunciations), ())) for pronunciations in words]
        return find_anchors(HeardSounds(np.concatenate(sounds), np.concatenate(frames)), written)

    def _align_window(
        self,
        scores: np.ndarray,
        may_be_speech: np.ndarray,
        words: Sequence[Pronunciations],
        tried: list[int],
        first_frame: int,
    ) -> LooseAlignment:
        known = [index for index in tried if words[index]]
        unknown_places = np.searchsorted(known, [index for index in tried if not words[index]]).astype(int)
        gap_costs = np.full(len(known) + 1, GAP_COST)
        gap_costs[unknown_places] = UNKNOWN_WORD_GAP_COST
        graph = self._aligner.compile_pronunciations([words[index] for index in known])
        graph = graph._replace(fst=with_gaps(graph, gap_costs.tolist(), self._aligner.filler_label))

        costs = self._sounds.costs(scores)
        pause_costs = costs[:, self._sounds.pause] * may_be_speech
        filler = scores.max(axis=1) - np.minimum(pause_costs, self._filler_cost) / self._sounds.scale
        path = self._aligner.align_with_filler(graph, scores, filler, self._sounds.scale)

        is_gap = path.labels == self._aligner.filler_label
        sound_of_frame = np.append(self._sounds.of_label, self._sounds.pause)[path.labels]
        misfits = costs[np.arange(len(costs)), sound_of_frame]
        phones = zip(path.phones, (first_frame + path.starts).tolist(), (first_frame + path.ends).tolist(), strict=True)
        placed = [
            PlacedWord(known[word], [PlacedPhone(node.phone, start, end) for node, start, end in its_phones])
            for word, its_phones in groupby(phones, key=lambda phone: phone[0].word)
            if word is not None
        ]
        return LooseAlignment(placed, misfits, is_gap & (pause_costs > self._filler_cost))


def _first_from(frame: int, anchors: list[Anchor]) -> Anchor:
    """The first anchor on or after a frame, or else the last of all."""
    return anchors[min(bisect_left(anchors, (frame,)), len(anchors) - 1)]


def _tried(first_word: int, end_word: int) -> list[int]:
    """The words that a window's graph has."""
    indices = list(range(first_word, end_word))
    half = MAX_WINDOW_WORDS // 2
    return indices if len(indices) <= MAX_WINDOW_WORDS else indices[:half] + indices[-half:]


def _best_cut(words: list[PlacedWord], earliest: int, latest: int) -> int:
    """The middle of the longest stretch between two words within these frames; or the end of a word that fills them."""
    starts = np.maximum([earliest, *(word.end for word in words)], earliest)
    ends = np.minimum([*(word.start for word in words), latest], latest)
    best = np.argmax(ends - starts)
    if ends[best] < starts[best]:
        return next(word.end for word in words if word.end > latest)
    return int(starts[best] + ends[best]) // 2
