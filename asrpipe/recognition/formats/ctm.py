"""NIST's CTM: one line for each word, with its start, duration and confidence."""

from pathlib import Path

from asrpipe.decoding.word_times import ctm_line
from asrpipe.recognition.transcription import Transcript


def format_lines(key: str, audio: Path, transcript: Transcript) -> list[str]:
    return [ctm_line(key, word.start, word.end, word.word, word.confidence) for word in transcript.words]
