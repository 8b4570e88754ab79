"""WebVTT subtitles."""

import html
from collections.abc import Iterable, Iterator
from pathlib import Path

from asrpipe.recognition.subtitles import cues_of
from asrpipe.recognition.transcript import Transcript


def format_lines(key: str, audio: Path, transcripts: Iterable[Transcript]) -> Iterator[str]:
    yield from ["WEBVTT", ""]
    for cue in cues_of(transcripts):
        lines = [html.escape(line, quote=False) for line in cue.lines]  # a word such as <noise> must not become a tag
        yield from [cue.times(decimal_mark="."), *lines, ""]
