"""Mean and variance normalisation for a recording whose speaker the model does not know."""

import numpy as np

from asrpipe.config.features import FeaturesConfig
from asrpipe.features.spectral import FeatureExtractor
from asrpipe.features.transforms import mean_and_scale

SMOOTHING_SECONDS = 2.0  # the weight of the training set's statistics beside a recording's own
GAIN_OF_PAUSES = 1.5  # in doublings of the amplitude: this much may come from leaving out the pauses alone


class RecordingCmvn:
    """Gives the mean and scale for a segment, by the model's kind of CMVN. A recording counts as one speaker.

    `speech_only` says that the recording's statistics leave out its pauses, which the training set's include.
    """

    def __init__(
        self, options: FeaturesConfig, extractor: FeatureExtractor, training_stats: np.ndarray, speech_only: bool
    ) -> None:
        self._options = options
        self._speech_only = speech_only
        self._training_stats = training_stats
        self._training_mean, self._training_scale = mean_and_scale(training_stats, norm_vars=True).astype(float)
        noise = np.random.default_rng(0).normal(0, 1000, options.sample_frequency).astype(np.float32)
        self._gain_direction = (extractor(2 * noise) - extractor(noise)).mean(axis=0)  # how loudness moves features

    def no_stats(self) -> np.ndarray:
        return np.zeros_like(self._training_stats)

    def frames_in(self, seconds: float) -> float:
        return seconds * 1000 / self._options.frame_shift

    def frames_known(self, recording_stats: np.ndarray, segment_stats: np.ndarray) -> float:
        """The number of frames behind the normaliser. It is infinite where that does not depend on the recording."""
        own_stats = {"speaker": recording_stats, "utterance": segment_stats}.get(self._options.cmvn)
        return np.inf if own_stats is None else own_stats[0, -1]

    def normaliser(self, recording_stats: np.ndarray, segment_stats: np.ndarray) -> np.ndarray | None:
        match self._options.cmvn:
            case "speaker":
                stats = self._smoothed(recording_stats)
            case "utterance":
                stats = segment_stats
            case "global":
                stats = self._training_stats
            case _:
                return None
        return mean_and_scale(stats, self._options.norm_vars)

    def _smoothed(self, stats: np.ndarray) -> np.ndarray:
        """Add some frames of the training set's statistics, moved to the recording's own loudness.

        A short recording says little about its speaker's spectrum, but the training set says nothing about its gain.
        """
        direction = self._gain_direction
        own_mean, _ = mean_and_scale(stats, norm_vars=True).astype(float)
        gain = (own_mean - self._training_mean) @ direction / (direction @ direction)
        if self._speech_only:
            gain *= gain**2 / (gain**2 + GAIN_OF_PAUSES**2)  # a large one is believed, and a small one is not
        mean = self._training_mean + gain * direction
        stats_of_one_frame = np.array([[*mean, 1], [*(mean**2 + self._training_scale**-2), 0]])
        return stats + self.frames_in(SMOOTHING_SECONDS) * stats_of_one_frame
