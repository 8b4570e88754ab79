"""A Kaldi text file: one line for each transcript, with its id and its words."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from asrpipe.recognition.transcript import Transcript


def format_lines(key: str, audio: Path, transcripts: Iterable[Transcript]) -> Iterator[str]:
    for transcript in transcripts:
        yield f"{key} {transcript.text}".rstrip(" ")
