"""Transcripts for a phone error rate."""

from asrpipe.errors import some_of
from asrpipe.lang.normalise import Normaliser
from asrpipe.lang.units import Units
from asrpipe.progress import log
from asrpipe.scoring.wer import Transcripts


def as_phones(text: Transcripts, units: Units, normalise: Normaliser, may_be_phones: bool) -> Transcripts:
    """Each word as its likeliest pronunciation, unless the text is phones already. Then the map applies."""
    if not (may_be_phones and set().union(*text.values()) <= units.numbers.keys()):
        text = {key: normalise(words) for key, words in text.items()}
        if unknown := sorted(set().union(*text.values()) - units.lexicon.keys()):
            log.warning("%d word(s) are not in the lexicon, and count as one phone: %s", len(unknown), some_of(unknown))
        text = {key: units.spell(words) for key, words in text.items()}
    return {key: normalise.mapped(phones) for key, phones in text.items()}
