"""The samples of a recording's segments, on the channel that each is to be read from."""

from collections.abc import Generator, Iterator
from pathlib import Path

import numpy as np

from asrpipe.audio.sound import AudioInfo, Sound
from asrpipe.audio.source import describe, file_bytes, recording_bytes
from asrpipe.errors import InputError
from asrpipe.kaldi.datadir import Recording, Segment

MAX_OVERSHOOT = 0.5  # seconds that a segment may run past its recording, as in Kaldi's extract-segments


def read_audio_info(recording: Recording) -> AudioInfo:
    """A recording's true extent. The audio is decoded only where no header can be trusted to tell it."""
    return Sound(recording, recording_bytes(recording)).info()


def read_sample_rate(recording: Recording) -> int:
    """A recording's sample rate, which is quick to tell in any format."""
    return Sound(recording, recording_bytes(recording)).rate()


def check_header(recording: Recording, channel: int | None) -> float:
    """Check that the recording has room for the channel and the segments. Returns their total length in seconds."""
    info = read_audio_info(recording)
    total_samples = 0
    for segment in recording.segments:
        start, end = sample_range(segment, info)
        _column(recording, info.channels, _channel_of(segment, channel))
        total_samples += end - start
    return total_samples / info.rate


def read_segments(recording: Recording, channel: int | None = None) -> Iterator[tuple[str, np.ndarray, int]]:
    """Yield (utterance, float32 samples, sample rate) for each segment. The recording is decoded once."""
    samples, rate = Sound(recording, recording_bytes(recording)).read()
    info = AudioInfo(len(samples), rate, samples.shape[1])
    for segment in recording.segments:
        start, end = sample_range(segment, info)
        column = _column(recording, info.channels, _channel_of(segment, channel))
        yield segment.utterance, samples[start:end, column].astype(np.float32), rate


def segment_blocks(recording: Recording, rate: int, channel: int | None) -> Iterator[tuple[Segment, np.ndarray, bool]]:
    """Like `read_segments` at this rate, but for a recording of any length, which is never in memory as a whole.

    It yields a segment, its next samples, and whether those are its last. Segments that overlap take turns.
    """
    waiting = sorted(recording.segments, key=lambda segment: segment.start, reverse=True)
    begun: list[Segment] = []
    position = num_channels = 0
    for samples, _ in Sound(recording, recording_bytes(recording)).blocks(rate):
        block_start, position, num_channels = position, position + len(samples), samples.shape[1]
        while waiting and waiting[-1].start * rate < position:
            begun.append(waiting.pop())
        for segment in list(begun):
            start = round(segment.start * rate) - block_start
            end = len(samples) + 1 if segment.end is None else round(segment.end * rate) - block_start
            column = _column(recording, num_channels, _channel_of(segment, channel))
            yield segment, samples[max(start, 0) : end, column].astype(np.float32), end <= len(samples)
            if end <= len(samples):
                begun.remove(segment)
    for segment in begun + waiting:
        sample_range(segment, AudioInfo(position, rate, num_channels))  # which refuses one that is far outside
        yield segment, np.zeros(0, np.float32), True


def resampled_blocks(path: Path, rate: int, channel: int | None) -> Generator[np.ndarray, None, None]:
    """Yield a file's float32 samples at `rate`, a block at a time. The path is never taken for a command."""
    recording = Recording(id="", source=str(path), segments=[])
    for samples, _ in Sound(recording, file_bytes(path)).blocks(rate):
        yield samples[:, _column(recording, samples.shape[1], channel)].astype(np.float32)


def resample(samples: np.ndarray, rate: float, new_rate: float) -> np.ndarray:
    if rate == new_rate or not len(samples):
        return samples
    import soxr

    return soxr.resample(samples, rate, new_rate)


def _channel_of(segment: Segment, default: int | None) -> int | None:
    return default if segment.channel is None else segment.channel


def _column(recording: Recording, num_channels: int, channel: int | None) -> int:
    """The index of the chosen channel, which must exist. Only a mono recording needs no choice."""
    is_valid = num_channels == 1 if channel is None else channel < num_channels
    if not is_valid:
        raise InputError(
            f"{describe(recording)} has {num_channels} channel(s). Choose one of them with data.channel=0 "
            "(outside an experiment, --channel 0)."
        )
    return channel or 0


def segment_problem(segment: Segment, info: AudioInfo) -> str | None:
    """A sentence that says why a segment does not lie in its recording, or None if it does."""
    utterance, start, end, _, channel = segment
    if channel is not None and channel >= info.channels:
        return f"utterance {utterance} is on channel {channel}, but its recording has {info.channels}, counted from 0."
    if start > 0 and start >= info.seconds:
        problem = f"starts at {start:g} s"
    elif end is not None and end > info.seconds + MAX_OVERSHOOT:
        problem = f"ends at {end:g} s"
    else:
        return None
    return f"utterance {utterance} {problem}, but its recording is {info.seconds:g} s long."


def sample_range(segment: Segment, info: AudioInfo) -> tuple[int, int]:
    """A segment's start and end, rounded to the nearest sample. Raises InputError if it does not fit."""
    num_samples, rate, _ = info
    fault = segment_problem(segment, info)
    if fault:
        advice = "Correct the line. In a data directory, 'asrpipe validate --fix' drops it."
        raise InputError(f"{segment.place}: {fault} {advice}")
    start = int(segment.start * rate + 0.5)
    if segment.end is None:
        return start, num_samples
    return start, min(num_samples, int(segment.end * rate + 0.5))
