"""The prefix search as a decoder."""

from pathlib import Path
from typing import Self

import numpy as np

from asrpipe.config.decoders import PrefixDecoderConfig
from asrpipe.decoding.decoder import Decoder, NbestEntry, OnlineSearch, distinct_sentences
from asrpipe.decoding.prefix_search import (
    PrefixNBest,
    PrefixOptions,
    advance_prefixes,
    best_hypotheses,
    initial_prefixes,
    prefix_search,
)
from asrpipe.decoding.scores import GrowingMatrix, check_scores
from asrpipe.decoding.vocabulary import Vocabulary, open_vocabulary
from asrpipe.errors import InputError
from asrpipe.lang.classes import Classes
from asrpipe.lang.units import Units
from asrpipe.lattices.weights import Weights
from asrpipe.lattices.word_times import TimedWord, UnitSpans, spelled_words


class PrefixDecoder(Decoder[np.ndarray]):
    """CTC prefix beam search over spellings.

    Its few surviving prefixes differ too little to be re-weighted. So `search` only prepares the scores, and the real
    search runs again for each pair of weights.
    """

    takes = PrefixDecoderConfig.takes

    def __init__(self, units: Units, vocabulary: Vocabulary, pruning: PrefixOptions, blank_penalty: float = 0) -> None:
        self.units = units
        self.vocabulary = vocabulary
        self.pruning = pruning
        self.blank_penalty = blank_penalty

    @classmethod
    def from_config(cls, config: PrefixDecoderConfig, folder: Path | None, classes: Classes) -> Self:
        assert folder and isinstance(classes, Units)
        vocabulary = open_vocabulary(folder, classes, config.unknown_penalty)
        pruning = PrefixOptions(config.width, config.beam, unit_floor=config.unit_floor)
        return cls(classes, vocabulary, pruning, config.blank_penalty)

    def search(self, scores: np.ndarray, weights: Weights, alternatives: bool = True) -> np.ndarray:
        check_scores(scores)
        classes = len(self.units.symbols)
        if len(scores) and scores.shape[1] != classes:
            raise InputError(f"the scores have {scores.shape[1]} columns, but there are {classes} units.")
        log_probs = np.array(scores, np.float32, order="C").reshape(-1, classes)
        log_probs[:, 0] -= self.blank_penalty
        return log_probs

    def options(self, weights: Weights) -> PrefixOptions:
        return self.pruning.with_weights(weights)

    def _hypotheses(self, log_probs: np.ndarray, weights: Weights, count: int) -> PrefixNBest:
        return prefix_search(log_probs, self.vocabulary, self.options(weights), count)

    def best(self, result: np.ndarray, weights: Weights) -> list[str]:
        return self.units.to_words(self._hypotheses(result, weights, 1).units[0].tolist())

    def timed(self, result: np.ndarray, weights: Weights) -> list[TimedWord]:
        return _timed_words(self._hypotheses(result, weights, 1), result, self.units)

    def start_search(self, weights: Weights) -> OnlineSearch:
        return _OnlinePrefixSearch(self, weights)

    def n_best(self, result: np.ndarray, weights: Weights, count: int) -> list[NbestEntry]:
        hypotheses = self._hypotheses(result, weights, self.pruning.width)
        entries = [
            NbestEntry(self.units.to_words(units[:length].tolist()), -float(lm), -float(acoustic))
            for units, _, length, _, acoustic, lm in zip(*hypotheses, strict=True)
        ]
        return distinct_sentences(entries, count)


class _OnlinePrefixSearch(OnlineSearch):
    """It keeps the beam from one piece of scores to the next."""

    def __init__(self, decoder: PrefixDecoder, weights: Weights) -> None:
        self._decoder = decoder
        self._weights = weights
        self._options = decoder.options(weights)
        self._state = initial_prefixes(decoder.vocabulary, self._options)
        self._log_probs = GrowingMatrix()  # for the confidences

    def accept(self, scores: np.ndarray) -> None:
        log_probs = self._decoder.search(scores, self._weights)
        self._log_probs.append(log_probs)
        self._state = advance_prefixes(self._state, log_probs, self._decoder.vocabulary, self._options)

    def _best(self) -> PrefixNBest:
        return best_hypotheses(self._state, self._decoder.vocabulary, self._options, 1)

    def partial(self) -> list[str]:
        return self._decoder.units.to_words(self._best().units[0].tolist())

    def finish(self) -> list[TimedWord]:
        return _timed_words(self._best(), self._log_probs.rows, self._decoder.units)


def _timed_words(best: PrefixNBest, log_probs: np.ndarray, units: Units) -> list[TimedWord]:
    return spelled_words(UnitSpans(best.units[0], best.frames[0], best.frames[0] + 1), log_probs, units)
