"""Sound files, pipes and segments, as samples in the 16-bit range that Kaldi works in."""

import io
import os
import re
import stat
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import soundfile

from asrpipe.errors import InputError
from asrpipe.files import open_input
from asrpipe.kaldi.datadir import Recording, Segment
from asrpipe.kaldi.extended import BadEntry, read_audio_entry
from asrpipe.kaldi.scp import Entry

MAX_OVERSHOOT = 0.5  # seconds that a segment may run past its recording, as in Kaldi's extract-segments
_SHELL_WORD = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s'"|<>;&()=]+)""")
_BLOCK = 1 << 20


def stamp(recording: Recording) -> list[object]:
    """What tells a recording from a changed one, without reading it."""
    if recording.is_pipe:
        return source_stamp(recording.source)
    if not (found := _file_stamp(_entry(recording).name)):
        raise _unreadable(recording, "No such file or directory")
    return [recording.source, found]


def source_stamp(source: str) -> list[object]:
    """A file's name or a command, with the size and mtime of each file that it names."""
    names = [name for match in _SHELL_WORD.findall(source) for name in match if name] if source[-1] == "|" else [source]
    return [source, *filter(None, map(_file_stamp, names))]


def _entry(recording: Recording) -> Entry:
    return Entry.parse(recording.source) if recording.source[-1].isdigit() else Entry(recording.source)


def _file_stamp(path: str) -> list[int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns] if stat.S_ISREG(status.st_mode) else None


class Extent(NamedTuple):
    samples: int
    rate: int
    channels: int

    @property
    def seconds(self) -> float:
        return self.samples / self.rate


def read_extent(recording: Recording) -> Extent:
    """From the header."""
    with _opened(recording) as sound:
        return Extent(sound.frames, sound.samplerate, sound.channels)


def check_header(recording: Recording, channel: int | None) -> float:
    """Check a file's header against its segments. Returns their length in seconds."""
    samples, rate, channels = read_extent(recording)
    _check_channel(recording, channels, channel)
    return sum(end - start for start, end in (_span(segment, samples, rate) for segment in recording.segments)) / rate


def read_segments(recording: Recording, channel: int | None = None) -> Iterator[tuple[str, np.ndarray, int]]:
    """(utterance, float32 samples, rate) for each segment. The recording is decoded once."""
    with _opened(recording) as sound:
        blocks, rate = list(_blocks(recording, sound, channel)), sound.samplerate
    samples = np.concatenate(blocks) if len(blocks) > 1 else blocks[0]
    for segment in recording.segments:
        start, end = _span(segment, len(samples), rate)
        yield segment.utterance, samples[start:end].astype(np.float32), rate


def resampled_blocks(path: Path, rate: int, channel: int | None) -> Iterator[np.ndarray]:
    """A file, never a command, a block at a time."""
    import soxr

    recording = Recording("", str(path), [])
    with open_input(path) as file, _opened(recording, file if file.seekable() else io.BytesIO(file.read())) as sound:
        stream = soxr.ResampleStream(sound.samplerate, rate, 1) if sound.samplerate != rate else None
        for block in _blocks(recording, sound, channel):
            samples = block.astype(np.float32)
            yield stream.resample_chunk(samples, last=len(block) < _BLOCK) if stream else samples


def resample(samples: np.ndarray, rate: float, new_rate: float) -> np.ndarray:
    if rate == new_rate or not len(samples):
        return samples
    import soxr

    return soxr.resample(samples, rate, new_rate)


def _blocks(recording: Recording, sound: soundfile.SoundFile, channel: int | None) -> Iterator[np.ndarray]:
    """Until one is short: a header's length is not to be trusted."""
    _check_channel(recording, sound.channels, channel)
    while True:
        if sound.subtype == "PCM_16":  # which saves libsndfile a slow conversion
            block = sound.read(_BLOCK, "int16", always_2d=True)[:, channel or 0]
        elif not np.isfinite(block := 32768 * sound.read(_BLOCK, "float32", always_2d=True)[:, channel or 0]).all():
            raise _unreadable(recording, "it holds NaN or infinite samples")
        yield block
        if len(block) < _BLOCK:
            return


def _check_channel(recording: Recording, channels: int, channel: int | None) -> None:
    if channels <= (channel or 0) or (channel is None and channels > 1):
        raise InputError(
            f"{_name(recording)} has {channels} channel(s). Choose one of them with data.channel=0 "
            "(outside an experiment, --channel 0)."
        )


@contextmanager
def _opened(recording: Recording, file: IO[bytes] | None = None) -> Iterator[soundfile.SoundFile]:
    try:
        with soundfile.SoundFile(file or _sound_file(recording)) as sound:
            yield sound
    except (soundfile.LibsndfileError, TypeError, BadEntry) as error:
        if not file:
            stamp(recording)  # says so if the file is simply missing
        reason = str(error) if isinstance(error, BadEntry) else getattr(error, "error_string", "it has no header")
        if recording.source.lower().endswith((".sph", ".wv1", ".wv2")):
            reason = reason.rstrip(".") + "; shorten-compressed SPHERE needs a pipe: sph2pipe -f wav FILE |"
        raise _unreadable(recording, reason.rstrip(".")) from None


def _sound_file(recording: Recording) -> str | io.BytesIO:
    if recording.is_pipe:
        return _run_pipe(recording)
    if (entry := _entry(recording)).offset is None:
        return entry.name
    stamp(recording)
    with open_input(Path(entry.name)) as file:
        file.seek(entry.offset)
        return io.BytesIO(read_audio_entry(file))


def _run_pipe(recording: Recording) -> io.BytesIO:
    done = subprocess.run(recording.source[:-1], shell=True, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        stderr = " ".join(done.stderr.decode(errors="replace").split())[-500:]
        raise InputError(f"{_name(recording)} failed with exit code {done.returncode}: {stderr}. Correct the command.")
    wav = bytearray(done.stdout)
    # A program that writes to a pipe cannot go back to fill in the length.
    if wav.startswith(b"RIFF") and (data := wav.find(b"data", 12, 4096)) > 0:
        claimed, actual = int.from_bytes(wav[data + 4 : data + 8], "little"), len(wav) - data - 8
        if 0 <= actual < 2**32 and (claimed == 0 or int.from_bytes(wav[4:8], "little") != len(wav) - 8):
            wav[data + 4 : data + 8] = actual.to_bytes(4, "little")
    return io.BytesIO(wav)


def segment_fault(utterance: str, start: float, end: float | None, seconds: float) -> str | None:
    if start > 0 and start >= seconds:
        problem = f"starts at {start:g} s"
    elif end is not None and end > seconds + MAX_OVERSHOOT:
        problem = f"ends at {end:g} s"
    else:
        return None
    return f"utterance {utterance} {problem}, but its recording is {seconds:g} s long."


def _span(segment: Segment, samples: int, rate: int) -> tuple[int, int]:
    if fault := segment_fault(*segment[:3], samples / rate):
        raise InputError(f"{segment.place}: {fault} Correct the line, or drop it with 'asrpipe validate --fix'.")
    end = samples if segment.end is None else min(samples, int(segment.end * rate + 0.5))
    return int(segment.start * rate + 0.5), end


def _name(recording: Recording) -> str:
    place = f"{recording.place}: " if recording.place else ""
    return f"{place}recording {recording.id} ({recording.source})" if recording.id else recording.source


def _unreadable(recording: Recording, reason: str) -> InputError:
    return InputError(f"{_name(recording)} cannot be read: {reason}. Replace the file, or remove the recording.")
