"""Noticing that references and hypotheses write the same words differently, which a text setting would mend."""

import unicodedata
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import NamedTuple

from asrpipe.lang.punctuation import without_outer_punctuation
from asrpipe.scoring.wer import Transcripts


class Mismatch(NamedTuple):
    """One way in which two texts may differ in form alone."""

    what: str
    setting: str  # the key of the `text` section that removes the difference, with its value
    fold: Callable[[str], str]  # gives both forms of a word the same spelling
    tolerance: float  # the share of the unmatched words that it may explain and still go unmentioned

    @property
    def is_widespread(self) -> bool:
        """Whether finding it means that it touches many words. One with no tolerance may touch a single word."""
        return self.tolerance > 0


_MISMATCHES = (
    Mismatch("the Unicode form of some letters", "unicode=NFC", partial(unicodedata.normalize, "NFC"), tolerance=0),
    Mismatch("letter case", "case=lower", str.casefold, tolerance=0.2),
    Mismatch("punctuation", "punctuation=remove", without_outer_punctuation, tolerance=0.2),
)


def find_mismatches(references: Transcripts, hypotheses: Transcripts) -> list[Mismatch]:
    """The differences of form that keep a notable share of the references' words from having a match."""
    said = Counter(chain.from_iterable(references.values()))
    heard = Counter(chain.from_iterable(hypotheses.values()))
    unmatched = (said - heard).total()
    found = []
    for mismatch in _MISMATCHES:
        still_unmatched = (_folded(said, mismatch.fold) - _folded(heard, mismatch.fold)).total()
        if unmatched - still_unmatched > mismatch.tolerance * unmatched:
            found.append(mismatch)
    return found


def _folded(counts: Counter[str], fold: Callable[[str], str]) -> Counter[str]:
    folded: Counter[str] = Counter()
    for word, count in counts.items():
        folded[fold(word)] += count
    return folded
