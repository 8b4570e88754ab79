"""A recording as one run of samples, however many files were joined to make it."""

import math
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from asrpipe.audio.decoding import (
    PartFile,
    SampleBlock,
    SoundReader,
    UnreadableAudio,
    Warn,
    libsndfile_blocks,
    warn_of_missing_audio,
)
from asrpipe.audio.formats import split_into_parts
from asrpipe.audio.formats.part import AudioPart, Library
from asrpipe.audio.source import AudioBytes, describe, unreadable_error
from asrpipe.kaldi.datadir import Recording
from asrpipe.progress import log

_UNKNOWN_LENGTH = 2**63 - 1  # as libsndfile gives it
_MP3_FRAME_SAMPLES = 1152  # the two libraries may differ by so many on a file that both read whole


class AudioInfo(NamedTuple):
    """The length, sample rate and number of channels of a recording."""

    samples: int  # in each channel
    rate: int
    channels: int

    @property
    def seconds(self) -> float:
        return self.samples / self.rate


class Sound:
    """A recording's audio. As with ffmpeg, it has the sample rate and the channels that it begins with.

    libsndfile decodes all that it reads whole, since it is faster and stored features come from its samples.
    """

    def __init__(self, recording: Recording, source: AudioBytes) -> None:
        self._recording = recording
        self._source = source
        self._parts = list(split_into_parts(source.data))
        self._warnings: set[str] = set()

    def rate(self) -> int:
        first = self._parts[0]
        with self._naming_recording():
            if sound := self._open_libsndfile(first):
                with sound:
                    return sound.samplerate
            return next(self._ffmpeg_blocks(first, warn=lambda _: None)).rate

    def info(self) -> AudioInfo:
        first = self._parts[0]
        if len(self._parts) == 1 and (sound := self._open_libsndfile(first)):
            with sound:
                if _states_true_length(sound, first):
                    self._warn_of_damage(first)
                    return AudioInfo(sound.frames, sound.samplerate, sound.channels)
        length = 0
        for block in self.blocks():
            length += len(block.samples)
        return AudioInfo(length, block.rate, block.samples.shape[1])

    def read(self) -> SampleBlock:
        """All the samples."""
        blocks = list(self.blocks())
        if len(blocks) == 1:
            return blocks[0]
        return SampleBlock(np.concatenate([block.samples for block in blocks]), blocks[0].rate)

    def blocks(self, rate: int | None = None) -> Iterator[SampleBlock]:
        """Yield the samples in at least one block, resampled if a rate is given."""
        with self._naming_recording():
            yield from _in_one_format(chain.from_iterable(map(self._decode, self._parts)), rate)

    def _decode(self, part: AudioPart) -> Iterator[SampleBlock]:
        self._warn_of_damage(part)
        sound = self._open_libsndfile(part)
        if sound is None:
            yield from self._ffmpeg_blocks(part, self._warn)
            return
        with sound:
            if _states_true_length(sound, part):
                yield from self._whole_file_blocks(sound, part)
            elif self._libsndfile_reads_all(part):
                yield from libsndfile_blocks(sound)
            else:
                yield from self._ffmpeg_blocks(part, self._warn)

    def _whole_file_blocks(self, sound: soundfile.SoundFile, part: AudioPart) -> Iterator[SampleBlock]:
        """libsndfile gives up in the middle of some valid Opus files. Then FFmpeg reads the rest."""
        length = 0
        try:
            for block in libsndfile_blocks(sound):
                length += len(block.samples)
                yield block
        except UnreadableAudio:
            if sound.subtype != "OPUS":
                raise
            yield SampleBlock(np.zeros((0, sound.channels), np.float32), sound.samplerate)  # the rate stays this one
            yield from _after(length / sound.samplerate, self._ffmpeg_blocks(part, self._warn))
        else:
            warn_of_missing_audio(length / sound.samplerate, sound.frames / sound.samplerate, self._warn)

    def _libsndfile_reads_all(self, part: AudioPart) -> bool:
        """Decode the part with both libraries, to see whether libsndfile stops early."""
        sound = self._open_libsndfile(part)
        assert sound
        with sound:
            seconds = _decoded_seconds(libsndfile_blocks(sound))
        ffmpeg_seconds = _decoded_seconds(self._ffmpeg_blocks(part, self._warn))
        return seconds + _MP3_FRAME_SAMPLES / sound.samplerate >= ffmpeg_seconds

    def _open_libsndfile(self, part: AudioPart) -> soundfile.SoundFile | None:
        """The part as libsndfile opens it, or None if it is for FFmpeg."""
        if part.library is Library.FFMPEG:
            return None
        data, path = self._source
        is_whole_source = len(self._parts) == 1 and not part.mended_header
        if is_whole_source:
            part = part._replace(start=0, end=len(data))
        try:
            return SoundReader(_libsndfile_name(path) if path and is_whole_source else PartFile(data, part))
        except (soundfile.LibsndfileError, TypeError):  # the second is for a name that ends in .raw
            return None

    def _ffmpeg_blocks(self, part: AudioPart, warn: Warn) -> Iterator[SampleBlock]:
        from asrpipe.audio.ffmpeg import ffmpeg_blocks

        return ffmpeg_blocks(PartFile(self._source.data, part, Path(self._source.path).suffix), warn)

    def _warn_of_damage(self, part: AudioPart) -> None:
        is_guessed_length = self._recording.is_pipe and part.mended_header  # a command cannot go back to correct it
        if part.damage and not is_guessed_length:
            self._warn(part.damage)

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            log.warning("%s: %s.", describe(self._recording), message)

    @contextmanager
    def _naming_recording(self) -> Iterator[None]:
        try:
            yield
        except UnreadableAudio as error:
            is_sphere = self._source.data[:4] == b"NIST"
            advice = "; shorten-compressed SPHERE needs a pipe: sph2pipe -f wav FILE |" if is_sphere else ""
            raise unreadable_error(self._recording, f"{error}{advice}") from None


def _libsndfile_name(path: str) -> str | bytes:
    """A path in the form that can hold any name: text on Windows, and bytes elsewhere."""
    return path if sys.platform == "win32" else os.fsencode(path)


def _states_true_length(sound: soundfile.SoundFile, part: AudioPart) -> bool:
    is_mp3_in_wav = sound.format != "MP3" and sound.subtype.startswith("MPEG")  # whose length libsndfile estimates
    return part.library is Library.LIBSNDFILE and not is_mp3_in_wav and sound.frames < _UNKNOWN_LENGTH


def _decoded_seconds(blocks: Iterable[SampleBlock]) -> float:
    """The length of the audio, or minus infinity if decoding fails."""
    try:
        return sum(len(block.samples) / block.rate for block in blocks)
    except UnreadableAudio:
        return -math.inf


def _after(seconds: float, blocks: Iterable[SampleBlock]) -> Iterator[SampleBlock]:
    """The blocks without their first seconds."""
    for samples, rate in blocks:
        yield SampleBlock(samples[max(0, round(seconds * rate)) :], rate)
        seconds -= len(samples) / rate


def _in_one_format(blocks: Iterator[SampleBlock], rate: int | None) -> Iterator[SampleBlock]:
    """Give all blocks the channels of the first, and its sample rate unless another is asked for."""
    first = next(blocks)
    rate = rate or first.rate
    channels = first.samples.shape[1]
    for their_rate, alike in groupby(chain([first], blocks), lambda block: block.rate):
        run = (_with_channels(block.samples, channels) for block in alike)
        for samples in run if their_rate == rate else _resampled(run, their_rate, rate, channels):
            yield SampleBlock(samples, rate)


def _with_channels(samples: np.ndarray, channels: int) -> np.ndarray:
    """Samples with another number of channels are mixed, and every channel gets the mix."""
    if samples.shape[1] == channels:
        return samples
    return np.repeat(samples.mean(axis=1, keepdims=True, dtype=np.float32), channels, axis=1)


def _resampled(run: Iterable[np.ndarray], rate: int, new_rate: int, channels: int) -> Iterator[np.ndarray]:
    import soxr

    resampler = soxr.ResampleStream(rate, new_rate, channels)
    for samples in run:
        yield resampler.resample_chunk(np.ascontiguousarray(samples, np.float32))
    yield resampler.resample_chunk(np.zeros((0, channels), np.float32), last=True)
