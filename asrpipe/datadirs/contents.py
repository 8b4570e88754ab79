"""Checking what the tables point at: sound files, commands and matrices."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import islice

from asrpipe.audio import Extent, read_extent, segment_fault
from asrpipe.errors import InputError
from asrpipe.kaldi.data_checks import parse_segment
from asrpipe.kaldi.datadir import Recording
from asrpipe.kaldi.scp import entry_shape, locate_entry
from asrpipe.kaldi.tables import Problem, Table
from asrpipe.progress import Progress
from asrpipe.workers import map_in_threads

_AT_ONCE = 64


@dataclass
class Contents:
    seconds: "array[float]" = field(default_factory=lambda: array("f"))
    """Of each utterance whose audio could be read."""
    formats: Counter[tuple[int, int]] = field(default_factory=Counter)
    """The recordings of each rate and number of channels."""
    frames: dict[str, "array[float]"] = field(default_factory=dict)
    columns: dict[str, int] = field(default_factory=dict)


def check_contents(
    tables: Mapping[str, Table], contents: Contents, allow_pipes: bool, threads: int
) -> Iterator[Problem]:
    for name, table in tables.items():
        if name == "wav.scp":
            yield from _check_audio(table, tables.get("segments"), contents, partial(_opened, allow_pipes, threads))
        elif name in ("feats.scp", "cmvn.scp"):  # others may hold anything
            yield from _check_matrices(table, contents, partial(_opened, allow_pipes, threads))


def _opened(allow_pipes: bool, threads: int, table: Table, read: Callable[[str], object]) -> Iterator[tuple]:
    """(line, key, what was read or the InputError). Lines that have no source are the table checks' business."""

    @lru_cache(1024)
    def attempt(source: str) -> object:
        try:
            return read(source)
        except InputError as error:
            return InputError(str(error))  # without the traceback, which holds on to much

    rows = (row for row in table if row[2] and (allow_pipes or "|" not in row[2]))
    blocks = iter(lambda: list(islice(rows, _AT_ONCE if len(table.rows) > 100 * _AT_ONCE else 1)), [])
    with Progress(table.path.name, len(table.rows), "line") as progress:
        for block in map_in_threads(
            lambda block: [(n, key, attempt(value)) for n, key, value in block], blocks, threads
        ):
            yield from block
            progress.advance(len(block))


def _check_audio(table: Table, segments: Table | None, contents: Contents, opened: Callable) -> Iterator[Problem]:
    def extent_of(source: str) -> Extent:
        return read_extent(Recording("", str(locate_entry(source, table.path.parent)), []))

    lengths = {}
    for line, key, extent in opened(table, extent_of):
        if isinstance(extent, InputError):
            yield Problem(table.path, line, f"{key}: {extent}", (key,))
            continue
        contents.formats[extent.rate, extent.channels] += 1
        if segments:
            lengths[key] = extent.seconds
        else:
            contents.seconds.append(extent.seconds)
    if segments:
        yield from _check_segments(segments, lengths, contents)


def _check_segments(segments: Table, lengths: Mapping[str, float], contents: Contents) -> Iterator[Problem]:
    for line, key, value in segments:
        try:
            recording, start, end = parse_segment(value)
            seconds = lengths[recording]
        except (ValueError, KeyError):
            continue  # already reported
        if fault := segment_fault(key, start, None if end == -1 else end, seconds):
            yield Problem(segments.path, line, fault, (key,))
        elif end == -1 or start < end:
            contents.seconds.append((seconds if end == -1 else min(end, seconds)) - start)


def _check_matrices(table: Table, contents: Contents, opened: Callable) -> Iterator[Problem]:
    name, frames = table.path.name, array("f")
    for line, key, shape in opened(table, lambda source: entry_shape(locate_entry(source, table.path.parent, True))):
        if isinstance(shape, InputError):
            yield Problem(table.path, line, f"{key}: {shape}", () if name == "cmvn.scp" else (key,))
        elif shape[0] and (usual := contents.columns.setdefault(name, shape[1])) != shape[1]:
            yield Problem(
                table.path, line, f"{key} has {shape[1]} columns, but the first has {usual}. Compute it again."
            )
        else:
            frames.append(shape[0])
    if frames and name != "cmvn.scp":
        contents.frames[name] = frames
