"""JSON Lines: one object for each recording, with its text and its timed words."""

import json
from dataclasses import asdict
from pathlib import Path

from asrpipe.recognition.transcription import Transcript


def format_lines(key: str, audio: Path, transcript: Transcript) -> list[str]:
    return [json.dumps({"id": key, "audio": str(audio), "text": transcript.text, **asdict(transcript)})]
