"""JSON Lines: one object for each recording, with its text and its timed words."""

import json
from dataclasses import asdict
from pathlib import Path

from asrpipe.recognition.transcription import Transcript


def format_lines(key: str, audio: Path, transcript: Transcript) -> list[str]:
    words = [asdict(word) for word in transcript.words]
    record = {"id": key, "audio": str(audio), "text": transcript.text, "words": words, "seconds": transcript.seconds}
    line = json.dumps(record, ensure_ascii=False)
    return [line.encode(errors="backslashreplace").decode()]  # a file's name need not be UTF-8
