"""A table's ids with columns of numbers, in a form that loads at once. The text tables beside it are for people."""

import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from asrpipe.errors import InputError, check_version
from asrpipe.files import atomic_file, open_input

INDEX_VERSION = 1


def index_of(table: Path) -> Path:
    return table.with_name(f"{table.name}.npz")


def write_index(path: Path, keys: Iterable[str], **columns: Any) -> None:
    with atomic_file(path) as file:
        np.savez(file, version=INDEX_VERSION, keys=np.frombuffer("\n".join(keys).encode(), np.uint8), **columns)


def read_index(path: Path) -> tuple[list[str], dict[str, np.ndarray]]:
    with open_input(path) as file:
        try:
            columns = dict(np.load(file))
        except (zipfile.BadZipFile, ValueError, EOFError):
            raise InputError(f"{path} is damaged. Delete it, and run again from --stage 0.") from None
    check_version(columns.pop("version").item(), INDEX_VERSION, path)
    keys = columns.pop("keys").tobytes().decode()
    return keys.split("\n") if keys else [], columns
