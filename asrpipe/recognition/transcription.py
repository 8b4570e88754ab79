"""From a sound file to its words."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asrpipe.audio import resampled_blocks
from asrpipe.config.features import AUDIO
from asrpipe.data.batching import HostBatch
from asrpipe.errors import InputError
from asrpipe.features.pieces import cut_at_pauses
from asrpipe.features.spectral import FeatureExtractor
from asrpipe.features.transforms import as_model_input, cmvn_stats, mean_and_scale
from asrpipe.lang.scripts import Split, join_tokens
from asrpipe.recognition.decoders import SystemDecoder
from asrpipe.recognition.system import TrainedSystem
from asrpipe.spool import Spool

SMOOTHING_SECONDS = 2.0  # the weight of the training set's statistics beside a file's own


@dataclass(frozen=True)
class Word:
    """A recognised word, with its times in seconds."""

    word: str
    start: float
    end: float
    confidence: float | None


@dataclass(frozen=True)
class Transcript:
    """The words of a recording, and the recording's length."""

    words: list[Word]
    seconds: float
    split: Split = "words"  # the model's `text.split`

    @property
    def text(self) -> str:
        """The words as their script writes them, which may be without spaces."""
        return join_tokens((word.word for word in self.words), self.split)


class Recogniser:
    """Transcribes sound files with a trained system and one of its decoders."""

    def __init__(self, system: TrainedSystem, decoder: SystemDecoder) -> None:
        self._options = system.config.features
        if self._options.streams != [AUDIO]:
            raise InputError(f"{system.name} was trained on scp files, not on audio. Use 'asrpipe evaluate --data'.")
        self._system = system.with_priors(decoder.priors)
        self._frame_shift = self._system.frame_shift
        self._extractor = FeatureExtractor(self._options)
        self._decoder = system.open_decoder(decoder)
        self._weights = decoder.weights

    def transcribe(self, audio: Path, channel: int | None = None) -> Transcript:
        """The file is cut into pieces at pauses. Their features wait on disk while its statistics are gathered."""
        rate = self._options.sample_frequency
        stats = np.zeros((2, self._options.dim + 1))
        boundaries = [0.0]  # of the pieces, in seconds

        def features_of(pieces: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
            for samples in pieces:
                features = self._extractor(samples)
                boundaries.append(boundaries[-1] + len(samples) / rate)
                stats[:] += cmvn_stats(features)
                yield features

        with Spool(features_of(cut_at_pauses(resampled_blocks(audio, rate, channel), rate))) as pieces:
            speaker_stats = self._smoothed_cmvn_stats(stats)
            words = []
            for start, features in zip(boundaries[:-1], pieces, strict=True):
                words += self._recognise_piece(features, speaker_stats, start)
        return Transcript(words, boundaries[-1], self._system.card.config.text.split)

    def _smoothed_cmvn_stats(self, stats: np.ndarray) -> np.ndarray:
        """Add some frames of the training set's statistics, moved to the file's own loudness.

        A short file says little about its speaker's spectrum, but the training set says nothing about its gain.
        """
        noise = np.random.default_rng(0).normal(0, 1000, self._options.sample_frequency).astype(np.float32)
        gain_direction = (self._extractor(2 * noise) - self._extractor(noise)).mean(axis=0)
        file_mean, _ = mean_and_scale(stats, norm_vars=True).astype(float)
        mean, scale = mean_and_scale(self._system.card.feature_stats, norm_vars=True).astype(float)
        mean += gain_direction * ((file_mean - mean) @ gain_direction) / (gain_direction @ gain_direction)
        stats_of_one_frame = np.array([[*mean, 1], [*(mean**2 + scale**-2), 0]])
        return stats + SMOOTHING_SECONDS * 1000 / self._options.frame_shift * stats_of_one_frame

    def _recognise_piece(self, features: np.ndarray, speaker_stats: np.ndarray, start: float) -> list[Word]:
        if not len(features):
            return []
        model_input = as_model_input(features, self._normaliser(features, speaker_stats), self._options)
        batch = HostBatch(model_input[None], np.array([len(features)]), labels={}, utterances=np.zeros(1, int))
        [(_, scores)] = self._system.scores([batch])
        result = self._decoder.search(scores[self._system.config.model.main_head_name], self._weights)

        def seconds(frame: int) -> float:
            return round(start + frame * self._frame_shift, 3)

        return [
            Word(word, seconds(first_frame), seconds(end_frame), confidence)
            for word, first_frame, end_frame, confidence in self._decoder.timed(result, self._weights)
        ]

    def _normaliser(self, features: np.ndarray, speaker_stats: np.ndarray) -> np.ndarray | None:
        """The mean and scale for a piece, by the model's kind of CMVN. The file counts as one speaker."""
        match self._options.cmvn:
            case "speaker":
                stats = speaker_stats
            case "utterance":
                stats = cmvn_stats(features)
            case "global":
                stats = self._system.card.feature_stats
            case _:
                return None
        return mean_and_scale(stats, self._options.norm_vars)
