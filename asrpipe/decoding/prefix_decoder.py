"""The prefix search as a decoder. Its few survivors differ too little to be re-weighted, so each point is searched."""

import numpy as np

from asrpipe.decoding.decoder import Alternative, Decoder
from asrpipe.decoding.grid import Weights
from asrpipe.decoding.prefix_search import Hypotheses, PrefixOptions, prefix_search
from asrpipe.decoding.scores import check_scores
from asrpipe.decoding.vocabulary import Vocabulary
from asrpipe.decoding.word_times import TimedWord, UnitSpans, spelled_words
from asrpipe.errors import InputError
from asrpipe.lang.units import Units


class PrefixDecoder(Decoder[np.ndarray]):
    def __init__(self, units: Units, vocabulary: Vocabulary, pruning: PrefixOptions, blank_penalty: float = 0) -> None:
        self.units, self.vocabulary, self.pruning, self.blank_penalty = units, vocabulary, pruning, blank_penalty

    def search(self, scores: np.ndarray, weights: Weights, alternatives: bool = True) -> np.ndarray:
        check_scores(scores)
        classes = len(self.units.symbols)
        if len(scores) and scores.shape[1] != classes:
            raise InputError(f"the scores have {scores.shape[1]} columns, but there are {classes} units.")
        log_probs = np.array(scores, np.float32, order="C").reshape(-1, classes)
        log_probs[:, 0] -= self.blank_penalty
        return log_probs

    def _hypotheses(self, log_probs: np.ndarray, weights: Weights, count: int) -> Hypotheses:
        lm_weight = float(weights.lm_weight)
        options = self.pruning._replace(lm_weight=lm_weight, word_bonus=-lm_weight * weights.word_penalty)
        return prefix_search(log_probs, self.vocabulary, options, count)

    def best(self, found: np.ndarray, weights: Weights) -> list[str]:
        return self.units.read_out(self._hypotheses(found, weights, 1).units[0].tolist())

    def timed(self, found: np.ndarray, weights: Weights) -> list[TimedWord]:
        best = self._hypotheses(found, weights, 1)
        return spelled_words(UnitSpans(best.units[0], best.frames[0], best.frames[0] + 1), found, self.units)

    def n_best(self, found: np.ndarray, weights: Weights, count: int) -> list[Alternative]:
        """Several unit sequences may spell the same words; only the best of them is listed."""
        distinct: dict[tuple[str, ...], Alternative] = {}
        for units, _, length, _, acoustic, lm in zip(
            *self._hypotheses(found, weights, self.pruning.width), strict=True
        ):
            words = self.units.read_out(units[:length].tolist())
            distinct.setdefault(tuple(words), Alternative(words, -float(lm), -float(acoustic)))
        return list(distinct.values())[:count]
