"""Recognition of whole recordings.

They pass through the same parts as a stream, but in two passes, so that CMVN knows all their speech from the start.
Three kinds of work overlap: threads find the speech, the caller's own thread runs the network, and threads search.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import takewhile
from pathlib import Path
from threading import Event
from typing import NamedTuple

import numpy as np

from asrpipe.audio import resampled_blocks
from asrpipe.errors import InputError
from asrpipe.features.transforms import cmvn_stats
from asrpipe.progress import Progress, log
from asrpipe.recognition.front_end import FrontEnd, SegmentFrames
from asrpipe.recognition.online_scores import OnlineScores
from asrpipe.recognition.recogniser import Recogniser
from asrpipe.recognition.transcript import Transcript, TranscriptSegment
from asrpipe.spool import Spool
from asrpipe.workers import map_in_threads

BLOCK_SECONDS = 10
NOTABLE_DOUBTFUL_SECONDS = 3


class AudioFile(NamedTuple):
    """A sound or video file, and the channel to read."""

    path: Path
    channel: int | None


class AudioArray(NamedTuple):
    """Float32 samples on the 16-bit scale, their rate, and the channel that they were taken from."""

    samples: np.ndarray
    rate: int
    channel: int | None


class _Speech(NamedTuple):
    """What the first pass finds in a recording. The features wait on disk, since there may be hours of them."""

    segments: Spool[SegmentFrames]
    stats: np.ndarray
    seconds: float


class _SegmentScores(NamedTuple):
    """A segment that is ready to be searched."""

    start: float
    scores: np.ndarray


class _End(NamedTuple):
    """The mark after a recording's last segment, with the recording's length or the reason why it cannot be read."""

    outcome: float | InputError


def transcribe_recordings(
    recogniser: Recogniser, recordings: Sequence[AudioFile | AudioArray], pause: float, threads: int
) -> Iterator[Transcript | InputError]:
    """Yield each recording's transcript in turn, or the reason why it cannot be read."""
    is_alone = len(recordings) == 1  # then progress is counted within it
    stopped = Event()
    found = map_in_threads(partial(_find_speech, recogniser, pause, is_alone, stopped), recordings, threads)
    scored = (step for speech in found for step in _score(recogniser, speech))
    segments: list[TranscriptSegment] = []
    channels = (recording.channel for recording in recordings)
    with ExitStack() as stack:
        stack.callback(stopped.set)  # after Ctrl-C, no thread may go on reading for minutes
        progress = stack.enter_context(Progress("transcribe", len(recordings), "file", shown=not is_alone))
        for step in map_in_threads(partial(_search, recogniser), scored, threads):
            if not isinstance(step, _End):
                segments += step
                continue
            progress.advance()
            outcome, channel = step.outcome, next(channels)
            yield outcome if isinstance(outcome, InputError) else Transcript.of(segments, outcome, channel)
            segments = []


def _find_speech(
    recogniser: Recogniser, pause: float, shows_progress: bool, stopped: Event, audio: AudioFile | AudioArray
) -> _Speech | InputError:
    if isinstance(audio, AudioFile):
        name, rate = str(audio.path), recogniser.rate
        blocks = resampled_blocks(audio.path, rate, audio.channel)
    else:
        name, rate, size = "the samples", audio.rate, BLOCK_SECONDS * audio.rate
        blocks = (audio.samples[start : start + size] for start in range(0, len(audio.samples), size))
    front_end = recogniser.front_end(rate, pause)
    stats = recogniser.cmvn.no_stats()

    def counted(segments: Iterable[SegmentFrames]) -> Iterator[SegmentFrames]:
        with Progress("find speech", None, "s", shown=shows_progress) as progress:
            for segment in segments:
                stats[:] += cmvn_stats(segment.features)
                progress.advance(int(front_end.seconds) - progress.done)
                yield segment

    try:
        segments = Spool(counted(_whole_segments(front_end, takewhile(lambda _: not stopped.is_set(), blocks))))
    except InputError as error:
        return error
    if (doubtful := front_end.segmenter.doubtful_seconds) > NOTABLE_DOUBTFUL_SECONDS:
        message = (
            "%s: %.0f s that may be faint or distant speech are left out. --no-vad (vad=False) keeps all the audio"
        )
        log.warning(message, name, doubtful)
    return _Speech(segments, stats, front_end.seconds)


def _whole_segments(front_end: FrontEnd, blocks: Iterable[np.ndarray]) -> Iterator[SegmentFrames]:
    def parts() -> Iterator[SegmentFrames]:
        for block in blocks:
            yield from front_end.accept(block)
        yield from front_end.accept(np.zeros(0, np.float32), is_last=True)

    pieces = []
    for part in parts():
        pieces.append(part.features)
        if part.is_last:
            yield part._replace(features=np.concatenate(pieces))
            pieces = []


def _score(recogniser: Recogniser, speech: _Speech | InputError) -> Iterator[_SegmentScores | _End]:
    if isinstance(speech, InputError):
        yield _End(speech)
        return
    with speech.segments, Progress("recognise", int(speech.seconds), "s") as progress:
        for start, features, _ in speech.segments:
            network = OnlineScores(recogniser.system, recogniser.head)
            network.accept(features)
            scores = network.take(recogniser.cmvn.normaliser(speech.stats, cmvn_stats(features)), is_last=True)
            if scores is not None:
                yield _SegmentScores(start, scores)
            progress.advance(int(start) - progress.done)
    yield _End(speech.seconds)


def _search(recogniser: Recogniser, step: _SegmentScores | _End) -> list[TranscriptSegment] | _End:
    if isinstance(step, _End):
        return step
    search = recogniser.start_search()
    search.accept(step.scores)
    return recogniser.segment(search.finish(), step.start)
