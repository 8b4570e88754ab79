"""The start and end of each recognised word, from the frames of its units."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from asrpipe.lang.pieces import group_pieces
from asrpipe.lang.units import Units

Span = tuple[int, int]  # the first frame, and the frame after the last
_Position = tuple[int, int]  # the numbers of words and of units that have been matched

_OPTIONAL_SILENCE = 0  # its word id in the alignment lexicon


class TimedWord(NamedTuple):
    """A word with its frames, from `start` up to but not including `end`."""

    word: str
    start: int
    end: int
    confidence: float | None


def join_timed_pieces(pieces: Sequence[TimedWord]) -> list[TimedWord]:
    """Join an LM's pieces into words. A word is as sure as the least sure of its pieces."""
    words = []
    for word, indices in group_pieces([piece.word for piece in pieces]):
        parts = pieces[indices]
        confidences = [part.confidence for part in parts if part.confidence is not None]
        words.append(TimedWord(word, parts[0].start, parts[-1].end, min(confidences, default=None)))
    return words


class UnitSpans(NamedTuple):
    """A sequence of units with their frames, as three arrays of one length. The ends are exclusive."""

    units: np.ndarray
    starts: np.ndarray
    ends: np.ndarray


def ctc_spans(classes: np.ndarray, blank: int) -> UnitSpans:
    """The runs of one class in a frame-by-frame path, without the blanks."""
    starts = np.flatnonzero(np.diff(classes, prepend=-1))
    ends = np.append(starts, len(classes))[1:]
    units = classes[starts]
    not_blank = units != blank
    return UnitSpans(units[not_blank], starts[not_blank], ends[not_blank])


def spelled_words(spans: UnitSpans, log_probs: np.ndarray, units: Units) -> list[TimedWord]:
    """The words that the units spell, for decoders without a graph. `log_probs` is [frames, classes].

    A unit's confidence is its highest posterior within its span.
    """
    unit_confidences = [
        float(np.exp(log_probs[start:end, unit].max()))
        for unit, start, end in zip(spans.units, spans.starts, spans.ends, strict=True)
    ]
    return words_of_units(spans, unit_confidences, units)


def words_of_units(spans: UnitSpans, unit_confidences: Sequence[float], units: Units) -> list[TimedWord]:
    """The words that the units spell. A word's confidence is the lowest of its units'."""
    words = []
    for word, first, last in units.group(spans.units.tolist()):
        confidence = min(unit_confidences[first : last + 1])
        words.append(TimedWord(word, int(spans.starts[first]), int(spans.ends[last]), confidence))
    return words


class WordAligner:
    """A function that finds the frames of a path's words, by matching their pronunciations to the path's units.

    The word labels themselves do not tell, since a graph puts one wherever its word becomes certain.
    """

    def __init__(self, pronunciations: Mapping[int, list[list[int]]]) -> None:
        self._pronunciations = pronunciations

    def __call__(self, words: Sequence[int], spans: UnitSpans, pause: int | None) -> list[Span] | None:
        """Each word's frames, or None if the units do not spell the words. A closing `pause` unit is left out."""
        units = spans.units.tolist()
        path = self._match(words, units)
        if path is None:
            return None
        word_spans = []
        for (words_before, first_unit), (words_after, end_unit) in pairwise(path):
            if words_after == words_before:  # optional silence
                continue
            last_unit = end_unit - 1
            if last_unit > first_unit and units[last_unit] == pause:
                last_unit -= 1
            word_spans.append((int(spans.starts[first_unit]), int(spans.ends[last_unit])))
        return word_spans

    def _match(self, words: Sequence[int], units: list[int]) -> list[_Position] | None:
        """Cut the units into the words and optional silences, by depth-first search. Returns the cuts, in order."""
        start = (0, 0)
        goal = (len(words), len(units))
        came_from: dict[_Position, _Position] = {}
        stack = [start]
        while stack and goal not in came_from:
            position = stack.pop()
            words_done, units_done = position
            candidates = [_OPTIONAL_SILENCE]
            if words_done < len(words):
                candidates.append(words[words_done])
            for word in candidates:
                words_after = words_done if word == _OPTIONAL_SILENCE else words_done + 1
                for pronunciation in self._pronunciations.get(word, ()):
                    units_after = units_done + len(pronunciation)
                    successor = (words_after, units_after)
                    if units[units_done:units_after] == pronunciation and successor not in came_from:
                        came_from[successor] = position
                        stack.append(successor)
        if goal not in came_from:
            return None
        path = [goal]
        while path[-1] != start:
            path.append(came_from[path[-1]])
        return path[::-1]
