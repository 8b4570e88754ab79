"""Dividing the errors by their likely cause: a word that the decoder cannot write, or one that training never saw."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import groupby
from typing import NamedTuple

from asrpipe.scoring.edits import Edit


class Cause(StrEnum):
    """The classes of reference words, and so of errors. A word belongs to the first one that fits it."""

    OUTSIDE_VOCABULARY = "outside_vocabulary"
    UNSEEN = "unseen"
    OTHER = "other"


class CauseCounts(NamedTuple):
    """The reference words of one class, and the errors that are put down to them."""

    words: int
    errors: int
    insertions: int  # which are among the errors


@dataclass(frozen=True)
class KnownWords:
    """The words that a decoder can write, and those of the training transcripts."""

    vocabulary: Collection[str] | None  # None if the decoder can spell any word
    training: Collection[str] | None  # None if the transcripts are not at hand

    def cause_of(self, word: str) -> Cause:
        if self.vocabulary is not None and word not in self.vocabulary:
            return Cause.OUTSIDE_VOCABULARY
        if self.training is not None and word not in self.training:
            return Cause.UNSEEN
        return Cause.OTHER

    def causes(self, edits: Sequence[Edit]) -> list[Cause]:
        """The class of each edit of one alignment, which is that of its reference word.

        An insertion has no such word. But an unknown word is often heard as several short ones, so an insertion takes
        the first class that occurs in its unbroken run of errors.
        """
        causes = []
        for _, group in groupby(edits, key=lambda edit: edit.kind == "C"):
            run = [self.cause_of(edit.reference) if edit.reference else None for edit in group]
            of_insertions = next((cause for cause in Cause if cause in run), Cause.OTHER)
            causes += [cause or of_insertions for cause in run]
        return causes

    def count(self, alignments: Iterable[Sequence[Edit]]) -> dict[Cause, CauseCounts]:
        """The totals of each class that can be told here. They sum to all the words and all the errors."""
        kinds: dict[Cause, Counter[str]] = {cause: Counter() for cause in Cause}
        for edits in alignments:
            for edit, cause in zip(edits, self.causes(edits), strict=True):
                kinds[cause][edit.kind] += 1
        if self.training is None:
            del kinds[Cause.UNSEEN]
        return {
            cause: CauseCounts(count.total() - count["I"], count.total() - count["C"], count["I"])
            for cause, count in kinds.items()
        }
