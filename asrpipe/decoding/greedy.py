"""Greedy CTC decoding: each frame's best class."""

from pathlib import Path
from typing import Self

import numpy as np

from asrpipe.config.decoders import GreedyDecoderConfig
from asrpipe.decoding.decoder import Decoder
from asrpipe.decoding.grid import Weights
from asrpipe.decoding.scores import check_scores
from asrpipe.decoding.word_times import TimedWord, ctc_spans, spelled_words
from asrpipe.lang.classes import Classes
from asrpipe.lang.units import Units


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
