"""Kaldi data directories: wav.scp or tables of features, and optionally segments, text and utt2spk."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from asrpipe.config.features import AUDIO
from asrpipe.errors import InputError
from asrpipe.files import read_lines, single_spaced
from asrpipe.kaldi.data_checks import check_tables, parse_segment, utterance_table, with_speakers
from asrpipe.kaldi.scp import Entry, locate_entry
from asrpipe.kaldi.tables import Problem, Table, write_table, write_text_table
from asrpipe.memory import collector_paused


class Segment(NamedTuple):
    utterance: str
    start: float = 0.0
    end: float | None = None  # None is the end of the recording
    place: str = ""  # file:line, for messages


class Recording(NamedTuple):
    id: str
    source: str  # an absolute path, perhaps with an offset into an archive; or a command that ends in "|"
    segments: list[Segment]
    place: str = ""

    @property
    def is_pipe(self) -> bool:
        return self.source.endswith("|")


@dataclass(frozen=True)
class DataDir:
    recordings: list[Recording]
    """Those that have utterances, sorted by id."""
    speakers: dict[str, str]
    """By utterance, for every utterance."""
    text: dict[str, str] | None
    matrices: dict[str, dict[str, Entry]] = field(default_factory=dict)
    """The scp files of features that were asked for, and cmvn.scp with feats.scp."""


@collector_paused()
def read_data_dir(
    folder: Path,
    tables: Sequence[str] = ("utt2spk", "text"),
    streams: Sequence[str] = (AUDIO,),
    allow_pipes: bool = True,
) -> DataDir:
    """Tables are joined by id, in any order, and any of `tables` may be missing.

    Without utt2spk, each utterance is its own speaker.
    """
    require_streams(folder, streams)
    names = [name for stream in streams for name in (("wav.scp", "segments") if stream == AUDIO else (stream,))]
    names += [*tables, *["cmvn.scp"] * ("feats.scp" in streams)]
    names += ["spk2utt"] * ("utt2spk" in tables and not (folder / "utt2spk").exists())
    found = with_speakers({name: Table.read(folder / name, refuse) for name in names if (folder / name).exists()})
    for problem in check_tables(found, allow_pipes):
        refuse(problem)
    speakers = found["utt2spk"].rows if "utt2spk" in found else {key: key for key in utterance_table(found).rows}
    text = {key: single_spaced(words) for key, words in found["text"].rows.items()} if "text" in found else None
    matrices = {
        name: {key: locate_entry(value, folder, moved=True) for key, value in table.rows.items()}
        for name, table in found.items()
        if name.endswith(".scp") and name != "wav.scp"
    }
    return DataDir(recordings_of(found) if AUDIO in streams else [], speakers, text, matrices)


def require_streams(folder: Path, streams: Sequence[str]) -> None:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name a Kaldi data directory, which holds wav.scp.")
    for name in ("wav.scp" if stream == AUDIO else stream for stream in streams):
        if not (folder / name).is_file():
            fix = (
                "Name a Kaldi data directory." if not any(folder.glob("*.scp")) else "Add it, or set features.streams."
            )
            raise InputError(f"{folder} has no {name}. {fix}")


def refuse(problem: Problem) -> None:
    advice = f" 'asrpipe validate {problem.path.parent} --fix' drops what is incomplete." if problem.drops else ""
    raise InputError(f"{problem}{advice}")


def recordings_of(tables: Mapping[str, Table]) -> list[Recording]:
    """From tables without problems."""
    scp, folder = str(tables["wav.scp"].path), tables["wav.scp"].path.parent
    recordings = {
        key: Recording(key, source if source[0] == "/" else str(locate_entry(source, folder)), [], f"{scp}:{line}")
        for line, key, source in tables["wav.scp"]
    }
    if "segments" in tables:
        for line, key, value in tables["segments"]:
            owner, start, end = parse_segment(value)
            place = f"{tables['segments'].path}:{line}"
            recordings[owner].segments.append(Segment(key, start, None if end == -1 else end, place))
    for key, recording in recordings.items():
        recording.segments.sort()
        if "segments" not in tables:
            recording.segments.append(Segment(key, place=recording.place))
    return [recordings[key] for key in sorted(recordings) if recordings[key].segments]


def write_data_dir(folder: Path, data: DataDir) -> None:
    if data.recordings:
        write_table(folder / "wav.scp", {recording.id: recording.source for recording in data.recordings})
    segments = [(recording.id, segment) for recording in data.recordings for segment in recording.segments]
    if any(segment[:3] != (recording, 0.0, None) for recording, segment in segments):
        rows = {s.utterance: f"{recording} {s.start} {-1 if s.end is None else s.end}" for recording, s in segments}
        write_table(folder / "segments", rows)
    write_speakers(folder, data.speakers)
    for name, table in data.matrices.items():
        write_table(folder / name, table)
    if data.text is not None:
        write_table(folder / "text", data.text)


def utterances_by_speaker(speakers: Mapping[str, str]) -> dict[str, list[str]]:
    utterances = defaultdict(list)
    for utterance in sorted(speakers):
        utterances[speakers[utterance]].append(utterance)
    return utterances


def write_speakers(folder: Path, speakers: Mapping[str, str]) -> None:
    write_table(folder / "utt2spk", speakers)
    write_text_table(folder / "spk2utt", utterances_by_speaker(speakers))


def frame_shift(folder: Path) -> float:
    """In seconds, as the directory's own file says."""
    with suppress(InputError, ValueError, StopIteration):
        if 0 < (shift := float(next(read_lines(folder / "frame_shift"))[1])) < 1:
            return shift
    return 0.01
