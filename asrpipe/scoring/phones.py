"""Turning transcripts into phones, for a phone error rate."""

from asrpipe.errors import some_of
from asrpipe.lang.normalise import Normaliser
from asrpipe.lang.units import Units
from asrpipe.progress import log
from asrpipe.scoring.transcripts import vocabulary_of
from asrpipe.scoring.wer import Transcripts


def as_phones(text: Transcripts, units: Units, normalise: Normaliser, may_be_phones: bool) -> Transcripts:
    """Replace each word by its likeliest pronunciation, and apply the text settings' map to the phones.

    With `may_be_phones`, a text that consists only of units is taken to be phones already, and is only mapped.
    """
    is_phones = may_be_phones and vocabulary_of(text) <= units.numbers.keys()
    if not is_phones:
        text = {utterance: normalise(words) for utterance, words in text.items()}
        if unknown := sorted(vocabulary_of(text) - units.lexicon.keys()):
            log.warning("%d word(s) are not in the lexicon, and count as one phone: %s", len(unknown), some_of(unknown))
        text = {utterance: units.spell(words) for utterance, words in text.items()}
    return {utterance: normalise.mapped(phones) for utterance, phones in text.items()}
