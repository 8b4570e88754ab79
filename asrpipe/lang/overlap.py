"""Whether an LM and a model's units were made for each other."""

from collections.abc import Callable, Collection

import numpy as np

from asrpipe.errors import InputError, some_of
from asrpipe.lang.lexicon import case_hint
from asrpipe.lang.ngram import NOT_WORDS, NgramModel
from asrpipe.lang.units import Units
from asrpipe.progress import log

MIN_OVERLAP = 0.05  # of the LM's unigram probability


def words_for_units(
    lm: NgramModel, units: Units, lm_name: str, can_say: Callable[[str], object] | None = None
) -> list[str]:
    can_say = can_say or units.pronunciations
    if units.kind == "phone":
        return sayable_words(lm, can_say, units.lexicon, "are in the lexicon", lm_name)
    how = "can be spelled with the training text's characters"
    return sayable_words(lm, can_say, set("".join(units.spellings)), how, lm_name)


def sayable_words(
    lm: NgramModel, can_say: Callable[[str], object], known: Collection[str], how: str, lm_name: str
) -> list[str]:
    """The LM's words that can be said, sorted. `known` has the words, or else the letters, that can."""
    unigrams = np.exp(lm.nodes["log_prob"][1 : 1 + len(lm.words)]).tolist()
    shares = {word: share for word, share in zip(lm.words, unigrams, strict=True) if word not in NOT_WORDS}
    words = sorted(filter(can_say, shares))
    missing = sorted(shares.keys() - set(words))
    overlap = f"{len(words)} of the LM's {len(shares)} words {how}"
    if sum(shares[word] for word in words) <= MIN_OVERLAP * sum(shares.values()):
        hint = case_hint(missing, known) or case_hint("".join(missing), known)
        raise InputError(f"{lm_name}: only {overlap}.{hint or ' Use an LM for this language and these units.'}")
    log.info("  %s%s", overlap, f"; left out: {some_of(missing)}" if missing else "")
    return words
