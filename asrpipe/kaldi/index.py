"""Indexes: the keys of a table with columns of numbers, in an .npz file that loads much faster than text.

asrpipe reads the index. The text tables beside it are for people.
"""

import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from asrpipe.errors import InputError, check_version
from asrpipe.files import atomic_file, open_input

INDEX_VERSION = 1


def index_path(table: Path) -> Path:
    """The path of the index that goes with a table."""
    return table.with_name(f"{table.name}.npz")


def write_index(path: Path, keys: Iterable[str], **columns: Any) -> None:
    """Write the keys, and each column as an array under its own name."""
    with atomic_file(path) as file:
        key_bytes = np.frombuffer("\n".join(keys).encode(), np.uint8)
        np.savez(file, version=INDEX_VERSION, keys=key_bytes, **columns)


def read_index(path: Path) -> tuple[list[str], dict[str, np.ndarray]]:
    """Return the keys, and the columns by name."""
    with open_input(path) as file:
        try:
            columns = dict(np.load(file))
        except (zipfile.BadZipFile, ValueError, EOFError):
            raise InputError(f"{path} is damaged. Delete it, and run again from --stage 0.") from None
    check_version(columns.pop("version").item(), INDEX_VERSION, path)
    key_text = columns.pop("keys").tobytes().decode()
    keys = key_text.split("\n") if key_text else []
    return keys, columns
