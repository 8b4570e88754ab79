"""Checks of what the tables point at: sound files, commands and matrices."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

from asrpipe.audio import AudioInfo, read_audio_info, segment_problem
from asrpipe.errors import InputError
from asrpipe.kaldi.data_checks import parse_segment
from asrpipe.kaldi.datadir import Recording, Segment
from asrpipe.kaldi.scp import entry_shape, locate_entry
from asrpipe.kaldi.tables import Problem, Table
from asrpipe.progress import Progress
from asrpipe.workers import map_in_threads

T = TypeVar("T")
_ReadResult = tuple[int, str, T | InputError]
"""A line number, the key on that line, and what was read from its source or why that failed."""

# The threads take a large table in blocks, which costs less. A small one goes line by line, so that all have work.
_LINES_PER_BLOCK = 64
_LARGE_TABLE_LINES = 100 * _LINES_PER_BLOCK
_CACHED_SOURCES = 1024


@dataclass
class ContentStats:
    """The durations, formats and sizes that are collected while a data directory's audio and matrices are checked."""

    durations: "array[float]" = field(default_factory=lambda: array("f"))
    """The length in seconds of each utterance whose audio could be read."""
    formats: Counter[tuple[int, int]] = field(default_factory=Counter)
    """The number of recordings with each (sample rate, number of channels)."""
    frames: dict[str, "array[float]"] = field(default_factory=dict)
    """The number of frames of each utterance, by the name of the table."""
    columns: dict[str, int] = field(default_factory=dict)
    """The number of columns of the first matrix, by the name of the table."""


def check_contents(
    tables: Mapping[str, Table], stats: ContentStats, allow_pipes: bool, threads: int
) -> Iterator[Problem]:
    """Open every source in wav.scp, feats.scp and cmvn.scp. Yield the problems, and add what is found to `stats`."""
    for name, table in tables.items():
        folder = table.path.parent
        if name == "wav.scp":
            extents = _read_sources(table, partial(_audio_extent, folder), allow_pipes, threads)
            yield from _check_audio(table.path, extents, tables.get("segments"), stats)
        elif name in ("feats.scp", "cmvn.scp"):  # other scp files may point at anything
            shapes = _read_sources(table, partial(_matrix_shape, folder), allow_pipes, threads)
            yield from _check_matrices(table.path, shapes, stats)


def _audio_extent(folder: Path, source: str) -> AudioInfo:
    return read_audio_info(Recording("", str(locate_entry(source, folder)), []))


def _matrix_shape(folder: Path, source: str) -> tuple[int, ...]:
    return entry_shape(locate_entry(source, folder, may_have_moved=True))


def _read_sources(table: Table, read: Callable[[str], T], allow_pipes: bool, threads: int) -> Iterator[_ReadResult[T]]:
    """Call `read` on the source of each line, in threads, and yield the results in the table's order.

    Lines with no source, or with a command that may not be run, are skipped: the table checks report those.
    """

    @lru_cache(_CACHED_SOURCES)
    def try_read(source: str) -> T | InputError:
        try:
            return read(source)
        except InputError as error:
            return InputError(str(error))  # a copy without the traceback, which keeps much memory alive

    def read_block(block: list[tuple[int, str, str]]) -> list[_ReadResult[T]]:
        return [(line, key, try_read(source)) for line, key, source in block]

    rows = ((line, key, source) for line, key, source in table if source and (allow_pipes or "|" not in source))
    block_size = _LINES_PER_BLOCK if len(table.rows) > _LARGE_TABLE_LINES else 1
    with Progress(table.path.name, len(table.rows), "line") as progress:
        for results in map_in_threads(read_block, _in_blocks(rows, block_size), threads):
            yield from results
            progress.advance(len(results))


def _in_blocks(items: Iterator[T], size: int) -> Iterator[list[T]]:
    while block := list(islice(items, size)):
        yield block


def _check_audio(
    wav_scp: Path, extents: Iterable[_ReadResult[AudioInfo]], segments: Table | None, stats: ContentStats
) -> Iterator[Problem]:
    """Yield a problem for each recording that cannot be read, and for each segment that lies outside its recording."""
    recordings = {}
    for line, key, extent in extents:
        if isinstance(extent, InputError):
            yield Problem(wav_scp, line, f"{key}: {extent}", drops=(key,))
            continue
        stats.formats[extent.rate, extent.channels] += 1
        if segments is None:
            stats.durations.append(extent.seconds)
        else:
            recordings[key] = extent
    if segments is not None:
        yield from _check_segments(segments, recordings, stats)


def _check_segments(segments: Table, recordings: Mapping[str, AudioInfo], stats: ContentStats) -> Iterator[Problem]:
    for line, key, value in segments:
        try:
            recording, start, end, channel = parse_segment(value)
            extent = recordings[recording]
        except (ValueError, KeyError):
            continue  # a malformed line and a missing or unreadable recording have been reported already
        if fault := segment_problem(Segment(key, start, end, channel=channel), extent):
            yield Problem(segments.path, line, fault, drops=(key,))
        elif end is None:
            stats.durations.append(extent.seconds - start)
        elif start < end:
            stats.durations.append(min(end, extent.seconds) - start)


def _check_matrices(
    scp: Path, shapes: Iterable[_ReadResult[tuple[int, ...]]], stats: ContentStats
) -> Iterator[Problem]:
    """Yield a problem for each matrix that cannot be read, or whose width differs from that of the first."""
    is_cmvn = scp.name == "cmvn.scp"  # its keys are speakers, and the rows of its matrices are not frames
    frames = array("f")
    for line, key, shape in shapes:
        if isinstance(shape, InputError):
            yield Problem(scp, line, f"{key}: {shape}", drops=() if is_cmvn else (key,))
            continue
        num_rows = shape[0]
        if num_rows:  # an empty matrix has no width to compare
            columns = shape[1]
            expected = stats.columns.setdefault(scp.name, columns)
            if columns != expected:
                message = f"{key} has {columns} columns, but the first has {expected}. Compute it again."
                yield Problem(scp, line, message)
                continue
        frames.append(num_rows)
    if frames and not is_cmvn:
        stats.frames[scp.name] = frames
