"""Sequences that wait on the disk, so that they can be read many times without filling the memory."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

Item = TypeVar("Item")


def write_spool(path: Path, items: Iterable[object]) -> None:
    with open(path, "wb") as file:
        for item in items:
            pickle.dump(item, file, pickle.HIGHEST_PROTOCOL)


def read_spool(path: Path) -> Iterator[Any]:
    """The items that `write_spool` wrote. They are pickles, so read only files that this user's own run made."""
    with open(path, "rb") as file:
        while file.peek(1):
            yield pickle.load(file)


class Spool(Generic[Item]):
    """A sequence in a nameless temporary file, which vanishes however the process ends."""

    def __init__(self, items: Iterable[Item], folder: Path | None = None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._count = 0
        try:
            for item in items:
                pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
                self._count += 1
        except BaseException:
            self._file.close()  # or Windows may refuse to remove the folder, and that error would hide this one
            raise

    def __iter__(self) -> Iterator[Item]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._count))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()
