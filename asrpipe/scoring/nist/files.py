"""Reading STM and CTM files for scoring, by recording and channel."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from asrpipe.datadirs.readers.stm import IGNORED, StmLine, read_stm_lines
from asrpipe.errors import InputError
from asrpipe.files import read_lines, split_fields
from asrpipe.scoring.nist.glm import Glm
from asrpipe.scoring.nist.network import CLOSE, OPEN, OR, Token, tokens_of

_CTM_MARKS = {"<ALT_BEGIN>": OPEN, "<ALT>": OR, "<ALT_END>": CLOSE}


class Side(NamedTuple):
    """One channel of one recording. Letter case does not count, and channel A is channel 1."""

    recording: str
    channel: str

    @classmethod
    def of(cls, recording: str, channel: str) -> "Side":
        is_letter = len(channel) == 1 and "a" <= channel.lower() <= "z"
        return cls(recording.lower(), str(ord(channel.lower()) - ord("a") + 1) if is_letter else channel.lower())

    def __str__(self) -> str:
        return f"{self.recording} (channel {self.channel})"


class StmSegment(NamedTuple):
    """A line of an STM file. One that is to be ignored has no tokens."""

    line: StmLine
    tokens: list[Token] | None


class CtmWord(NamedTuple):
    """A word of a CTM file, or a whole group of alternatives. Its middle says which segment it belongs to."""

    start: float
    middle: float
    tokens: list[Token]


class CtmLine(NamedTuple):
    """A line of a CTM file. A mark of alternatives has no times."""

    place: str
    recording: str
    channel: str
    start: float
    duration: float
    word: str
    confidence: float | None


def read_stm(path: Path, glm: Glm | None) -> dict[Side, list[StmSegment]]:
    segments = defaultdict(list)
    for line in sorted(read_stm_lines(path), key=lambda line: line.start):
        if line.end < line.start:
            raise InputError(f"{line.place}: this segment ends before it starts. Write its start and then its end.")
        text = " ".join(line.words)
        tokens = None
        if IGNORED not in text.lower():
            tokens = list(tokens_of(glm.rewrite(text) if glm else text, line.place))
        segments[Side.of(line.recording, line.channel)].append(StmSegment(line, tokens))
    return segments


def read_ctm(path: Path, glm: Glm | None) -> dict[Side, list[CtmWord]]:
    words: dict[Side, list[CtmWord]] = defaultdict(list)
    lines = read_ctm_lines(path)
    for line in lines:
        heard = [_alternatives(line, lines, glm)] if line.word.upper() in _CTM_MARKS else _rewritten(line, glm)
        words[Side.of(line.recording, line.channel)] += [word._replace(start=heard[0].start) for word in heard]
    return {side: sorted(heard, key=lambda word: word.start) for side, heard in words.items()}


def read_ctm_lines(path: Path) -> Iterator[CtmLine]:
    for number, line in read_lines(path):
        if line.startswith(";;"):
            continue
        place = f"{path}:{number}"
        try:
            recording, channel, start, duration, word, *others = split_fields(line)
            times = [0.0, 0.0] if word.upper() in _CTM_MARKS else [float(start), float(duration)]
            confidence = float(others[0]) if others and others[0].upper() not in ("NA", "<NA>") else None
            if not (math.isfinite(sum(times)) and times[1] >= 0):
                raise ValueError
        except ValueError:
            raise InputError(f"{place}: expected 'recording channel start duration word [confidence]'.") from None
        yield CtmLine(place, recording, channel, times[0], times[1], word, confidence)


def _rewritten(line: CtmLine, glm: Glm | None) -> list[CtmWord]:
    """If a rule makes several words of one, they share its time."""
    tokens = list(tokens_of(glm.rewrite(line.word), line.place)) if glm else [Token(line.word)]
    tokens = [token if token.is_mark else token._replace(confidence=line.confidence) for token in tokens]

    def middle(position: int, length: int) -> float:
        share = line.duration / length
        if length == 1:
            return line.start + share / 2
        return round(line.start + share * position, 3) + round(share, 3) / 2  # NIST's filter writes milliseconds

    if OPEN not in tokens:
        return [CtmWord(line.start, middle(position, len(tokens)), [token]) for position, token in enumerate(tokens)]
    alternatives = [list(run) for is_mark, run in groupby(tokens, lambda token: token.is_mark) if not is_mark]
    longest = max(map(len, alternatives), default=1)
    return [CtmWord(line.start, middle(longest - 1, longest), tokens)]


def _alternatives(first: CtmLine, lines: Iterator[CtmLine], glm: Glm | None) -> CtmWord:
    """Read on to the end of the group that `first` begins."""
    tokens, words, depth = [OPEN], [], 1
    is_begun = _CTM_MARKS[first.word.upper()] == OPEN
    while is_begun and (line := next(lines, None)):
        if mark := _CTM_MARKS.get(line.word.upper()):
            tokens.append(mark)
            depth += (mark == OPEN) - (mark == CLOSE)
        else:
            heard = _rewritten(line, glm)
            words += heard
            tokens += [token for word in heard for token in word.tokens]
        if depth == 0:
            start = min((word.start for word in words), default=0)
            return CtmWord(start, max((word.middle for word in words), default=0), tokens)
    raise InputError(f"{first.place}: alternatives lie between <ALT_BEGIN> and <ALT_END>. Add the one that is missing.")
