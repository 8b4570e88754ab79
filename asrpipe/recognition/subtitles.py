"""Cutting a transcript into subtitles that can be read in the time that they are shown."""

import math
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from asrpipe.recognition.transcript import Transcript, TranscriptSegment

# The usual limits of broadcasters. A cue has one or two lines.
MAX_LINE_WIDTH = 42
MAX_SECONDS = 7.0
MIN_SECONDS = 1.0
CHARACTERS_PER_SECOND = 17


class Cue(NamedTuple):
    """One subtitle, with its times in seconds."""

    start: float
    end: float
    lines: list[str]

    def times(self, decimal_mark: str) -> str:
        return f"{_clock(self.start, decimal_mark)} --> {_clock(self.end, decimal_mark)}"


def cues_of(transcripts: Iterable[Transcript]) -> Iterator[Cue]:
    """The cues of a recording, in order. One stays until it can be read, unless the next comes or the audio ends."""
    previous_end = 0.0
    for transcript in transcripts:
        parts = [part for segment in transcript.segments for part in _fitting_parts(segment)]
        limits = [*(part.start for part in parts[1:]), transcript.seconds]
        for part, limit in zip(parts, limits, strict=False):
            start = max(part.start, previous_end)
            reading_time = max(MIN_SECONDS, _width(part.text) / CHARACTERS_PER_SECOND)
            previous_end = min(max(part.end, start + reading_time), start + MAX_SECONDS, limit)
            yield Cue(start, previous_end, _lines(part))


def _fitting_parts(segment: TranscriptSegment) -> list[TranscriptSegment]:
    """Halve the segment until each part fits into a cue: at the longest pause near its middle."""
    words = segment.words
    if len(words) == 1 or _fits(segment):
        return [segment]
    middle = len(words) / 2
    near_middle = [place for place in _places_to_break(segment) if abs(place - middle) <= math.ceil(middle / 3)]

    def pause_then_nearness(place: int) -> tuple[float, float]:
        return round(words[place].start - words[place - 1].end, 1), -abs(place - middle)

    halves = _broken(segment, max(near_middle, key=pause_then_nearness, default=int(middle)))
    return [part for half in halves for part in _fitting_parts(half)]


def _fits(part: TranscriptSegment) -> bool:
    is_short = part.end - part.start <= MAX_SECONDS and _width(part.text) <= 2 * MAX_LINE_WIDTH + 1
    return is_short and max(map(_width, _lines(part))) <= MAX_LINE_WIDTH


def _lines(part: TranscriptSegment) -> list[str]:
    """One line if the words fit, and else two that are as even as they can be."""
    if _width(part.text) <= MAX_LINE_WIDTH:
        return [part.text]
    choices = [[half.text for half in _broken(part, place)] for place in _places_to_break(part)]
    return min(choices, key=lambda lines: max(map(_width, lines)), default=[part.text])


def _places_to_break(part: TranscriptSegment) -> list[int]:
    """Where characters count as words, a combining mark must stay with the letter before it."""
    return [place for place, word in enumerate(part.words) if place and _width(word.word[0])]


def _broken(part: TranscriptSegment, place: int) -> list[TranscriptSegment]:
    return [TranscriptSegment(part.words[:place], part.split), TranscriptSegment(part.words[place:], part.split)]


def _width(text: str) -> int:
    """In columns: an East Asian character takes two, and a combining mark none."""
    letters = [character for character in text if not unicodedata.category(character).startswith("M")]
    return len(letters) + sum(unicodedata.east_asian_width(letter) in "WF" for letter in letters)


def _clock(seconds: float, decimal_mark: str) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02d}:{minutes % 60:02d}:{milliseconds // 1000:02d}{decimal_mark}{milliseconds % 1000:03d}"
