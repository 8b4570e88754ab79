"""The character error rate that stands beside each word error rate in the results."""

from collections.abc import Collection
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from asrpipe.scoring.transcripts import as_characters
from asrpipe.scoring.wer import Transcripts


class CharacterErrors(NamedTuple):
    """The character errors of one utterance, and the number of characters in its reference."""

    errors: int
    characters: int


def character_errors(references: Transcripts, hypotheses: Transcripts) -> dict[str, CharacterErrors]:
    """The errors of each utterance, as `asrpipe score --cer` counts them. A missing hypothesis counts as deletions.

    Only the number of errors is needed, not their kinds, and that is quick to find even in an hour of speech.
    """
    heard = as_characters(hypotheses)
    return {
        utterance: CharacterErrors(Levenshtein.distance(said, heard.get(utterance, [])), len(said))
        for utterance, said in as_characters(references).items()
    }


def character_error_rate(utterances: Collection[CharacterErrors]) -> float:
    """The CER in percent."""
    characters = sum(counts.characters for counts in utterances)
    return 100 * sum(counts.errors for counts in utterances) / max(characters, 1)
