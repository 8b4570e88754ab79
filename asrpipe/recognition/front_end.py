"""From a recording's samples to the features of its segments. Files and streams both begin here."""

from typing import NamedTuple

import numpy as np

from asrpipe.features.online import OnlineFeatures
from asrpipe.features.spectral import FeatureExtractor
from asrpipe.recognition.samples import Resampler
from asrpipe.recognition.segmenters import Segmenter


class SegmentFrames(NamedTuple):
    """The next [frames, dim] of a segment's features, before CMVN. There may be none."""

    segment_start: float  # in seconds of the recording
    features: np.ndarray
    is_last: bool


class FrontEnd:
    """One recording's resampler, segmenter and feature extraction, each of which keeps its state."""

    def __init__(self, rate: int, segmenter: Segmenter, extractor: FeatureExtractor) -> None:
        self._rate = rate
        self._model_rate = extractor.options.sample_frequency
        self._resampler = Resampler(rate, self._model_rate)
        self.segmenter = segmenter
        self._extractor = extractor
        self._features = OnlineFeatures(extractor)
        self._num_samples = 0

    @property
    def seconds(self) -> float:
        """The length of the recording so far."""
        return self._num_samples / self._rate

    def accept(self, samples: np.ndarray, is_last: bool = False) -> list[SegmentFrames]:
        self._num_samples += len(samples)
        frames = []
        for part in self.segmenter.accept(self._resampler.accept(samples, is_last), is_last):
            features = self._features.accept(part.samples, part.is_last)
            frames.append(SegmentFrames(part.segment_start / self._model_rate, features, part.is_last))
            if part.is_last:
                self._features = OnlineFeatures(self._extractor)
        return frames
