"""Levenshtein alignment of a hypothesis with its reference, with ties broken as by Kaldi's align-text."""

import math
from collections.abc import Sequence
from itertools import starmap, zip_longest
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from asrpipe.scoring.wer import is_very_long

MAX_BLOCK_CELLS = 1 << 24  # how much of the table of distances is computed as one block


class Edit(NamedTuple):
    """One position of an alignment. An insertion has no reference word, and a deletion has no hypothesis word."""

    reference: str | None
    hypothesis: str | None

    @property
    def kind(self) -> str:
        """C for a correct word, S for a substitution, I for an insertion, or D for a deletion."""
        if self.reference is None:
            return "I"
        if self.hypothesis is None:
            return "D"
        return "C" if self.reference == self.hypothesis else "S"


def align_words(reference: Sequence[str], hypothesis: Sequence[str]) -> list[Edit]:
    """An alignment with the fewest errors.

    Cell [row, column] of the table of distances is the edit distance between `reference[:row]` and
    `hypothesis[:column]`. The table of a long utterance would not fit in memory, so it is cut into blocks of rows.
    The forward pass keeps only the top row of each block, and the backtrace computes each block again from that.
    """
    if reference == hypothesis:
        return list(map(Edit, reference, hypothesis))
    if is_very_long(reference, hypothesis):
        return _align_quickly(reference, hypothesis)
    vocabulary: dict[str, int] = {}
    reference_ids = _word_ids(reference, vocabulary)
    hypothesis_ids = _word_ids(hypothesis, vocabulary)

    num_columns = len(hypothesis) + 1
    # With blocks lower than the square root of the table's height, their top rows would outweigh one block.
    block_height = max(MAX_BLOCK_CELLS // num_columns, math.isqrt(len(reference)), 1)
    top_rows = [np.arange(num_columns, dtype=np.int32)]
    for start in range(0, len(reference) - block_height, block_height):
        block_words = reference_ids[start : start + block_height]
        last_row = _distance_block(top_rows[-1], block_words, hypothesis_ids)[-1].copy()  # a view would keep the block
        top_rows.append(last_row)

    reversed_edits = []
    row = len(reference)
    column = len(hypothesis)
    while row > 0:
        start = (len(top_rows) - 1) * block_height
        top_row = top_rows.pop()
        block = _distance_block(top_row[: column + 1], reference_ids[start:row], hypothesis_ids[:column])
        while row > start:
            current = block[row - start]
            above = block[row - start - 1]
            # Among equal paths, a match or a substitution is preferred, then a deletion, and then an insertion.
            if column > 0 and current[column] == above[column - 1] + (reference[row - 1] != hypothesis[column - 1]):
                row -= 1
                column -= 1
                reversed_edits.append(Edit(reference[row], hypothesis[column]))
            elif current[column] == above[column] + 1:
                row -= 1
                reversed_edits.append(Edit(reference[row], None))
            else:
                column -= 1
                reversed_edits.append(Edit(None, hypothesis[column]))
    leading_insertions = [Edit(None, word) for word in hypothesis[:column]]
    return leading_insertions + reversed_edits[::-1]


def _align_quickly(reference: Sequence[str], hypothesis: Sequence[str]) -> list[Edit]:
    """An alignment with the fewest errors, by a bit-parallel search that breaks ties in its own way."""
    edits: list[Edit] = []
    for block in Levenshtein.opcodes(reference, hypothesis):
        said = reference[block.src_start : block.src_end]
        heard = hypothesis[block.dest_start : block.dest_end]
        edits += starmap(Edit, zip_longest(said, heard))
    return edits


def _word_ids(words: Sequence[str], vocabulary: dict[str, int]) -> np.ndarray:
    """The words as integers. New words are added to `vocabulary`."""
    return np.array([vocabulary.setdefault(word, len(vocabulary)) for word in words], np.int32)


def _distance_block(top_row: np.ndarray, reference_ids: np.ndarray, hypothesis_ids: np.ndarray) -> np.ndarray:
    """`top_row` and the rows of distances below it, with the shape (reference words + 1, hypothesis words + 1).

    While the rows are computed, each cell holds its distance minus its column's index. A step to the right then costs
    nothing, so the insertions of a whole row are one running minimum. A substitution costs 0, and a match -1.
    """
    column_indices = np.arange(len(top_row), dtype=np.int32)
    block = np.empty((len(reference_ids) + 1, len(top_row)), np.int32)
    block[0] = top_row - column_indices
    for above, row, word in zip(block, block[1:], reference_ids, strict=False):
        np.add(above, 1, out=row)  # deletions
        np.minimum(row[1:], above[:-1] - (hypothesis_ids == word), out=row[1:])  # matches and substitutions
        np.minimum.accumulate(row, out=row)  # insertions
    block += column_indices
    return block
