"""JSON with an object for each utterance: line by line (NeMo, WeNet), by id (SpeechBrain), or in a list."""

import json
import re
from collections.abc import Iterator
from typing import Any

from asrpipe.datadirs.manifest import Clip, Manifest
from asrpipe.datadirs.rows import NESTED, TableRow, clips_of_rows
from asrpipe.errors import InputError
from asrpipe.files import read_lines, read_raw_lines

JsonObject = dict[str, Any]

_BEGINNING = re.compile(r"\{|\[\s*(\{|$)")


def recognises(manifest: Manifest) -> bool:
    return manifest.suffix in (".json", ".jsonl") or _BEGINNING.match(manifest.head[0]) is not None


def read(manifest: Manifest) -> list[Clip]:
    return clips_of_rows((_as_row(place, record) for place, record in read_objects(manifest)), manifest)


def read_objects(manifest: Manifest) -> Iterator[tuple[str, JsonObject]]:
    """Yield the place and the object of each entry."""
    is_json_lines = not manifest.head[0] or _is_entry(_parse_line(manifest.head[0]))
    for place, record in _lines(manifest) if is_json_lines else _document(manifest):
        if not isinstance(record, dict) or not record:
            raise InputError(f"{place}: this is not a JSON object. Write a whole one for each utterance.")
        yield place, record


def _is_entry(value: object) -> bool:
    """Whether this describes one utterance, and is no collection of them."""
    return isinstance(value, dict) and not all(isinstance(member, dict) for member in value.values())


def _lines(manifest: Manifest) -> Iterator[tuple[str, object]]:
    path = str(manifest.path)
    return ((f"{path}:{number}", _parse_line(line)) for number, line in read_lines(manifest.path))


def _parse_line(line: str) -> object:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _document(manifest: Manifest) -> Iterator[tuple[str, object]]:
    """Yield the entries of a file that is one JSON value. The key of an entry becomes its id."""
    path = manifest.path

    def without_repeats(pairs: list[tuple[str, Any]]) -> JsonObject:
        members = {}
        for key, value in pairs:
            if key in members:
                raise InputError(f"{path}: the key '{key}' is there twice. Remove or rename one.")
            members[key] = value
        return members

    text = "".join(read_raw_lines(path))
    try:
        document = json.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: this is not JSON ({error.msg}). Correct it.") from None
    except RecursionError:
        raise InputError(f"{path}: this JSON is nested too deeply. Flatten it.") from None
    if isinstance(document, list):
        for number, record in enumerate(document, 1):
            yield f"{path}, entry {number}", record
    elif isinstance(document, dict) and not _is_entry(document):
        for key, record in document.items():
            yield f"{path}, entry {key}", {"id": key} | record
    else:
        yield str(path), document


def _as_row(place: str, record: JsonObject) -> TableRow:
    match record:
        case {"wav": {"file": file, "start": start, "stop": stop}}:  # a segment in SpeechBrain
            record = record | {"wav": file, "start_sample": start, "stop_sample": stop}
        case {"wav": {"file": file}}:
            record = record | {"wav": file}
        case {"audio": {"path": file}}:  # a row of a Hugging Face dataset
            record = record | {"audio": file}
    return TableRow(place, tuple(record), [_as_cell(value) for value in record.values()])


def _as_cell(value: object) -> str:
    if isinstance(value, list | dict):
        return NESTED
    return "" if value is None else str(value).strip()
