"""The rows of a manifest: CSV or TSV as programs and spreadsheets write them, or JSON Lines."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from asrpipe.errors import InputError, some_of
from asrpipe.files import MAX_LINE, read_lines, read_raw_lines
from asrpipe.progress import log

HEADINGS = {  # for each role, the likeliest first
    "audio": "audio_filepath path audio audio_path audio_file wav wav_filename wav_path "
    "file_name filename file filepath file_path",
    "text": "text sentence transcript transcription normalized_text wrd words",
    "speaker": "speaker speaker_id client_id spk spk_id",
    "id": "id utt_id utterance_id utt",
    "start": "offset start start_time begin begin_time",
    "end": "end stop end_time",
    "duration": "duration",
}
_LINES_ABOVE_HEADER = 30


class Row(NamedTuple):
    place: str
    cells: dict[str, str]  # by role


def read_manifest(path: Path, columns: Mapping[str, str]) -> Iterator[Row]:
    """`columns` names the heading of any role whose own is unusual."""
    first = next(read_lines(path), (0, ""))[1]
    return (
        _json_rows(path, columns)
        if first.startswith("{") or path.suffix.lower() in (".json", ".jsonl")
        else _table_rows(path, columns)
    )


def _plain(heading: str) -> str:
    return re.sub(r"[\s_-]+", "_", heading.strip().casefold())


def _roles(headings: Iterable[str], columns: Mapping[str, str]) -> dict[str, int]:
    plain, roles = list(map(_plain, headings)), {}
    for role, usual in HEADINGS.items():
        wanted = [_plain(columns[role])] if role in columns else usual.split()
        if name := next((name for name in wanted if name in plain), None):
            roles[role] = plain.index(name)
    return roles


def _check_roles(headings: list[str], roles: Mapping[str, int], columns: Mapping[str, str], place: str) -> None:
    for role in ("audio", *columns):
        if role not in roles:
            raise InputError(
                f"{place}: there is no {role} column among {some_of(headings, 12)}. Name it with --{role}-column."
            )
    if "end" in roles and "start" not in roles:
        raise InputError(f"{place}: there is a column of ends, but none of starts. Call that one 'start'.")
    for column in roles.values():
        if list(map(_plain, headings)).count(_plain(headings[column])) > 1:
            raise InputError(f"{place}: two columns are called '{headings[column]}'. Rename one.")


def _json_rows(path: Path, columns: Mapping[str, str]) -> Iterator[Row]:
    for number, line in read_lines(path):
        try:
            headings, values = map(list, zip(*json.loads(line).items(), strict=True))
        except (ValueError, AttributeError, RecursionError):
            raise InputError(
                f"{path}:{number}: this is not a JSON object. JSON Lines has a whole one on each line."
            ) from None
        _check_roles(headings, roles := _roles(headings, columns), columns, place := f"{path}:{number}")
        if nested := [headings[column] for column in roles.values() if isinstance(values[column], list | dict)]:
            raise InputError(f"{place}: '{nested[0]}' must be text or a number. Flatten it.")
        yield Row(place, {role: "" if values[at] is None else str(values[at]).strip() for role, at in roles.items()})


def _find_header(path: Path, columns: Mapping[str, str]) -> tuple[int, str]:
    """Its line and its separator: of the first lines, the one that has an audio column and the most others."""
    best, seen = (0, 0, ","), []
    for number, line in enumerate(islice(read_raw_lines(path), _LINES_ABOVE_HEADER), 1):
        seen += [line.strip()[:100]] if line.strip() else []
        for separator in "\t,;|":
            roles = _roles(next(csv.reader([line], delimiter=separator, skipinitialspace=True), []), columns)
            if "audio" in roles and len(roles) > best[0]:
                best = (len(roles), number, separator)
    if not best[0]:
        raise InputError(
            f"{path}: no line names an audio column, such as path or audio_filepath; the file begins with "
            f"{seen[0] if seen else ''!r}. Add a header, or name the column with --audio-column."
        )
    return best[1:]


def _table_rows(path: Path, columns: Mapping[str, str]) -> Iterator[Row]:
    csv.field_size_limit(MAX_LINE + 1)
    header_line, separator = _find_header(path, columns)
    lines = read_raw_lines(path)
    *above, header = islice(lines, header_line)
    if any(line.strip(f'{separator}"\n ') for line in above):
        log.info("%s: the header is on line %d; what is above it is not read", path, header_line)
    headings = next(csv.reader([header], delimiter=separator, skipinitialspace=True))
    _check_roles(headings, roles := _roles(headings, columns), columns, f"{path}:{header_line}")
    unquoted = separator == "\t" and "client_id" in headings and '"' not in header  # Common Voice's quotes are text
    quoting: Literal[0, 3] = csv.QUOTE_NONE if unquoted else csv.QUOTE_MINIMAL
    reader, done = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True), 0
    try:
        for cells in reader:
            place = f"{path}:{header_line + done + 1}"
            if any(cell.strip() for cell in cells[len(headings) :]):
                raise InputError(
                    f"{place}: this row has more cells than the header. Put text that has {separator!r} in quotes."
                )
            if any(
                "\n" in cell and cell.partition("\n")[2].count(separator) >= len(headings) - 1 > 0 for cell in cells
            ):
                raise csv.Error("it runs on into what look like other rows")
            if any(cell.strip() for cell in cells) and cells != headings:
                if len(cells) <= roles.get("text", 0):
                    log.warning("%s: this row ends before its text, so it has no words", place)
                yield Row(place, {role: "".join(cells[at : at + 1]).strip() for role, at in roles.items()})
            done = reader.line_num
    except csv.Error as error:
        raise InputError(
            f'{path}:{header_line + done + 1}: a quote is out of place ({error}). Inside quotes, write it as "".'
        ) from None
