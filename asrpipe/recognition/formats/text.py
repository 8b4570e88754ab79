"""A Kaldi text file: one line for each recording, with its id and its words."""

from pathlib import Path

from asrpipe.recognition.transcription import Transcript


def format_lines(key: str, audio: Path, transcript: Transcript) -> list[str]:
    return [f"{key} {transcript.text}".rstrip(" ")]
