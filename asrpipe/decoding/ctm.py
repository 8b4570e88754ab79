"""NIST's CTM files, with a line for each word: by utterance, and by recording and channel."""

from collections.abc import Iterator
from pathlib import Path

from asrpipe.errors import InputError
from asrpipe.files import read_lines, split_fields
from asrpipe.kaldi.data_checks import parse_segment
from asrpipe.kaldi.tables import read_rows, read_table

CTM = "hyp.ctm"
RECORDINGS_CTM = "recordings.ctm"
CHANNEL_TABLE = "reco2file_and_channel"


def ctm_line(key: str, start: float, end: float, word: str, confidence: float | None = None, channel: str = "1") -> str:
    """`start` and `end` are in seconds."""
    line = f"{key} {channel} {start:.3f} {end - start:.3f} {word}"
    return line if confidence is None else f"{line} {confidence:.2f}"


def channel_name(channel: int | None) -> str:
    """NIST counts from 1."""
    return str((channel or 0) + 1)


def lines_by_recording(ctm: Path, segments: Path, channel_table: Path, channel: int | None = None) -> list[str]:
    """A CTM's words in the times of their recordings, sorted as sclite needs. Either table may be missing.

    `channel` is the one that was read where neither table says.
    """
    places = {key: parse_segment(value) for key, value in read_table(segments).items()} if segments.exists() else {}
    files = dict(_files_and_channels(channel_table)) if channel_table.exists() else {}
    words = []
    for _, line in read_lines(ctm):
        utterance, _, start, duration, *word_and_confidence = split_fields(line)
        if places and utterance not in places:
            raise InputError(f"{segments}: there is no utterance {utterance}. Give the data that the scores are of.")
        recording, offset, _, own_channel = places.get(utterance, (utterance, 0.0, None, None))
        file, name = files.get(recording, (recording, channel_name(channel if own_channel is None else own_channel)))
        words.append((file, name, offset + float(start), duration, word_and_confidence))
    words.sort(key=lambda word: word[:3])
    return [f"{file} {name} {start:.3f} {duration} {' '.join(rest)}" for file, name, start, duration, rest in words]


def _files_and_channels(path: Path) -> Iterator[tuple[str, tuple[str, str]]]:
    for number, recording, value in read_rows(path):
        match split_fields(value):
            case [file, channel]:
                yield recording, (file, channel)
            case _:
                raise InputError(f"{path}:{number}: expected a recording, a file's name and a channel such as A.")
