"""SubRip subtitles."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from asrpipe.recognition.subtitles import cues_of
from asrpipe.recognition.transcript import Transcript


def format_lines(key: str, audio: Path, transcripts: Iterable[Transcript]) -> Iterator[str]:
    for number, cue in enumerate(cues_of(transcripts), 1):
        yield from [str(number), cue.times(decimal_mark=","), *cue.lines, ""]
