"""Cutting a recording of any length into segments the size of an utterance, as its samples arrive."""

from collections import deque
from statistics import fmean
from typing import NamedTuple, Protocol

import numpy as np

from asrpipe.recognition.detector import (
    CLEAR_ABOVE,
    SPEECH_BEGINS_ABOVE,
    SPEECH_ENDS_BELOW,
    WINDOW_SECONDS,
    SpeechDetector,
    SpeechProbabilities,
)

# For segments of speech. All times are in seconds.
CERTAIN_ABOVE = 0.94  # a segment needs this as the mean of a few windows; distant voices and clatter stay below it
CERTAIN_WINDOWS = 4
MAX_UNCERTAIN = 2.0  # how much doubtful speech before those windows joins the segment
MARGIN_BEFORE = 0.3  # the detector notices speech a little late
MARGIN_AFTER = 0.06  # and lets go of it late too, so more would only let in the next noise
MAX_UNCLEAR_END = 0.1  # left out after the last clear window, since noise that sets in there is taken for an s or f
DEFAULT_PAUSE = 0.6
SHORTEST_PAUSE = 0.1
LONG_SEGMENT = 15.0  # from here on, ever shorter pauses end a segment
LONGEST_SEGMENT = 30.0

# For a recording that is kept whole.
MAX_PIECE = 20.0
MIN_REMAINDER = 1.0  # the last piece may be this much longer, so that no sliver is left after it
QUIET_SPAN = 0.25  # long enough to tell a pause from a stop consonant inside a word


class SegmentSamples(NamedTuple):
    """The next samples of a segment. There may be none."""

    segment_start: int  # as the number of a sample of the recording
    samples: np.ndarray
    is_last: bool


class Segmenter(Protocol):
    """Passes on the samples of one recording as soon as it knows which segment they belong to."""

    doubtful_seconds: float
    """How much of what it has left out may have been speech."""

    def accept(self, samples: np.ndarray, is_last: bool) -> list[SegmentSamples]:
        """Take the next samples. With the last ones, any open segment ends."""


class SpeechSegmenter:
    """Keeps only the speech, with a margin around it, and ends a segment at each pause of `pause` seconds."""

    def __init__(self, detector: SpeechDetector, rate: int, pause: float) -> None:
        self._probabilities = SpeechProbabilities(detector, rate)
        self._rate = rate
        self._pause = pause
        self._samples = np.zeros(0, np.float32)  # those that are neither passed on nor dropped
        self._first_sample = 0  # the number of the first of those
        self._windows_done = 0
        self._latest = deque([0.0] * CERTAIN_WINDOWS, CERTAIN_WINDOWS)  # probabilities
        self._hears_speech = False
        self._speech_start: float | None = None  # since the last pause
        self._speech_end = 0.0
        self._clear_speech_end = 0.0
        self._is_certain = False  # that it is speech
        self._segment_start: int | None = None  # while one is open
        self.doubtful_seconds = 0.0

    def accept(self, samples: np.ndarray, is_last: bool) -> list[SegmentSamples]:
        self._samples = np.concatenate([self._samples, samples])
        parts = []
        for probability in self._probabilities.accept(samples, is_last):
            self._follow(probability)
            if self._segment_start is not None and self._has_ended():
                parts.append(self._pass_on(is_last=True))
        if self._segment_start is not None:
            parts.append(self._pass_on(is_last))
        else:
            self._drop_before_margin()
        return parts

    @property
    def _now(self) -> float:
        """How far the detector has come."""
        return self._windows_done * WINDOW_SECONDS

    def _follow(self, probability: float) -> None:
        """Take note of the next window, which may begin a segment."""
        self._latest.append(probability)
        self._hears_speech = probability > (SPEECH_ENDS_BELOW if self._hears_speech else SPEECH_BEGINS_ABOVE)
        if self._hears_speech and self._speech_start is None:
            self._speech_start = self._now
        self._windows_done += 1
        if not self._hears_speech:
            if self._now - self._speech_end >= self._pause:
                self._speech_start = None
                self._is_certain = False
            return
        self._speech_end = self._now
        if probability > CLEAR_ABOVE:
            self._clear_speech_end = self._now
        if self._segment_start is not None:
            return
        self._is_certain |= fmean(self._latest) > CERTAIN_ABOVE
        if self._is_certain:
            self._drop_before_margin()
            self._segment_start = self._first_sample
            self.doubtful_seconds = max(0, self.doubtful_seconds - (self._now - self._first_sample / self._rate))
        else:
            self.doubtful_seconds += WINDOW_SECONDS

    def _has_ended(self) -> bool:
        assert self._segment_start is not None
        length = self._now - self._segment_start / self._rate
        pause = np.interp(length, [LONG_SEGMENT, LONGEST_SEGMENT], [self._pause, 0])
        return length >= LONGEST_SEGMENT or self._now - self._speech_end >= max(float(pause), SHORTEST_PAUSE)

    def _pass_on(self, is_last: bool) -> SegmentSamples:
        """The open segment's samples, as far as its margin reaches and the detector has come."""
        assert self._segment_start is not None
        end = max(self._clear_speech_end + MARGIN_AFTER, self._speech_end - MAX_UNCLEAR_END)
        part = SegmentSamples(self._segment_start, self._take_until(min(end, self._now)), is_last)
        if is_last:
            self._segment_start = None
        return part

    def _drop_before_margin(self) -> None:
        speech_start = self._now if self._speech_start is None else max(self._speech_start, self._now - MAX_UNCERTAIN)
        self._take_until(speech_start - MARGIN_BEFORE)

    def _take_until(self, seconds: float) -> np.ndarray:
        count = max(0, round(seconds * self._rate) - self._first_sample)
        taken, self._samples = self._samples[:count], self._samples[count:]
        self._first_sample += len(taken)
        return taken


class QuietPointSegmenter:
    """Keeps every sample, and cuts a long recording where it is quietest."""

    def __init__(self, rate: int) -> None:
        self._rate = rate
        self._samples = np.zeros(0, np.float32)  # of the open segment
        self._segment_start = 0
        self._passed_on = 0
        self.doubtful_seconds = 0.0

    def accept(self, samples: np.ndarray, is_last: bool) -> list[SegmentSamples]:
        longest = int(MAX_PIECE * self._rate)
        shortest = longest // 3
        self._samples = np.concatenate([self._samples, samples])
        parts = []
        while len(self._samples) > longest + MIN_REMAINDER * self._rate:
            cut = shortest + _quietest_point(self._samples[shortest:longest], int(QUIET_SPAN * self._rate))
            parts.append(SegmentSamples(self._segment_start, self._samples[self._passed_on : cut], is_last=True))
            self._samples = self._samples[cut:]
            self._segment_start += cut
            self._passed_on = 0
        certain = self._samples if is_last else self._samples[:shortest]
        parts.append(SegmentSamples(self._segment_start, certain[self._passed_on :], is_last))
        self._passed_on = len(certain)
        return parts


def _quietest_point(samples: np.ndarray, window_size: int) -> int:
    """The index of the middle of the window that has the least energy."""
    high_passed = np.diff(samples)  # so that a hum does not count as speech
    cumulative_energy = np.cumsum(high_passed**2, dtype=np.float64)
    window_energy = cumulative_energy[window_size:] - cumulative_energy[:-window_size]
    return int(np.argmin(window_energy)) + window_size // 2
