"""Recognition of audio while it arrives."""

from typing import Any

import numpy as np

from asrpipe.errors import InputError
from asrpipe.features.transforms import cmvn_stats
from asrpipe.lang.scripts import join_tokens
from asrpipe.recognition.front_end import SegmentFrames
from asrpipe.recognition.online_scores import OnlineScores
from asrpipe.recognition.recogniser import Recogniser
from asrpipe.recognition.samples import checked_samples
from asrpipe.recognition.transcript import Transcript, TranscriptSegment

STEP_SECONDS = 0.096  # three of the detector's windows
WARM_UP_SECONDS = 1.5  # the speech that CMVN waits for before the first scores, unless the segment ends sooner
MEMORY_SECONDS = 60.0  # older speech fades from the statistics, so that they follow a new speaker


class RecognitionStream:
    """One live recording, as `Transcriber.stream` gives it. Use it from one thread at a time.

    The audio is worked through in steps of a fixed length, so the words do not depend on the sizes of its chunks.
    """

    def __init__(self, recogniser: Recogniser, rate: int, pause: float, channel: int | None = None) -> None:
        self._recogniser = recogniser
        self._channel = channel
        self._front_end = recogniser.front_end(rate, pause)
        self._step = round(STEP_SECONDS * rate)
        self._waiting = np.zeros(0, np.float32)  # less than a step
        self._stats = recogniser.cmvn.no_stats()
        self._open: _OpenSegment | None = None
        self._segments: list[TranscriptSegment] = []
        self._is_finished = False

    def accept(self, samples: Any) -> list[TranscriptSegment]:
        """Take the next samples, floats in [-1, 1] or int16, and return the segments that have ended with them.

        A chunk that is refused with an InputError is left out, and the stream can go on.
        """
        return self.accept_scaled(checked_samples(samples, self._channel))

    def accept_scaled(self, samples: np.ndarray) -> list[TranscriptSegment]:
        """Like `accept`, for float32 samples on the 16-bit scale, which are not checked."""
        if self._is_finished:
            raise InputError("this stream is finished. Begin a new one with Transcriber.stream.")
        samples = np.concatenate([self._waiting, samples])
        whole_steps = len(samples) // self._step * self._step
        self._waiting = samples[whole_steps:].copy()
        earlier = len(self._segments)
        for start in range(0, whole_steps, self._step):
            self._work_through(samples[start : start + self._step], is_last=False)
        return self._segments[earlier:]

    @property
    def partial(self) -> str:
        """The words so far of the segment that is open. Later audio may change them."""
        return join_tokens(self._open.search.partial(), self._recogniser.split) if self._open else ""

    @property
    def seconds(self) -> float:
        """The length of the audio that has been worked through."""
        return self._front_end.seconds

    def finish(self) -> Transcript:
        """End the open segment, and return the transcript of the whole stream."""
        if not self._is_finished:
            self._is_finished = True
            self._work_through(self._waiting, is_last=True)
        return Transcript.of(list(self._segments), self.seconds, self._channel)

    def _work_through(self, samples: np.ndarray, is_last: bool) -> None:
        for frames in self._front_end.accept(samples, is_last):
            self._open = self._open or _OpenSegment(self._recogniser)
            self._recognise(frames, self._open)
            if frames.is_last:
                self._segments += self._recogniser.segment(self._open.search.finish(), frames.segment_start)
                self._open = None

    def _recognise(self, frames: SegmentFrames, segment: "_OpenSegment") -> None:
        cmvn = self._recogniser.cmvn
        stats = cmvn_stats(frames.features)
        segment.stats += stats
        self._stats += stats
        num_frames = self._stats[0, -1]
        if num_frames > cmvn.frames_in(MEMORY_SECONDS):
            self._stats *= cmvn.frames_in(MEMORY_SECONDS) / num_frames

        segment.scores.accept(frames.features)
        if not frames.is_last and cmvn.frames_known(self._stats, segment.stats) < cmvn.frames_in(WARM_UP_SECONDS):
            return
        scores = segment.scores.take(cmvn.normaliser(self._stats, segment.stats), frames.is_last)
        if scores is not None:
            segment.search.accept(scores)


class _OpenSegment:
    """The state of the segment that a stream is in."""

    def __init__(self, recogniser: Recogniser) -> None:
        self.stats = recogniser.cmvn.no_stats()
        self.scores = OnlineScores(recogniser.system, recogniser.head)
        self.search = recogniser.start_search()
