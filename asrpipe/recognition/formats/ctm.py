"""NIST's CTM: one line for each word, with its start, duration and confidence."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from asrpipe.decoding.ctm import channel_name, ctm_line
from asrpipe.recognition.transcript import Transcript


def format_lines(key: str, audio: Path, transcripts: Iterable[Transcript]) -> Iterator[str]:
    for transcript in transcripts:
        for word in transcript.words:
            yield ctm_line(key, word.start, word.end, word.word, word.confidence, channel_name(transcript.channel))
