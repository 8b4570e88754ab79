"""Which of an LM's words a model can output, and a check that the two were made for each other."""

from collections.abc import Callable, Collection

import numpy as np

from asrpipe.errors import InputError, some_of
from asrpipe.lang.lexicon import case_hint
from asrpipe.lang.ngram import FIRST_UNIGRAM, SPECIAL_SYMBOLS, NgramModel
from asrpipe.lang.units import Units
from asrpipe.progress import log

MIN_OVERLAP = 0.05  # the usable words must have more than this share of the LM's unigram probability


def words_for_units(
    lm: NgramModel, units: Units, lm_name: str, is_usable: Callable[[str], object] | None = None
) -> list[str]:
    """Return the LM's words that have a pronunciation in these units, sorted. `is_usable` replaces that test."""
    is_usable = is_usable or units.pronunciations
    if units.kind == "phone":
        return usable_lm_words(lm, is_usable, units.lexicon, "are in the lexicon", lm_name)
    characters = set("".join(units.spellings))
    return usable_lm_words(lm, is_usable, characters, "can be spelled with the training text's characters", lm_name)


def require_overlap(lm: NgramModel, units: Units, lm_name: str) -> None:
    """Refuse an LM that has hardly any of the lexicon's words."""
    _split_words(lm, units.pronunciations, units.lexicon, "are in the lexicon", lm_name)


def usable_lm_words(
    lm: NgramModel, is_usable: Callable[[str], object], known: Collection[str], criterion: str, lm_name: str
) -> list[str]:
    """Return the LM's words that pass `is_usable`, sorted. An LM with hardly any is refused.

    `criterion` describes the test, and completes the message "3 of the LM's 9 words ...". `known` holds the usable
    words or characters, so that the error can tell whether letter case is the cause.
    """
    usable, missing, summary = _split_words(lm, is_usable, known, criterion, lm_name)
    log.info("  %s%s", summary, f"; left out: {some_of(missing)}" if missing else "")
    return usable


def _split_words(
    lm: NgramModel, is_usable: Callable[[str], object], known: Collection[str], criterion: str, lm_name: str
) -> tuple[list[str], list[str], str]:
    """The usable words, the others, and a sentence that counts them."""
    unigrams = lm.nodes[FIRST_UNIGRAM : FIRST_UNIGRAM + len(lm.words)]
    probabilities = {
        word: probability
        for word, probability in zip(lm.words, np.exp(unigrams["log_prob"]).tolist(), strict=True)
        if word not in SPECIAL_SYMBOLS
    }
    usable = sorted(filter(is_usable, probabilities))
    missing = sorted(probabilities.keys() - set(usable))
    summary = f"{len(usable)} of the LM's {len(probabilities)} words {criterion}"
    if sum(probabilities[word] for word in usable) <= MIN_OVERLAP * sum(probabilities.values()):
        missing_characters = "".join(missing)
        hint = case_hint(missing, known) or case_hint(missing_characters, known)
        raise InputError(f"{lm_name}: only {summary}.{hint or ' Use an LM for this language and these units.'}")
    return usable, missing, summary
