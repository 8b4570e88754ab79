"""Kaldi data directories: wav.scp, and optionally segments, text and utt2spk."""

import math
import os
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from asrpipe.errors import InputError, some_of
from asrpipe.files import split_fields
from asrpipe.kaldi.tables import read_rows, write_table, write_text_table


class Segment(NamedTuple):
    utterance: str
    start: float = 0.0
    end: float | None = None  # None is the end of the recording
    place: str = ""  # file:line, for messages


class Recording(NamedTuple):
    id: str
    source: str  # an absolute path, or a command that ends in "|"
    segments: list[Segment]
    place: str = ""

    @property
    def is_pipe(self) -> bool:
        return self.source.endswith("|")


@dataclass(frozen=True)
class DataDir:
    recordings: list[Recording]
    speakers: dict[str, str]
    """By utterance, for every utterance."""
    text: dict[str, str] | None


def read_data_dir(folder: Path, with_text: bool = True) -> DataDir:
    """Tables are joined by id, in any order. Without utt2spk, each utterance is its own speaker."""
    recordings = read_recordings(folder)
    utterances = {segment.utterance: segment.place for recording in recordings for segment in recording.segments}
    speakers = {utterance: utterance for utterance in utterances}
    if (folder / "utt2spk").exists():
        speakers = _read_joined(folder / "utt2spk", utterances, single_field=True)
    text = _read_joined(folder / "text", utterances) if with_text and (folder / "text").exists() else None
    return DataDir(recordings, speakers, text)


def read_recordings(folder: Path) -> list[Recording]:
    """The recordings that have utterances, sorted by id."""
    if not folder.is_dir():
        raise InputError(f"{folder}: there is no such folder. Name a Kaldi data directory, which holds wav.scp.")
    recordings = {}
    for number, key, source in read_rows(folder / "wav.scp"):
        place = f"{folder / 'wav.scp'}:{number}"
        if not source:
            raise InputError(f"{place}: '{key}' has no audio. Write an id, a space, and a path or a command.")
        recordings[key] = Recording(key, _locate(source, folder), [], place)
    if (folder / "segments").exists():
        _add_segments(folder / "segments", recordings)
    else:
        for recording in recordings.values():
            recording.segments.append(Segment(recording.id, place=recording.place))
    if not (used := [recordings[key] for key in sorted(recordings) if recordings[key].segments]):
        raise InputError(f"{folder}: this set has no utterances. Fill wav.scp (and segments, if there is one).")
    return used


def _locate(source: str, folder: Path) -> str:
    """A relative path is tried against the working directory, as in Kaldi, and then the data directory."""
    if source.endswith("|") or os.path.isabs(source):
        return source
    return os.path.abspath(folder / source if not os.path.exists(source) and (folder / source).exists() else source)


def _add_segments(path: Path, recordings: dict[str, Recording]) -> None:
    for number, utterance, rest in read_rows(path):
        place = f"{path}:{number}"
        try:
            recording, *times = split_fields(rest)
            start, end = map(float, times)
        except ValueError:
            raise InputError(f"{place}: expected 'utterance recording start end', with times such as 1.25.") from None
        if recording not in recordings:
            raise InputError(f"{place}: the recording '{recording}' is not in wav.scp. Add it, or remove this line.")
        if not 0 <= start < (math.inf if end == -1 else end) or math.isinf(end):
            raise InputError(f"{place}: utterance {utterance} runs from {start} s to {end} s. Correct the times.")
        recordings[recording].segments.append(Segment(utterance, start, None if end == -1 else end, place))
    for entry in recordings.values():
        entry.segments.sort()


def _read_joined(path: Path, utterances: Collection[str], single_field: bool = False) -> dict[str, str]:
    table = {}
    for number, key, value in read_rows(path):
        fields = split_fields(value)
        if key not in utterances:
            raise InputError(f"{path}:{number}: '{key}' has no audio. Add it to wav.scp or segments, or remove it.")
        if single_field and len(fields) != 1:
            raise InputError(f"{path}:{number}: expected an utterance id and one speaker id.")
        table[key] = " ".join(fields)
    if missing := [utterance for utterance in utterances if utterance not in table]:
        raise InputError(f"{path}: there is no line for {some_of(missing)}. Add each, or remove its audio.")
    return table


def write_data_dir(folder: Path, data: DataDir) -> None:
    write_table(folder / "wav.scp", {recording.id: recording.source for recording in data.recordings})
    segments = [(recording.id, segment) for recording in data.recordings for segment in recording.segments]
    if any(segment[:3] != (recording, 0.0, None) for recording, segment in segments):
        rows = {s.utterance: f"{recording} {s.start} {-1 if s.end is None else s.end}" for recording, s in segments}
        write_table(folder / "segments", rows)
    write_speakers(folder, data.speakers)
    if data.text is not None:
        write_table(folder / "text", data.text)


def write_speakers(folder: Path, speakers: dict[str, str]) -> None:
    utterances = defaultdict(list)
    for utterance in sorted(speakers):
        utterances[speakers[utterance]].append(utterance)
    write_table(folder / "utt2spk", speakers)
    write_text_table(folder / "spk2utt", utterances)
