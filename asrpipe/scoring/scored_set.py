"""One decoder's words on one set, with all that scoring finds out about them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from asrpipe.scoring.bootstrap import interval
from asrpipe.scoring.causes import Cause, CauseCounts, KnownWords
from asrpipe.scoring.cer import CharacterErrors, character_error_rate, character_errors
from asrpipe.scoring.details import WordAlignments, align_all
from asrpipe.scoring.mismatches import Mismatch, find_mismatches
from asrpipe.scoring.wer import ErrorCounts, Transcripts, score_utterances


@dataclass(frozen=True)
class ScoredSet:
    """The references and hypotheses behind one row of the results. Each figure is computed when it is first needed."""

    set_name: str
    decoder: str
    references: Transcripts
    hypotheses: Transcripts
    speakers: Mapping[str, str]
    known_words: KnownWords | None  # None if the transcripts are phones
    weights: Mapping[str, float]  # empty for a decoder that has none
    sweep: list[list[float]]  # a point of [LM weight, word penalty, error rate] for each pair tried on this set
    tuned_on: str = "wer"  # the key in `result` of the sweep's error rate

    @property
    def is_in_phones(self) -> bool:
        return self.known_words is None

    @cached_property
    def by_utterance(self) -> dict[str, ErrorCounts]:
        return score_utterances(self.references, self.hypotheses, self.set_name)

    @cached_property
    def characters_by_utterance(self) -> dict[str, CharacterErrors]:
        """A phone counts as one character, however it is spelled."""
        if self.is_in_phones:
            return {key: CharacterErrors(counts.errors, counts.words) for key, counts in self.by_utterance.items()}
        return character_errors(self.references, self.hypotheses)

    @cached_property
    def total(self) -> ErrorCounts:
        return sum(self.by_utterance.values(), ErrorCounts())

    @cached_property
    def alignments(self) -> WordAlignments:
        return align_all(self.references, self.hypotheses)

    @cached_property
    def by_cause(self) -> dict[Cause, CauseCounts]:
        return self.known_words.count(self.alignments.values()) if self.known_words else {}

    @cached_property
    def mismatches(self) -> list[Mismatch]:
        return [] if self.is_in_phones else find_mismatches(self.references, self.hypotheses)

    @cached_property
    def result(self) -> dict[str, Any]:
        """Its row of results.json."""
        low, high = interval(list(self.by_utterance.values()))
        return {
            "set": self.set_name,
            "decoder": self.decoder,
            "unit": "phone" if self.is_in_phones else "word",
            **self.total.as_dict(),
            **self.weights,
            "ci_low": round(low, 4),
            "ci_high": round(high, 4),
            "cer": character_error_rate(self.characters_by_utterance.values()),
        }
