"""The parts of a trained system that all its recordings and streams share."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

from asrpipe.config.features import AUDIO
from asrpipe.decoding.word_times import TimedWord
from asrpipe.errors import InputError
from asrpipe.features.spectral import FeatureExtractor
from asrpipe.recognition.cmvn import RecordingCmvn
from asrpipe.recognition.decoders import SystemDecoder
from asrpipe.recognition.detector import SpeechDetector, installed_detector
from asrpipe.recognition.front_end import FrontEnd
from asrpipe.recognition.segmenters import (
    LONG_SEGMENT,
    SHORTEST_PAUSE,
    QuietPointSegmenter,
    Segmenter,
    SpeechSegmenter,
)
from asrpipe.recognition.system import TrainedSystem
from asrpipe.recognition.transcript import TranscriptSegment, Word


class Recogniser:
    """A trained system with one of its decoders, and with the speech detector unless `vad` is false.

    Nothing in it changes while it is used, so threads can share it.
    """

    def __init__(self, system: TrainedSystem, decoder: SystemDecoder, vad: bool) -> None:
        options = system.config.features
        if options.streams != [AUDIO]:
            raise InputError(f"{system.name} was trained on scp files, not on audio. Use 'asrpipe evaluate --data'.")
        self.system = system.with_priors(decoder.priors)
        self.decoder = system.open_decoder(decoder)
        self.weights = decoder.weights
        self.rate = options.sample_frequency
        self.split = system.card.config.text.split
        self._frame_shift = self.system.frame_shift
        self._extractor = FeatureExtractor(options)
        self.cmvn = RecordingCmvn(options, self._extractor, system.card.feature_stats, speech_only=vad)
        self._detector = SpeechDetector(system.detector_file or installed_detector()) if vad else None

    def front_end(self, rate: int, pause: float) -> FrontEnd:
        """A front end for a new recording at this sample rate."""
        segmenter: Segmenter = QuietPointSegmenter(self.rate)
        if self._detector:
            segmenter = SpeechSegmenter(self._detector, self.rate, pause)
        return FrontEnd(rate, segmenter, self._extractor)

    def segment(self, words: Sequence[TimedWord], start: float) -> list[TranscriptSegment]:
        """The words of a search that began `start` seconds into the recording, as one segment or none."""

        def seconds(frame: int) -> float:
            return round(start + frame * self._frame_shift, 3)

        timed = [Word(word, seconds(first), seconds(end), confidence) for word, first, end, confidence in words]
        return [TranscriptSegment(timed, self.split)] if timed else []


def checked_pause(pause: Any) -> float:
    if not (isinstance(pause, Real) and SHORTEST_PAUSE <= float(pause) <= LONG_SEGMENT):
        raise InputError(f"pause must be from {SHORTEST_PAUSE:g} to {LONG_SEGMENT:g} seconds, but got {pause!r}.")
    return float(pause)
