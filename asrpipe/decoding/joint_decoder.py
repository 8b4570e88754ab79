"""What the attention decoder's search and the transducer's share."""

from abc import abstractmethod
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from asrpipe.config.decoders import JointDecoderConfig
from asrpipe.decoding.decoder import Decoder, NbestEntry, distinct_sentences
from asrpipe.decoding.scores import check_scores
from asrpipe.decoding.search_weights import SearchWeights
from asrpipe.decoding.vocabulary import Vocabulary, open_vocabulary
from asrpipe.lang.classes import Classes
from asrpipe.lang.units import Units
from asrpipe.lattices.weights import Weights
from asrpipe.lattices.word_times import TimedWord, UnitSpans, words_of_units


class UnitSequence(NamedTuple):
    """A sequence of units, each with its frame and with the network's log-probability of it."""

    units: tuple[int, ...] = ()
    frames: tuple[int, ...] = ()
    log_probs: tuple[float, ...] = ()

    def followed_by(self, unit: int, frame: int, log_prob: float) -> "UnitSequence":
        return UnitSequence((*self.units, unit), (*self.frames, frame), (*self.log_probs, log_prob))


class Hypothesis(NamedTuple):
    """A whole sentence. Its `score` is the sum of `acoustic` and of what its words score at the search's weights."""

    score: float
    acoustic: float
    lm: float  # log P(words)
    spelling: UnitSequence


class JointDecoder(Decoder[np.ndarray]):
    """The base of the searches that run a part of a head's network. `with_search_weights` gives them that part.

    A frame of their scores has the CTC head's log-probabilities, and then the head's own state. As in the prefix
    decoder, `search` only checks the scores, and the real search runs again for each pair of weights.
    """

    takes = JointDecoderConfig.takes
    search_weights: SearchWeights

    def __init__(self, config: Any, units: Units, vocabulary: Vocabulary) -> None:
        self.config = config
        self.units = units
        self.vocabulary = vocabulary

    @classmethod
    def from_config(cls, config: JointDecoderConfig, folder: Path | None, classes: Classes) -> Self:
        assert isinstance(classes, Units)
        return cls(config, classes, open_vocabulary(folder, classes, config.unknown_penalty))

    def with_search_weights(self, weights: SearchWeights) -> Self:
        decoder = copy(self)
        decoder.search_weights = weights
        return decoder

    def search(self, scores: np.ndarray, weights: Weights, alternatives: bool = True) -> np.ndarray:
        check_scores(scores)
        return scores

    def split(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """CTC's [frames, classes], and the head's [frames, dim]."""
        classes = len(self.units.symbols)
        return scores[:, :classes], scores[:, classes:]

    @abstractmethod
    def hypotheses(self, scores: np.ndarray, weights: Weights) -> list[Hypothesis]:
        """The sentences that the search ends with, best first. There is at least one."""

    def timed(self, result: np.ndarray, weights: Weights) -> list[TimedWord]:
        return self.timed_words(self.hypotheses(result, weights)[0].spelling) if len(result) else []

    def timed_words(self, spelling: UnitSequence) -> list[TimedWord]:
        frames = np.array(spelling.frames, int)
        spans = UnitSpans(np.array(spelling.units, int), frames, frames + 1)
        return words_of_units(spans, np.exp(spelling.log_probs).tolist(), self.units)

    def n_best(self, result: np.ndarray, weights: Weights, count: int) -> list[NbestEntry]:
        hypotheses = self.hypotheses(result, weights) if len(result) else []
        entries = [
            NbestEntry(self.units.to_words(spelling.units), -lm, -acoustic) for _, acoustic, lm, spelling in hypotheses
        ]
        return distinct_sentences(entries, count)


def best_candidates(scores: np.ndarray, width: int, floor: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of the `width` highest scores, best first, without any that is not above `floor`."""
    flat = scores.ravel()
    kept = np.flatnonzero(flat > floor)
    in_order = kept[np.argsort(-flat[kept], kind="stable")]
    return np.divmod(in_order[:width], scores.shape[1])


def best_first(hypotheses: list[Hypothesis]) -> list[Hypothesis]:
    return sorted(hypotheses, key=lambda hypothesis: -hypothesis.score)
