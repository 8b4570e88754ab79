"""Each frame's best class."""

import numpy as np

from asrpipe.decoding.decoder import Decoder
from asrpipe.decoding.grid import Weights
from asrpipe.decoding.scores import check_scores
from asrpipe.decoding.word_times import TimedWord, ctc_spans, spelled_words
from asrpipe.lang.units import Units


def greedy_labels(scores: np.ndarray) -> list[int]:
    """Without repeats and blanks. `scores` is [frames, classes]."""
    return collapse(scores.argmax(axis=1)) if scores.size else []


def collapse(frame_labels: np.ndarray) -> list[int]:
    return ctc_spans(frame_labels, blank=0).units.tolist()


class GreedyDecoder(Decoder[np.ndarray]):
    def __init__(self, units: Units) -> None:
        self.units = units

    def search(self, scores: np.ndarray, weights: Weights, alternatives: bool = True) -> np.ndarray:
        check_scores(scores)
        return scores

    def best(self, found: np.ndarray, weights: Weights) -> list[str]:
        return self.units.read_out(greedy_labels(found))

    def timed(self, found: np.ndarray, weights: Weights) -> list[TimedWord]:
        return spelled_words(ctc_spans(found.argmax(axis=1), blank=0), found, self.units) if found.size else []
