"""Which word stands against which, with the ties broken as by Kaldi's align-text."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

CELLS_AT_ONCE = 1 << 24


class Edit(NamedTuple):
    reference: str | None
    hypothesis: str | None

    @property
    def kind(self) -> str:
        if self.reference is None or self.hypothesis is None:
            return "I" if self.reference is None else "D"
        return "C" if self.reference == self.hypothesis else "S"


def align_words(reference: Sequence[str], hypothesis: Sequence[str]) -> list[Edit]:
    """Of a large table of distances only some rows are kept, and the block after each is computed again."""
    if reference == hypothesis:
        return list(map(Edit, reference, hypothesis))
    numbers: dict[str, int] = {}
    said, heard = (
        np.array([numbers.setdefault(w, len(numbers)) for w in ws], np.int32) for ws in (reference, hypothesis)
    )
    height = max(CELLS_AT_ONCE // (len(heard) + 1), math.isqrt(len(said)), 1)
    tops = [np.arange(len(heard) + 1, dtype=np.int32)]
    for first in range(0, len(said) - height, height):
        tops.append(_distances(tops[-1], said[first : first + height], heard)[-1].copy())
    edits, row, column = [], len(said), len(heard)
    while row:
        first = (len(tops) - 1) * height
        table = _distances(tops.pop()[: column + 1], said[first:row], heard[:column])
        while row > first:
            here, above = table[row - first], table[row - first - 1]
            if column and here[column] == above[column - 1] + (reference[row - 1] != hypothesis[column - 1]):
                row, column = row - 1, column - 1
                edits.append(Edit(reference[row], hypothesis[column]))
            elif here[column] == above[column] + 1:
                row -= 1
                edits.append(Edit(reference[row], None))
            else:
                column -= 1
                edits.append(Edit(None, hypothesis[column]))
    return [Edit(None, word) for word in hypothesis[:column]] + edits[::-1]


def _distances(top: np.ndarray, said: np.ndarray, heard: np.ndarray) -> np.ndarray:
    """`top`, and a row for each word of `said`. Less each column's number, insertions are a running minimum."""
    columns = np.arange(len(top), dtype=np.int32)
    table = np.empty((len(said) + 1, len(top)), np.int32)
    table[0] = top - columns
    for above, row, word in zip(table, table[1:], said, strict=False):
        np.add(above, 1, out=row)
        np.minimum(row[1:], above[:-1] - (heard == word), out=row[1:])
        np.minimum.accumulate(row, out=row)
    table += columns
    return table
