"""The parts of a trained system that all its recordings and streams share."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property, lru_cache, partial
from numbers import Real
from typing import TYPE_CHECKING, Any

from asrpipe.config.features import AUDIO
from asrpipe.decoding.decoder import OnlineSearch
from asrpipe.errors import InputError
from asrpipe.features.recording_cmvn import RecordingCmvn
from asrpipe.features.spectral import FeatureExtractor
from asrpipe.lattices.calibration import calibrated
from asrpipe.lattices.word_times import TimedWord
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

if TYPE_CHECKING:
    from asrpipe.phrases.acceptor import Acceptor
    from asrpipe.phrases.pronouncer import Pronouncer
    from asrpipe.phrases.word_list import Phrase

PREPARED_LISTS = 4  # the latest word lists and grammars, which the next call may well bring again


class Recogniser:
    """A trained system with one of its decoders, and with the speech detector unless `vad` is false.

    Nothing in it changes while it is used, so threads can share it.
    """

    def __init__(self, system: TrainedSystem, decoder: SystemDecoder, vad: bool) -> None:
        options = system.config.features
        if options.streams != [AUDIO]:
            raise InputError(f"{system.name} was trained on scp files, not on audio. Use 'asrpipe evaluate --data'.")
        self.system = system.with_priors(decoder.priors)
        self.start_search: Callable[[], OnlineSearch] = partial(
            system.open_decoder(decoder).start_search, decoder.weights
        )
        self.head = system.head_for(decoder)  # whose scores that search takes
        self._weights = decoder.weights
        self._calibration = decoder.calibration
        self.rate = options.sample_frequency
        self.split = system.card.config.text.split
        self._frame_shift = self.system.frame_shift
        self._extractor = FeatureExtractor(options)
        self.cmvn = RecordingCmvn(options, self._extractor, system.card.feature_stats, speech_only=vad)
        self._detector = SpeechDetector(system.detector_file or installed_detector()) if vad else None
        self._prepared = lru_cache(PREPARED_LISTS)(self._prepare)

    def listening_for(self, words: Any, grammar: Any) -> "Recogniser":
        """This recogniser with a word list, or limited to a grammar. Either may be None."""
        if words is None and grammar is None:
            return self
        self.system.require_frame_scores("a word list or a grammar")
        from asrpipe.phrases.word_list import read_word_list

        phrases = () if words is None else read_word_list(words)
        if grammar is None:
            return self._prepared(phrases, None)
        from asrpipe.phrases.grammar import read_grammar  # it imports kaldifst

        return self._prepared(phrases, read_grammar(grammar))

    def _prepare(self, phrases: "Sequence[Phrase]", acceptor: "Acceptor | None") -> "Recogniser":
        recogniser = copy(self)
        if acceptor is None:
            from asrpipe.phrases.spotting import Spotter, SpottingSearch

            spotter = Spotter(phrases, self._pronouncer, self._frame_shift)
            recogniser.start_search = lambda: SpottingSearch(self.start_search(), spotter, self._weights.lm_weight)
        else:
            from asrpipe.phrases.grammar import GrammarDecoder

            decoder = GrammarDecoder(acceptor, phrases, self._pronouncer, self._weights.lm_weight, self._frame_shift)
            recogniser.start_search = decoder.start_search
            recogniser.head = self.system.config.model.main_head_name
            recogniser._calibration = None
        return recogniser

    @cached_property
    def _pronouncer(self) -> "Pronouncer":
        from asrpipe.phrases.pronouncer import Pronouncer

        return Pronouncer(self.system.card.main_classes, self.system.config.text)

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

        words = calibrated(words, self._calibration)
        timed = [Word(word, seconds(first), seconds(end), confidence) for word, first, end, confidence in words]
        return [TranscriptSegment(timed, self.split)] if timed else []


def checked_pause(pause: Any) -> float:
    if not (isinstance(pause, Real) and SHORTEST_PAUSE <= float(pause) <= LONG_SEGMENT):
        raise InputError(f"pause must be from {SHORTEST_PAUSE:g} to {LONG_SEGMENT:g} seconds, but got {pause!r}.")
    return float(pause)
