"""Kaldi data directories: wav.scp or tables of features, and optionally segments, text and utt2spk."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from asrpipe.config.features import AUDIO
from asrpipe.errors import InputError
from asrpipe.files import read_lines, single_spaced, write_lines
from asrpipe.kaldi.data_checks import (
    END_OF_RECORDING,
    check_tables,
    for_each_utterance,
    parse_segment,
    utterance_table,
    with_utt2spk,
)
from asrpipe.kaldi.scp import ScpEntry, locate_entry
from asrpipe.kaldi.tables import Problem, Table, split_key, write_table, write_text_table
from asrpipe.memory import gc_paused

DEFAULT_FRAME_SHIFT = 0.01  # seconds
MACHINE_TRANSCRIBED = "machine_transcribed"  # our own addition: a list of utterances


class Segment(NamedTuple):
    """The part of a recording that is one utterance. Times are in seconds."""

    utterance: str
    start: float = 0.0
    end: float | None = None  # None is the end of the recording
    place: str = ""  # the file and line that define it, for error messages
    channel: int | None = None  # counted from 0; it overrules data.channel


class Recording(NamedTuple):
    """A line of wav.scp, with the utterances that lie in its audio."""

    id: str
    source: str  # an absolute path, perhaps with an offset into an archive; or a command that ends in "|"
    segments: list[Segment]
    place: str = ""  # the file and line that define it, for error messages

    @property
    def is_pipe(self) -> bool:
        return self.source.endswith("|")


@dataclass(frozen=True)
class DataDir:
    """The contents of a data directory's tables, joined by id."""

    recordings: list[Recording]
    """The recordings that have utterances, sorted by id."""
    speakers: dict[str, str]
    """The speaker of every utterance."""
    text: dict[str, str] | None
    """The transcript of every utterance, or None if `text` is missing or was not asked for."""
    matrices: dict[str, dict[str, ScpEntry]] = field(default_factory=dict)
    """The scp files of features that were asked for, by file name. Any cmvn.scp comes along with feats.scp."""
    machine_transcribed: frozenset[str] = frozenset()
    """The utterances whose `text` a model has made."""


@gc_paused()
def read_data_dir(
    folder: Path,
    tables: Sequence[str] = ("utt2spk", "text"),
    streams: Sequence[str] = (AUDIO,),
    allow_pipes: bool = True,
) -> DataDir:
    """Read a data directory, and raise InputError at its first problem. Its lines may be in any order.

    Each of `streams`, which is AUDIO or the name of an scp file of features, must be there. Any of `tables` may be
    missing. Without utt2spk, each utterance is its own speaker.
    """
    require_streams(folder, streams)
    names = _table_names(folder, tables, streams)
    loaded = {name: Table.read(folder / name, refuse) for name in names if (folder / name).exists()}
    loaded = with_utt2spk(loaded)
    loaded |= {name: for_each_utterance(loaded[name], loaded.get("utt2spk")) for name in streams if name != AUDIO}
    for problem in check_tables(loaded, allow_pipes):
        refuse(problem)

    if "utt2spk" in loaded:
        speakers = loaded["utt2spk"].rows
    else:
        speakers = {utterance: utterance for utterance in utterance_table(loaded).rows}
    text = None
    if "text" in loaded:
        text = {utterance: single_spaced(words) for utterance, words in loaded["text"].rows.items()}
    matrices = {}
    for name, table in loaded.items():
        if name.endswith(".scp") and name != "wav.scp":
            matrices[name] = {key: locate_entry(entry, folder, may_have_moved=True) for _, key, entry in table}
    recordings = _build_recordings(loaded) if AUDIO in streams else []
    machine_transcribed = read_machine_transcribed(folder).intersection(text or ())
    return DataDir(recordings, speakers, text, matrices, machine_transcribed)


def read_machine_transcribed(folder: Path) -> frozenset[str]:
    path = folder / MACHINE_TRANSCRIBED
    return frozenset(split_key(line)[0] for _, line in read_lines(path)) if path.exists() else frozenset()


def _table_names(folder: Path, tables: Sequence[str], streams: Sequence[str]) -> list[str]:
    """The files to read if they exist, in the order in which they are checked."""
    names = []
    for stream in streams:
        if stream == AUDIO:
            names += ["wav.scp", "segments"]
        else:
            names.append(stream)
    names += tables
    if "feats.scp" in streams:
        names.append("cmvn.scp")
    if "utt2spk" in tables and not (folder / "utt2spk").exists():
        names.append("spk2utt")
    return names


def require_streams(folder: Path, streams: Sequence[str]) -> None:
    """Raise InputError unless the folder has the scp file of each stream."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name a Kaldi data directory, which holds wav.scp.")
    for stream in streams:
        name = "wav.scp" if stream == AUDIO else stream
        if not (folder / name).is_file():
            has_other_scp = any(folder.glob("*.scp"))
            advice = "Add it, or set features.streams." if has_other_scp else "Name a Kaldi data directory."
            raise InputError(f"{folder} has no {name}. {advice}")


def refuse(problem: Problem) -> None:
    """Raise a problem as an InputError, which names the repair command if that would help."""
    advice = f" 'asrpipe validate {problem.path.parent} --fix' drops what is incomplete." if problem.drops else ""
    raise InputError(f"{problem}{advice}")


def _build_recordings(tables: Mapping[str, Table]) -> list[Recording]:
    """Join wav.scp with segments, once both are checked. Without segments, a recording is an utterance."""
    wav_scp = tables["wav.scp"]
    wav_scp_path = str(wav_scp.path)
    folder = wav_scp.path.parent
    recordings = {}
    for line_number, key, source in wav_scp:
        if source[0] != "/":
            source = str(locate_entry(source, folder))
        recordings[key] = Recording(key, source, segments=[], place=f"{wav_scp_path}:{line_number}")

    if "segments" in tables:
        segments = tables["segments"]
        for line_number, utterance, value in segments:
            recording_id, start, end, channel = parse_segment(value)
            place = f"{segments.path}:{line_number}"
            recordings[recording_id].segments.append(Segment(utterance, start, end, place, channel))
        for recording in recordings.values():
            recording.segments.sort()
    else:
        for recording in recordings.values():
            recording.segments.append(Segment(recording.id, place=recording.place))
    return [recordings[key] for key in sorted(recordings) if recordings[key].segments]


def write_data_dir(folder: Path, data: DataDir) -> None:
    """Write the tables that `data` has. `segments` is left out if it would say no more than wav.scp."""
    if data.recordings:
        write_table(folder / "wav.scp", {recording.id: recording.source for recording in data.recordings})
    if _needs_segments(data.recordings):
        _write_segments(folder / "segments", data.recordings)
    write_speakers(folder, data.speakers)
    for name, table in data.matrices.items():
        write_table(folder / name, table)
    if data.text is not None:
        write_table(folder / "text", data.text)
    if data.machine_transcribed:
        write_lines(folder / MACHINE_TRANSCRIBED, sorted(data.machine_transcribed))


def _needs_segments(recordings: Sequence[Recording]) -> bool:
    """Whether any utterance is other than a whole recording with the same id."""
    return any(
        segment != Segment(recording.id, place=segment.place)
        for recording in recordings
        for segment in recording.segments
    )


def _write_segments(path: Path, recordings: Sequence[Recording]) -> None:
    rows = {}
    for recording in recordings:
        for segment in recording.segments:
            end = END_OF_RECORDING if segment.end is None else segment.end
            channel = "" if segment.channel is None else f" {segment.channel}"
            rows[segment.utterance] = f"{recording.id} {segment.start} {end}{channel}"
    write_table(path, rows)


def utterances_by_speaker(speakers: Mapping[str, str]) -> dict[str, list[str]]:
    """Turn utt2spk into spk2utt, with each speaker's utterances sorted."""
    utterances = defaultdict(list)
    for utterance in sorted(speakers):
        utterances[speakers[utterance]].append(utterance)
    return utterances


def write_speakers(folder: Path, speakers: Mapping[str, str]) -> None:
    """Write utt2spk and spk2utt."""
    write_table(folder / "utt2spk", speakers)
    write_text_table(folder / "spk2utt", utterances_by_speaker(speakers))


def frame_shift(folder: Path) -> float:
    """The seconds between frames, from the directory's `frame_shift` file if it has a usable one."""
    with suppress(InputError, ValueError, StopIteration):
        _, first_line = next(read_lines(folder / "frame_shift"))
        shift = float(first_line)
        if 0 < shift < 1:
            return shift
    return DEFAULT_FRAME_SHIFT
