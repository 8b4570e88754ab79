"""JSON Lines: one object for each transcript, with its text, its timed words and its segments."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path

from asrpipe.recognition.transcript import Transcript


def format_lines(key: str, audio: Path, transcripts: Iterable[Transcript]) -> Iterator[str]:
    for transcript in transcripts:
        record = {
            "id": key,
            "audio": str(audio),
            "text": transcript.text,
            "words": [asdict(word) for word in transcript.words],
            "seconds": transcript.seconds,
            "segments": [
                {"text": segment.text, "start": segment.start, "end": segment.end, "confidence": segment.confidence}
                for segment in transcript.segments
            ],
        }
        line = json.dumps(record, ensure_ascii=False)
        yield line.encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8
