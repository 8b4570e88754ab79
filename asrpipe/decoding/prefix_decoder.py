"""The prefix search as a decoder."""

from pathlib import Path
from typing import Self

import numpy as np

from asrpipe.config.decoders import PrefixDecoderConfig
from asrpipe.decoding.decoder import ALLOWED_WORDS, LM, Decoder, NbestEntry
from asrpipe.decoding.grid import Weights
from asrpipe.decoding.prefix_search import PrefixNBest, PrefixOptions, prefix_search
from asrpipe.decoding.scores import check_scores
from asrpipe.decoding.vocabulary import Vocabulary, make_vocabulary
from asrpipe.decoding.word_times import TimedWord, UnitSpans, spelled_words
from asrpipe.errors import InputError
from asrpipe.files import read_lines
from asrpipe.lang.classes import Classes
from asrpipe.lang.lm_store import open_lm
from asrpipe.lang.units import Units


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
        lm = open_lm(folder / LM) if (folder / LM).exists() else None
        allowed_words = None
        if (folder / ALLOWED_WORDS).exists():
            allowed_words = [word for _, word in read_lines(folder / ALLOWED_WORDS)]
        vocabulary = make_vocabulary(classes.spellings, lm, allowed_words, config.unknown_penalty)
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

    def _hypotheses(self, log_probs: np.ndarray, weights: Weights, count: int) -> PrefixNBest:
        lm_weight = float(weights.lm_weight)
        options = self.pruning._replace(lm_weight=lm_weight, word_bonus=-lm_weight * weights.word_penalty)
        return prefix_search(log_probs, self.vocabulary, options, count)

    def best(self, result: np.ndarray, weights: Weights) -> list[str]:
        return self.units.to_words(self._hypotheses(result, weights, 1).units[0].tolist())

    def timed(self, result: np.ndarray, weights: Weights) -> list[TimedWord]:
        best = self._hypotheses(result, weights, 1)
        return spelled_words(UnitSpans(best.units[0], best.frames[0], best.frames[0] + 1), result, self.units)

    def n_best(self, result: np.ndarray, weights: Weights, count: int) -> list[NbestEntry]:
        """Several unit sequences may spell the same words; only the best of them is listed."""
        distinct: dict[tuple[str, ...], NbestEntry] = {}
        hypotheses = self._hypotheses(result, weights, self.pruning.width)
        for units, _, length, _, acoustic, lm in zip(*hypotheses, strict=True):
            words = self.units.to_words(units[:length].tolist())
            distinct.setdefault(tuple(words), NbestEntry(words, -float(lm), -float(acoustic)))
        return list(distinct.values())[:count]
