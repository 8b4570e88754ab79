"""The character error rate that stands beside each word error rate in the results."""

from rapidfuzz.distance import Levenshtein

from asrpipe.scoring.transcripts import as_characters
from asrpipe.scoring.wer import Transcripts


def character_error_rate(references: Transcripts, hypotheses: Transcripts) -> float:
    """The CER in percent, as `asrpipe score --cer` gives it. A missing hypothesis counts as deletions.

    Only the number of errors is needed, not their kinds, and that is quick to find even in an hour of speech.
    """
    said = as_characters(references)
    heard = as_characters(hypotheses)
    errors = sum(Levenshtein.distance(said[utterance], heard.get(utterance, [])) for utterance in said)
    characters = sum(map(len, said.values()))
    return 100 * errors / max(characters, 1)
