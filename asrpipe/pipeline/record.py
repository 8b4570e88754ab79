"""The record in a finished folder: what it was made from, and what it holds."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from asrpipe.config.section import flatten
from asrpipe.config.text import TextConfig
from asrpipe.errors import check_version
from asrpipe.files import digest, file_digest, read_json, write_json

RECORD = ".done.json"
RECORD_VERSION = 1
HASH = "sha256:"

Inputs = dict[str, Any]


def write_record(folder: Path, inputs: Inputs, pattern: str = "**/*") -> None:
    files = filter(Path.is_file, folder.glob(pattern))
    sizes = {str(path.relative_to(folder)): path.stat().st_size for path in sorted(files)}
    write_json(folder / RECORD, {"version": RECORD_VERSION, "inputs": inputs, "sizes": sizes})


def recorded_inputs(folder: Path) -> Inputs | None:
    """None unless the folder was finished, and its files still have their sizes."""
    try:
        record = json.loads((folder / RECORD).read_bytes())
    except (OSError, ValueError):
        return None
    check_version(record["version"], RECORD_VERSION, folder / RECORD)
    with suppress(OSError):
        if all(os.path.getsize(folder / name) == size for name, size in record["sizes"].items()):
            return record["inputs"]
    return None


def inputs_of(folder: Path) -> Inputs:
    """Of a finished task."""
    return read_json(folder / RECORD)["inputs"]


def changes(old: Inputs, new: Inputs) -> dict[str, str]:
    """Each changed key, in words. Hashes would tell a reader nothing, so they are not shown."""
    before, after = flatten(old), flatten(json.loads(json.dumps(new)))

    def describe(key: str) -> str:
        values = [side.get(key) for side in (before, after)]
        hashed = any(isinstance(value, str) and value.startswith(HASH) for value in values)
        return key if hashed else "{} ({} -> {})".format(key, *map(json.dumps, values))

    return {key: describe(key) for key in before | after if before.get(key) != after.get(key)}


def content(*paths: Path) -> str:
    """Stands for small files among the inputs."""
    return summarised([file_digest(path) for path in paths])


def text_settings(config: TextConfig) -> Inputs:
    return {"text settings": config.model_dump(exclude_defaults=True) | {"map": config.map and content(config.map)}}


def summarised(value: object) -> str:
    """Stands for a large value among the inputs."""
    return HASH + digest(value)
