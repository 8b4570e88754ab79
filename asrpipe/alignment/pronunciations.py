"""Counting how often the speakers of a training set chose each pronunciation of a word."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from asrpipe.lang.hmms import Hmms, PronunciationCounts

_LAST_OF_WORD = ("_E", "_S")


def count_pronunciations(hmms: Hmms, utterances: Iterable[tuple[Sequence[str], np.ndarray]]) -> PronunciationCounts:
    """Count in the words and transition-ids of some utterances. Only words with several pronunciations are listed."""
    counts: dict[str, Counter[tuple[int, ...]]] = defaultdict(Counter)
    for words, alignment in utterances:
        spoken = list(_phones_of_words(hmms, alignment))
        if len(spoken) == len(words):  # a transcript may have pieces of words, whose ends are not marked
            for word, phones in zip(words, spoken, strict=True):
                counts[word][phones] += 1
    return {word: dict(counts[word]) for word in sorted(counts) if len(hmms.pronunciations(word)) > 1}


def _phones_of_words(hmms: Hmms, alignment: np.ndarray) -> Iterator[tuple[int, ...]]:
    """The position marks tell where the words end. Optional silence belongs to none."""
    phones: list[int] = []
    for phone in hmms.model.phones[alignment[hmms.model.phone_starts(alignment)]].tolist():
        if phone != hmms.silence:
            phones.append(phone)
        if hmms.phones[phone].endswith(_LAST_OF_WORD):
            yield tuple(phones)
            phones = []
