"""When each word was said."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asrpipe.kaldi.graph_dir import read_align_lexicon
from asrpipe.lang.units import Units

Span = tuple[int, int]  # frames, without the last


class TimedWord(NamedTuple):
    word: str
    start: int
    end: int
    confidence: float | None


def ctm_line(key: str, start: float, end: float, word: str, confidence: float | None = None) -> str:
    return f"{key} 1 {start:.3f} {end - start:.3f} {word}" + ("" if confidence is None else f" {confidence:.2f}")


class UnitSpans(NamedTuple):
    units: np.ndarray
    starts: np.ndarray
    ends: np.ndarray


def ctc_spans(classes: np.ndarray, blank: int) -> UnitSpans:
    """The runs of one class in a frame-by-frame path, without the blanks."""
    starts = np.flatnonzero(np.diff(classes, prepend=-1))
    spoken = classes[starts] != blank
    return UnitSpans(
        classes[starts][spoken], starts[spoken], np.append(starts[1:], len(classes))[: len(starts)][spoken]
    )


def spelled_words(spans: UnitSpans, log_probs: np.ndarray, units: Units) -> list[TimedWord]:
    """For decoders without a graph. The confidence is the lowest posterior among the word's units."""
    peaks = [float(np.exp(log_probs[start:end, unit].max())) for unit, start, end in zip(*spans, strict=True)]
    return [
        TimedWord(word, int(spans.starts[first]), int(spans.ends[last]), min(peaks[first : last + 1]))
        for word, first, last in units.group(spans.units.tolist())
    ]


class WordAligner:
    """A graph puts a word's label wherever the word becomes certain, so its times come from matching its units."""

    def __init__(self, graph_folder: Path) -> None:
        self._pronunciations = read_align_lexicon(graph_folder)

    def __call__(self, words: Sequence[int], spans: UnitSpans, pause: int | None) -> list[Span] | None:
        """None if the units do not spell the words. A word's last unit does not count if it is `pause`."""
        units = spans.units.tolist()
        came_from: dict[tuple[int, int], tuple[int, int]] = {}
        stack, goal = [(0, 0)], (len(words), len(units))
        while stack and goal not in came_from:
            done, position = here = stack.pop()
            for word in [0, *words[done : done + 1]]:
                for said in self._pronunciations.get(word, ()):
                    there = (done + (word != 0), position + len(said))
                    if units[position : there[1]] == said and there not in came_from:
                        came_from[there] = here
                        stack.append(there)
        if goal not in came_from:
            return None
        path = [goal]
        while path[-1] != (0, 0):
            path.append(came_from[path[-1]])
        ranges = [(a[1], b[1] - 1) for a, b in pairwise(reversed(path)) if b[0] > a[0]]
        ranges = [(first, last - (last > first and units[last] == pause)) for first, last in ranges]
        return [(int(spans.starts[first]), int(spans.ends[last])) for first, last in ranges]
