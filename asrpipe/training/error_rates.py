"""The host's work in validation: decoding and edit distances. It runs in line or in workers, and needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from asrpipe.config.decoders import ScoreKind
from asrpipe.decoding.decoder import Decoder
from asrpipe.decoding.greedy import collapse
from asrpipe.decoding.scores import LARGEST_SCORE
from asrpipe.lang.classes import score_kind
from asrpipe.lang.normalise import Normaliser
from asrpipe.lang.units import Units
from asrpipe.metrics.stats import Mean, Stat
from asrpipe.recognition.decoders import SystemDecoder
from asrpipe.recognition.system import TrainedSystem
from asrpipe.scoring.wer import ErrorCounts, count_errors

TranscriptPair = tuple[list[str], list[str]]  # reference and hypothesis


class ScoredUtterance(NamedTuple):
    """The main head's output for one dev utterance, with what it should have been."""

    key: str
    log_probs: np.ndarray  # [frames, classes]
    labels: np.ndarray
    words: list[str]


class BatchErrors(NamedTuple):
    """The error rates of one batch, and its transcripts by utterance."""

    stats: dict[str, Stat]
    transcripts: dict[str, TranscriptPair]


def error_rate(counts: ErrorCounts) -> Mean:
    return Mean(100 * counts.errors, counts.words, higher_is_better=False)


def token_errors(labels: np.ndarray, best_classes: np.ndarray, framewise: bool) -> ErrorCounts:
    """The errors of each frame's best class: among the frames that have a label, or for CTC in units."""
    if not framewise:
        return count_errors(labels.tolist(), collapse(best_classes))
    frames = int(np.count_nonzero(labels >= 0))
    correct = int(np.count_nonzero(labels[: len(best_classes)] == best_classes[: len(labels)]))
    return ErrorCounts(frames, frames - correct)


@dataclass(frozen=True)
class ErrorRates:
    """A function from a batch's scores to `ter`, the greedy error rate in labels, and `wer` if words are decoded."""

    system: TrainedSystem
    decoder: SystemDecoder
    normalise: Normaliser

    @cached_property
    def _search(self) -> Decoder[Any]:
        return self.system.open_decoder(self.decoder)

    def __call__(self, batch: Sequence[ScoredUtterance]) -> BatchErrors:
        classes = self.system.card.main_classes
        kind = score_kind(classes)
        gives_words = kind in self.decoder.config.takes and not self.decoder.config.gives_phones(kind)
        token_counts = ErrorCounts()
        word_counts = ErrorCounts()
        transcripts = {}
        for key, log_probs, labels, reference in batch:
            if not (log_probs < LARGEST_SCORE).all():  # a diverged model recognises nothing; its loss tells why
                log_probs = log_probs[:0]
            token_counts += token_errors(labels, log_probs.argmax(axis=1), framewise=kind is ScoreKind.HMM_STATES)
            if gives_words:
                transcripts[key] = (reference, self.normalise(self._decode(log_probs)))
                word_counts += count_errors(*transcripts[key])
            elif isinstance(classes, Units):
                transcripts[key] = (classes.spell(reference), self._decode(log_probs))
        return BatchErrors({"ter": error_rate(token_counts), "wer": error_rate(word_counts)}, transcripts)

    def _decode(self, log_probs: np.ndarray) -> list[str]:
        scores = self.system.search_scores(self.system.config.model.main_head_name, log_probs)
        result = self._search.search(scores, self.decoder.weights, alternatives=False)
        return self._search.best(result, self.decoder.weights)
