"""The host's work in validation: decoding and edit distances. It runs in line or in workers, and needs no torch."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from asrpipe.config.decoders import ScoreKind
from asrpipe.decoding.decoder import Decoder
from asrpipe.decoding.greedy import collapse
from asrpipe.decoding.scores import LARGEST_SCORE
from asrpipe.decoding.search_weights import SearchWeights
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
    searched: np.ndarray  # the output of the head that is decoded, which is often the same
    labels: np.ndarray
    words: list[str]


class ScoredBatch(NamedTuple):
    """A batch's utterances, with the present weights of any part of the network that runs in the search."""

    utterances: list[ScoredUtterance]
    search_weights: SearchWeights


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
        return self.decoder.open(self.system.card.main_classes, self.system.name)

    @property
    def searched_head(self) -> str:
        return self.system.head_for(self.decoder)

    def __call__(self, batch: ScoredBatch) -> BatchErrors:
        classes = self.system.card.main_classes
        kind = score_kind(classes)
        gives_words = kind in self.decoder.config.takes and not self.decoder.config.gives_phones(kind)
        token_counts = ErrorCounts()
        word_counts = ErrorCounts()
        transcripts = {}
        for key, log_probs, searched, labels, reference in batch.utterances:
            if not (searched < LARGEST_SCORE).all():  # a diverged model recognises nothing; its loss tells why
                log_probs, searched = log_probs[:0], searched[:0]
            token_counts += token_errors(labels, log_probs.argmax(axis=1), framewise=kind is ScoreKind.HMM_STATES)
            if gives_words:
                transcripts[key] = (reference, self.normalise(self._decode(searched, batch.search_weights)))
                word_counts += count_errors(*transcripts[key])
            elif isinstance(classes, Units):
                transcripts[key] = (classes.spell(reference), self._decode(searched, batch.search_weights))
        return BatchErrors({"ter": error_rate(token_counts), "wer": error_rate(word_counts)}, transcripts)

    def _decode(self, searched: np.ndarray, search_weights: SearchWeights) -> list[str]:
        search = self._search.with_search_weights(search_weights)
        scores = self.system.search_scores(self.searched_head, searched)
        return search.best(search.search(scores, self.decoder.weights, alternatives=False), self.decoder.weights)
