"""Greedy CTC decoding: each frame's best class."""

from pathlib import Path
from typing import Self

import numpy as np

from asrpipe.config.decoders import GreedyDecoderConfig
from asrpipe.decoding.decoder import Decoder, GatheringSearch
from asrpipe.decoding.scores import check_scores
from asrpipe.lang.classes import Classes
from asrpipe.lang.units import Units
from asrpipe.lattices.weights import Weights
from asrpipe.lattices.word_times import TimedWord, ctc_spans, spelled_words


def greedy_labels(scores: np.ndarray) -> list[int]:
    """The best class of each frame, without repeats and blanks. `scores` is [frames, classes]."""
    return collapse(scores.argmax(axis=1)) if scores.size else []


def collapse(frame_labels: np.ndarray) -> list[int]:
    """CTC's mapping from a path to its labels: merge the repeats, then drop the blanks."""
    return ctc_spans(frame_labels, blank=0).units.tolist()


class GreedyDecoder(Decoder[np.ndarray]):
    """Reads off each frame's best class. With phones as units, its words are phones."""

    takes = GreedyDecoderConfig.takes

    def __init__(self, units: Units) -> None:
        self.units = units

    @classmethod
    def from_config(cls, config: GreedyDecoderConfig, folder: Path | None, classes: Classes) -> Self:
        assert isinstance(classes, Units)
        return cls(classes)

    def search(self, scores: np.ndarray, weights: Weights, alternatives: bool = True) -> np.ndarray:
        check_scores(scores)
        return scores

    def best(self, result: np.ndarray, weights: Weights) -> list[str]:
        return self.units.to_words(greedy_labels(result))

    def timed(self, result: np.ndarray, weights: Weights) -> list[TimedWord]:
        if not result.size:
            return []
        return spelled_words(ctc_spans(result.argmax(axis=1), blank=0), result, self.units)

    def start_search(self, weights: Weights) -> GatheringSearch:
        return _OnlineGreedySearch(self, weights)


class _OnlineGreedySearch(GatheringSearch):
    """It notes each frame's best class as it comes, for the partial words."""

    def __init__(self, decoder: GreedyDecoder, weights: Weights) -> None:
        super().__init__(decoder, weights)
        self._units = decoder.units
        self._best_classes: list[int] = []

    def accept(self, scores: np.ndarray) -> None:
        super().accept(scores)
        self._best_classes += scores.argmax(axis=1).tolist()

    def partial(self) -> list[str]:
        return self._units.to_words(collapse(np.array(self._best_classes, int)))
