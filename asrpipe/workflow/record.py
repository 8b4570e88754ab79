"""The record in a finished folder: what it was made from, and what it holds."""

import json
import os
from pathlib import Path
from typing import Any

from asrpipe.errors import check_version
from asrpipe.files import digest, file_digest, read_json, write_json
from asrpipe.nested import flatten

RECORD = ".done.json"
RECORD_VERSION = 1
_HASH_PREFIX = "sha256:"

Inputs = dict[str, Any]
"""All that an output depends on, as values that JSON can hold. The keys are shown to the user when they change."""


def write_record(folder: Path, inputs: Inputs, pattern: str = "**/*") -> None:
    """Mark the folder as finished, with the sizes of the files that match `pattern`."""
    files = sorted(path for path in folder.glob(pattern) if path.is_file())
    sizes = {path.relative_to(folder).as_posix(): path.stat().st_size for path in files}
    write_json(folder / RECORD, {"version": RECORD_VERSION, "inputs": inputs, "sizes": sizes})


def read_record(folder: Path) -> dict[str, Any] | None:
    """The folder's record, or None if it has no readable one."""
    try:
        record = json.loads((folder / RECORD).read_bytes())
    except (OSError, ValueError):
        return None
    check_version(record["version"], RECORD_VERSION, folder / RECORD)
    return record


def add_to_record(folder: Path, **facts: object) -> None:
    write_json(folder / RECORD, read_json(folder / RECORD) | facts)


def recorded_inputs(folder: Path) -> Inputs | None:
    """The inputs that made this folder, or None if it is missing or incomplete."""
    record = read_record(folder)
    if record is None:
        return None
    try:
        is_whole = all(os.path.getsize(folder / name) == size for name, size in record["sizes"].items())
    except OSError:
        return None
    return record["inputs"] if is_whole else None


def inputs_of(folder: Path) -> Inputs:
    """The inputs that made a folder which is known to be finished."""
    return read_json(folder / RECORD)["inputs"]


def changes(old: Inputs, new: Inputs) -> dict[str, str]:
    """For each dotted key whose value differs, a description such as 'seed (0 -> 1)'."""
    before = flatten(old)
    after = flatten(json.loads(json.dumps(new)))  # as it would be read back, with lists for tuples
    return {
        key: _describe_change(key, before.get(key), after.get(key))
        for key in before | after
        if before.get(key) != after.get(key)
    }


def _describe_change(key: str, old: object, new: object) -> str:
    if any(isinstance(value, str) and value.startswith(_HASH_PREFIX) for value in (old, new)):
        return key  # a hash would tell a reader nothing
    return f"{key} ({json.dumps(old)} -> {json.dumps(new)})"


def hash_of(value: object) -> str:
    """A hash that stands for a large value among the inputs."""
    return _HASH_PREFIX + digest(value)


def hash_of_files(*paths: Path) -> str:
    """A hash that stands for the content of files among the inputs."""
    return hash_of([file_digest(path) for path in paths])
