"""Making clips of the rows of a table, whether it was written as CSV or as JSON."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from asrpipe.datadirs.columns import TIME_ROLES, Columns, unit_in_heading
from asrpipe.datadirs.manifest import Clip, Manifest
from asrpipe.datadirs.times import TimedClip, in_seconds, parse_time, spread
from asrpipe.errors import InputError

NESTED = "\0"
"""The cell that stands for a JSON list or object."""

_SAMPLED_ROWS = 200


class TableRow(NamedTuple):
    """A row with a trimmed cell for each heading. In JSON, each row may have headings of its own."""

    place: str
    headings: tuple[str, ...]
    cells: Sequence[str]


def clips_of_rows(rows: Iterable[TableRow], manifest: Manifest, header_place: str | None = None) -> list[Clip]:
    """A clip for each row whose sound file is there."""
    rows_by_headings = defaultdict(list)
    for row in rows:
        rows_by_headings[row.headings].append(row)
    clips = []
    for headings, alike in rows_by_headings.items():
        sample = [row.cells for row in spread(alike, _SAMPLED_ROWS)]
        columns = Columns(headings, sample, manifest, header_place or alike[0].place)
        clips += _clips_in_columns(alike, columns, manifest)
    return clips


def _clips_in_columns(rows: list[TableRow], columns: Columns, manifest: Manifest) -> list[Clip]:
    whole_files = []
    timed = []
    for place, headings, row in rows:
        cells = {role: row[column] for role, column in columns.roles.items()}
        if NESTED in cells.values():
            heading = next(headings[column] for column in columns.roles.values() if row[column] == NESTED)
            raise InputError(f"{place}: '{heading}' must be text or a number. Flatten it.")
        audio = manifest.expect_audio(cells["audio"], place)
        if audio is None:
            continue
        clip = Clip(place, audio, cells.get("text"), cells.get("speaker", ""), cells.get("id", ""))
        if cells.get("start") or cells.get("end"):  # a duration alone only describes the file
            timed.append(_with_times(clip, cells))
        else:
            whole_files.append(clip)
    time_headings = {role: columns.headings[columns.roles[role]] for role in TIME_ROLES if role in columns.roles}
    units = {role: unit for role, heading in time_headings.items() if (unit := unit_in_heading(heading))}
    return whole_files + in_seconds(timed, units, manifest)


def _with_times(clip: Clip, cells: dict[str, str]) -> TimedClip:
    start = parse_time(cells["start"], "start", clip.place)
    end = parse_time(cells["end"], "end", clip.place) if cells.get("end") else None
    duration = None
    if cells.get("duration"):
        try:
            duration = parse_time(cells["duration"], "duration", clip.place)
        except InputError:
            if end is None:  # beside an end, the duration is only a clue to the unit
                raise
    return TimedClip(clip, start, end, duration, is_clock_time=":" in cells["start"] + cells.get("end", ""))
