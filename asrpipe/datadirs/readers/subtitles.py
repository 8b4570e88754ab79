"""SRT and WebVTT subtitles, which differ in little but their header. Each cue is an utterance."""

import html
import re
from collections.abc import Iterator
from typing import NamedTuple

from asrpipe.datadirs.manifest import Clip, Manifest
from asrpipe.datadirs.times import parse_time
from asrpipe.errors import InputError
from asrpipe.files import read_raw_lines

SUFFIXES = (".vtt", ".srt")

_TIME = r"\d+(?::\d+){1,2}(?:[.,]\d+)?"
_TIMING = re.compile(rf"({_TIME})\s*[-\u2013\u2014]+>\s*({_TIME})(?:\s|$)")
_LIKE_TIMING = re.compile(r"-?\d+:\d+[:.,].*-->|\d+:\d+:\d+[.,]\d+\W+\d+:")
_COMMENT = re.compile(r"(NOTE|STYLE|REGION)(\s|$)")
_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s([^<>]*)>", re.IGNORECASE)
_WORD_TIME = re.compile(rf"<{_TIME}>")
_LINE_BREAK = re.compile(r"<br ?/?>|\\N", re.IGNORECASE)
_MARKUP = re.compile(
    rf"""
    <rt>[^<]*                                                    # a reading aid above the text
    | </?(?:[bcisuv]|font|span|lang|ruby|rt)(?:[.\s][^<>]*)?>    # any other tag, such as <unk>, is text
    | <{_TIME}>
    | \{{\\[^{{}}]*\}}                                           # a position or style, as in SubStation Alpha
    | ^[-\u2013\u2014]\s                                         # the dash that marks a change of speaker
    """,
    re.IGNORECASE | re.VERBOSE,
)


class _Cue(NamedTuple):
    """A subtitle with its lines as they are written."""

    place: str
    start: float
    end: float
    lines: list[str]


def recognises(manifest: Manifest) -> bool:
    return manifest.suffix in SUFFIXES or _is_webvtt(manifest) or any(map(_TIMING.match, manifest.head[:2]))


def _is_webvtt(manifest: Manifest) -> bool:
    return manifest.head[0].upper().startswith("WEBVTT")


def read(manifest: Manifest) -> Iterator[Clip]:
    cues = _read_cues(manifest)
    audio = manifest.expect_own_audio()
    if audio is None:
        return
    # Automatic captions roll: each cue shows the last line of the one before it, above a new line with timed words.
    may_roll = any(_WORD_TIME.search(line) for cue in cues for line in cue.lines)
    shown: list[str] = []
    for cue in cues:
        lines = [text for text in map(_plain_text, cue.lines) if text]
        is_rolled = may_roll and lines[:1] == shown[-1:] and not _WORD_TIME.search("".join(cue.lines[:1]))
        shown = lines
        if text := " ".join(lines[1:] if is_rolled else lines):
            voices = {html.unescape(voice).strip() for line in cue.lines for voice in _VOICE.findall(line)}
            speaker = voices.pop() if len(voices) == 1 else ""
            yield Clip(cue.place, audio, text, speaker, start=cue.start, end=cue.end, tier="")


def _plain_text(line: str) -> str:
    text = html.unescape(_MARKUP.sub("", _LINE_BREAK.sub(" ", line)))
    return text.replace("\N{NO-BREAK SPACE}", " ").strip()  # in subtitles, it only keeps two words on one line


def _read_cues(manifest: Manifest) -> list[_Cue]:
    """The cues. They are told apart by their lines of times, since blank lines are often missing or doubled."""
    cues: list[_Cue] = []
    for number, line in enumerate(map(str.strip, read_raw_lines(manifest.path)), 1):
        place = f"{manifest.path}:{number}"
        if timing := _TIMING.match(line):
            if cues:
                _drop_identifier(cues[-1].lines)
            cues.append(_Cue(place, parse_time(timing[1], "start", place), parse_time(timing[2], "end", place), []))
        elif _LIKE_TIMING.match(line):
            raise InputError(f"{place}: expected times such as 00:01:02,500 --> 00:01:04,000. Correct the line.")
        elif cues:
            cues[-1].lines.append(line)
    is_webvtt = _is_webvtt(manifest)
    return [cue._replace(lines=list(_payload(cue.lines, is_webvtt))) for cue in cues]


def _drop_identifier(lines: list[str]) -> None:
    """Remove the number or the name of the next cue from the end of the lines that lead up to its times."""
    filled = [index for index, line in enumerate(lines) if line]
    if not filled or filled[-1] == 0:
        return
    last = filled[-1]
    follows_blank = not lines[last - 1]
    precedes_times = last == len(lines) - 1
    signs = [follows_blank, precedes_times, lines[last].isdecimal()]
    if sum(signs) >= 2:
        del lines[last:]


def _payload(lines: list[str], is_webvtt: bool) -> Iterator[str]:
    """Yield the lines of text, up to any block of comments."""
    for previous, line in zip(["times", *lines], lines, strict=False):
        if is_webvtt and not previous and _COMMENT.match(line):
            return
        if line:
            yield line
