"""Reading a manifest: CSV or TSV as programs and spreadsheets write them, or JSON Lines.

A column's role is what it holds, such as the audio or the text. It is recognised by the column's heading.
"""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

from asrpipe.errors import InputError, some_of
from asrpipe.files import MAX_LINE_LENGTH, read_lines, read_raw_lines
from asrpipe.progress import log

HEADINGS = {  # the usual headings of each role, separated by spaces, with the likeliest first
    "audio": "audio_filepath path audio audio_path audio_file wav wav_filename wav_path "
    "file_name filename file filepath file_path",
    "text": "text sentence transcript transcription normalized_text wrd words",
    "speaker": "speaker speaker_id client_id spk spk_id",
    "id": "id utt_id utterance_id utt",
    "start": "offset start start_time begin begin_time",
    "end": "end stop end_time",
    "duration": "duration",
}
_SEPARATORS = ("\t", ",", ";", "|")
_LINES_SEARCHED_FOR_HEADER = 30
_HEADINGS_IN_ERROR = 12
_CHARACTERS_IN_ERROR = 100


class ManifestRow(NamedTuple):
    """One utterance as a manifest describes it."""

    place: str
    """Where the row is, for messages, such as `train.csv:12`."""
    cells: dict[str, str]
    """The text of its cells, by role."""


def read_manifest(path: Path, columns: Mapping[str, str]) -> Iterator[ManifestRow]:
    """The rows of a manifest in any of the formats. `columns` maps a role to its heading, if that is unusual."""
    _, first_line = next(read_lines(path), (0, ""))
    if first_line.startswith("{") or path.suffix.lower() in (".json", ".jsonl"):
        return _read_json_lines(path, columns)
    return _read_csv(path, columns)


def _normalise_heading(heading: str) -> str:
    """Make headings such as 'Speaker ID', 'speaker-id' and 'speaker_id' equal."""
    return re.sub(r"[\s_-]+", "_", heading.strip().casefold())


def _find_roles(headings: Iterable[str], columns: Mapping[str, str]) -> dict[str, int]:
    """The index of the column for each role that the headings have."""
    normalised = [_normalise_heading(heading) for heading in headings]
    roles = {}
    for role, usual_headings in HEADINGS.items():
        candidates = [_normalise_heading(columns[role])] if role in columns else usual_headings.split()
        for candidate in candidates:
            if candidate and candidate in normalised:
                roles[role] = normalised.index(candidate)
                break
    return roles


def _check_roles(headings: list[str], roles: Mapping[str, int], columns: Mapping[str, str], place: str) -> None:
    """Raise an InputError if a column that is needed is missing, or if one that is used has a namesake."""
    for role in ("audio", *columns):
        if role not in roles:
            listed = some_of(headings, _HEADINGS_IN_ERROR)
            raise InputError(f"{place}: there is no {role} column among {listed}. Name it with --{role}-column.")
    if "end" in roles and "start" not in roles:
        raise InputError(f"{place}: there is a column of ends, but none of starts. Call that one 'start'.")
    normalised = [_normalise_heading(heading) for heading in headings]
    for column in roles.values():
        if normalised.count(normalised[column]) > 1:
            raise InputError(f"{place}: two columns are called '{headings[column]}'. Rename one.")


def _read_json_lines(path: Path, columns: Mapping[str, str]) -> Iterator[ManifestRow]:
    """Yield a row for each line. The lines need not have the same keys, so each one's roles are found afresh."""
    for number, line in read_lines(path):
        place = f"{path}:{number}"
        record = _parse_json_object(line, place)
        headings = list(record)
        roles = _find_roles(headings, columns)
        _check_roles(headings, roles, columns, place)
        cells = {}
        for role, column in roles.items():
            heading = headings[column]
            value = record[heading]
            if isinstance(value, list | dict):
                raise InputError(f"{place}: '{heading}' must be text or a number. Flatten it.")
            cells[role] = "" if value is None else str(value).strip()
        yield ManifestRow(place, cells)


def _parse_json_object(line: str, place: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict) or not record:
        raise InputError(f"{place}: this is not a JSON object. JSON Lines has a whole one on each line.")
    return record


def _split_header(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _find_header(path: Path, columns: Mapping[str, str]) -> tuple[int, str]:
    """The header's line number and its separator.

    A spreadsheet may have a title above the header. So the header is the line, among the first few, that names an
    audio column and the most other roles.
    """
    best = None
    most_roles = 0
    first_text = ""
    for number, line in enumerate(islice(read_raw_lines(path), _LINES_SEARCHED_FOR_HEADER), 1):
        first_text = first_text or line.strip()
        for separator in _SEPARATORS:
            roles = _find_roles(_split_header(line, separator), columns)
            if "audio" in roles and len(roles) > most_roles:
                best = (number, separator)
                most_roles = len(roles)
    if best is None:
        raise InputError(
            f"{path}: no line names an audio column, such as path or audio_filepath; the file begins with "
            f"{first_text[:_CHARACTERS_IN_ERROR]!r}. Add a header, or name the column with --audio-column."
        )
    return best


def _audio_column_by_content(path: Path) -> dict[str, str]:
    """The heading above the one cell of the second line that names a sound file, if no heading is a usual one."""
    lines = [line for _, line in islice(read_lines(path), 2)]
    for separator in _SEPARATORS if len(lines) == 2 else ():
        headings, cells = (_split_header(line, separator) for line in lines)
        pairs = zip(headings, cells, strict=False)
        found = [heading for heading, cell in pairs if re.search(r"\.(wav|flac|mp3|ogg|opus|m4a)$", cell, re.I)]
        if len(found) == 1 and len(headings) > 1 and "audio" not in _find_roles(headings, {}):
            return {"audio": found[0]}
    return {}


def _read_csv(path: Path, columns: Mapping[str, str]) -> Iterator[ManifestRow]:
    """Yield the rows of a CSV or TSV file, except for blank ones and repeats of the header."""
    csv.field_size_limit(MAX_LINE_LENGTH + 1)
    columns = {**_audio_column_by_content(path), **columns}
    header_number, separator = _find_header(path, columns)
    lines = read_raw_lines(path)
    *lines_above, header = islice(lines, header_number)
    if any(line.strip(f'{separator}"\n ') for line in lines_above):
        log.info("%s: the header is on line %d; what is above it is not read", path, header_number)
    headings = _split_header(header, separator)
    roles = _find_roles(headings, columns)
    _check_roles(headings, roles, columns, f"{path}:{header_number}")

    is_common_voice = separator == "\t" and "client_id" in headings and '"' not in header  # its quotes are text
    quoting: Literal[0, 3] = csv.QUOTE_NONE if is_common_voice else csv.QUOTE_MINIMAL
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
    place = f"{path}:{header_number + 1}"  # where the next row starts; a quoted cell can span several lines
    try:
        for cells in reader:
            _check_cells(cells, len(headings), separator, place)
            if any(cell.strip() for cell in cells) and cells != headings:
                yield _csv_row(cells, roles, place)
            place = f"{path}:{header_number + reader.line_num + 1}"
    except csv.Error as error:
        raise InputError(f'{place}: a quote is out of place ({error}). Inside quotes, write it as "".') from None


def _check_cells(cells: list[str], num_columns: int, separator: str, place: str) -> None:
    """Catch two mistakes that the csv module lets through: a separator that is not quoted, and a stray quote."""
    if any(cell.strip() for cell in cells[num_columns:]):
        raise InputError(
            f"{place}: this row has more cells than the header. Put text that has {separator!r} in quotes."
        )
    separators_per_row = num_columns - 1
    for cell in cells:
        if separators_per_row and "\n" in cell:
            _, later_lines = cell.split("\n", 1)
            if later_lines.count(separator) >= separators_per_row:
                raise csv.Error("it runs on into what look like other rows")


def _csv_row(cells: list[str], roles: Mapping[str, int], place: str) -> ManifestRow:
    """The cells by role. Those that a short row lacks are empty."""
    if "text" in roles and roles["text"] >= len(cells):
        log.warning("%s: this row ends before its text, so it has no words", place)
    by_role = {role: cells[column].strip() if column < len(cells) else "" for role, column in roles.items()}
    return ManifestRow(place, by_role)
