"""Reading sound files, pipes and segments, as samples in the 16-bit range that Kaldi works in."""

import io
import os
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
from asrpipe.kaldi.entry_bytes import BadEntry
from asrpipe.kaldi.extended import read_audio_entry
from asrpipe.kaldi.scp import ScpEntry

_SOUND_SUFFIXES = """
    .3ga .aac .ac3 .aif .aifc .aiff .amr .ape .au .awb .caf .eac3 .flac .m4a .m4b .mka .mp2 .mp3 .mpga .nist .oga .ogg
    .opus .rf64 .snd .sph .spx .tta .voc .w64 .wav .wave .weba .wma .wv .wv1 .wv2
"""
_VIDEO_SUFFIXES = ".3g2 .3gp .asf .avi .flv .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .mxf .ogv .ts .vob .webm .wmv"
AUDIO_SUFFIXES = frozenset(f"{_SOUND_SUFFIXES} {_VIDEO_SUFFIXES}".split())
"""The usual suffixes of the sound and video files that can be read. Reading itself goes by a file's content."""
MAX_OVERSHOOT = 0.5  # seconds that a segment may run past its recording, as in Kaldi's extract-segments
_BLOCK_SAMPLES = 1 << 20
_INT16_SCALE = 32768  # from libsndfile's floats, which lie between -1 and 1
_STDERR_TAIL_CHARACTERS = 500  # how much of a failed command's output is quoted
_SPHERE_SUFFIXES = (".sph", ".wv1", ".wv2")

# A WAV file is a RIFF chunk that holds further chunks. Each begins with its name and the size of its contents.
_CHUNK_NAME_BYTES = 4
_CHUNK_HEADER_BYTES = 8
_FIRST_INNER_CHUNK = 12  # after the RIFF chunk's header and "WAVE"
_MAX_WAV_HEADER_BYTES = 4096


def size_and_mtime(path: str) -> list[int] | None:
    """The size and modification time of a regular file, or None for any other path."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns] if stat.S_ISREG(status.st_mode) else None


def require_file(recording: Recording) -> list[int]:
    """Return the size and mtime of the recording's file, or raise InputError if there is no such file."""
    file_stamp = size_and_mtime(_scp_entry(recording).name)
    if file_stamp is None:
        raise _unreadable_error(recording, "No such file or directory")
    return file_stamp


def _scp_entry(recording: Recording) -> ScpEntry:
    """The recording's source as a path, and an offset if it lies in an archive."""
    may_have_offset = recording.source[-1].isdigit()
    return ScpEntry.parse(recording.source) if may_have_offset else ScpEntry(recording.source)


class AudioInfo(NamedTuple):
    """The length, sample rate and number of channels of a recording."""

    samples: int  # in each channel
    rate: int
    channels: int

    @property
    def seconds(self) -> float:
        return self.samples / self.rate


def read_audio_info(recording: Recording) -> AudioInfo:
    """Read a recording's extent from its header, without decoding the audio."""
    with _open_sound(recording) as sound:
        return AudioInfo(sound.frames, sound.samplerate, sound.channels)


def check_header(recording: Recording, channel: int | None) -> float:
    """Check that the header has room for the channel and the segments. Returns their total length in seconds."""
    info = read_audio_info(recording)
    total_samples = 0
    for segment in recording.segments:
        start, end = _sample_range(segment, info)
        _column(recording, info.channels, _channel_of(segment, channel))
        total_samples += end - start
    return total_samples / info.rate


def read_segments(recording: Recording, channel: int | None = None) -> Iterator[tuple[str, np.ndarray, int]]:
    """Yield (utterance, float32 samples, sample rate) for each segment. The recording is decoded once."""
    with _open_sound(recording) as sound:
        blocks = list(_read_blocks(recording, sound))
        rate = sound.samplerate
    samples = np.concatenate(blocks) if len(blocks) > 1 else blocks[0]
    info = AudioInfo(len(samples), rate, samples.shape[1])
    for segment in recording.segments:
        start, end = _sample_range(segment, info)
        column = _column(recording, info.channels, _channel_of(segment, channel))
        yield segment.utterance, samples[start:end, column].astype(np.float32), rate


def resampled_blocks(path: Path, rate: int, channel: int | None) -> Iterator[np.ndarray]:
    """Yield a file's float32 samples at `rate`, a block at a time. The path is never taken for a command."""
    import soxr

    recording = Recording(id="", source=str(path), segments=[])
    with open_input(path) as file:
        seekable_file = file if file.seekable() else io.BytesIO(file.read())
        with _open_sound(recording, seekable_file) as sound:
            resampler = None
            if sound.samplerate != rate:
                resampler = soxr.ResampleStream(sound.samplerate, rate, num_channels=1)
            column = _column(recording, sound.channels, channel)
            for block in _read_blocks(recording, sound):
                samples = block[:, column].astype(np.float32)
                if resampler is not None:
                    samples = resampler.resample_chunk(samples, last=len(block) < _BLOCK_SAMPLES)
                yield samples


def resample(samples: np.ndarray, rate: float, new_rate: float) -> np.ndarray:
    if rate == new_rate or not len(samples):
        return samples
    import soxr

    return soxr.resample(samples, rate, new_rate)


def _read_blocks(recording: Recording, sound: soundfile.SoundFile) -> Iterator[np.ndarray]:
    """Yield int16 or float32 blocks until one is short, since the header's length may be wrong."""
    while True:
        if sound.subtype == "PCM_16":  # reading it as integers saves libsndfile a slow conversion
            block = sound.read(_BLOCK_SAMPLES, "int16", always_2d=True)
        else:
            block = _INT16_SCALE * sound.read(_BLOCK_SAMPLES, "float32", always_2d=True)
            if not np.isfinite(block).all():
                raise _unreadable_error(recording, "it holds NaN or infinite samples")
        yield block
        if len(block) < _BLOCK_SAMPLES:
            return


def _channel_of(segment: Segment, default: int | None) -> int | None:
    return default if segment.channel is None else segment.channel


def _column(recording: Recording, num_channels: int, channel: int | None) -> int:
    """The index of the chosen channel, which must exist. Only a mono recording needs no choice."""
    is_valid = num_channels == 1 if channel is None else channel < num_channels
    if not is_valid:
        raise InputError(
            f"{_describe(recording)} has {num_channels} channel(s). Choose one of them with data.channel=0 "
            "(outside an experiment, --channel 0)."
        )
    return channel or 0


@contextmanager
def _open_sound(recording: Recording, file: IO[bytes] | None = None) -> Iterator[soundfile.SoundFile]:
    """Open the recording's source, or `file` in its place. An error in opening or decoding becomes an InputError."""
    try:
        with soundfile.SoundFile(file or _path_or_contents(recording)) as sound:
            yield sound
    except (soundfile.LibsndfileError, TypeError, BadEntry) as error:
        if file is None and not recording.is_pipe:
            require_file(recording)  # a missing file gets a plainer message than libsndfile's
        raise _unreadable_error(recording, _failure_reason(recording, error)) from None


def _failure_reason(recording: Recording, error: Exception) -> str:
    if isinstance(error, soundfile.LibsndfileError):
        reason = error.error_string
    elif isinstance(error, BadEntry):
        reason = str(error)
    else:  # soundfile raises TypeError when it needs to be told the format of a raw file
        reason = "it has no header"
    reason = reason.rstrip(".")
    if recording.source.lower().endswith(_SPHERE_SUFFIXES):
        reason += "; shorten-compressed SPHERE needs a pipe: sph2pipe -f wav FILE |"
    return reason


def _path_or_contents(recording: Recording) -> str | io.BytesIO:
    """What libsndfile can open: the path of a plain file, or the bytes that a pipe or an archive entry holds."""
    if recording.is_pipe:
        return _run_pipe(recording)
    entry = _scp_entry(recording)
    if entry.offset is None:
        return entry.name
    require_file(recording)
    with open_input(Path(entry.name)) as file:
        file.seek(entry.offset)
        return io.BytesIO(read_audio_entry(file))


def _run_pipe(recording: Recording) -> io.BytesIO:
    command = recording.source.removesuffix("|")
    result = subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, capture_output=True)
    if result.returncode:
        stderr = " ".join(result.stderr.decode(errors="replace").split())
        raise InputError(
            f"{_describe(recording)} failed with exit code {result.returncode}: "
            f"{stderr[-_STDERR_TAIL_CHARACTERS:]}. Correct the command."
        )
    output = bytearray(result.stdout)
    if output.startswith(b"RIFF"):
        _repair_wav_length(output)
    return io.BytesIO(output)


def _repair_wav_length(wav: bytearray) -> None:
    """Fill in the size of the data chunk, which a program that writes to a pipe cannot go back to do."""
    data_chunk = wav.find(b"data", _FIRST_INNER_CHUNK, _MAX_WAV_HEADER_BYTES)
    if data_chunk < 0:
        return
    riff_size = int.from_bytes(wav[_CHUNK_NAME_BYTES:_CHUNK_HEADER_BYTES], "little")
    data_size_field = slice(data_chunk + _CHUNK_NAME_BYTES, data_chunk + _CHUNK_HEADER_BYTES)
    data_size = int.from_bytes(wav[data_size_field], "little")
    is_placeholder = data_size == 0 or riff_size != len(wav) - _CHUNK_HEADER_BYTES
    actual_size = len(wav) - data_chunk - _CHUNK_HEADER_BYTES
    if is_placeholder and 0 <= actual_size < 2**32:
        wav[data_size_field] = actual_size.to_bytes(4, "little")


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


def _sample_range(segment: Segment, info: AudioInfo) -> tuple[int, int]:
    """A segment's start and end, rounded to the nearest sample. Raises InputError if it does not fit."""
    num_samples, rate, _ = info
    fault = segment_problem(segment, info)
    if fault:
        raise InputError(f"{segment.place}: {fault} Correct the line, or drop it with 'asrpipe validate --fix'.")
    start = int(segment.start * rate + 0.5)
    if segment.end is None:
        return start, num_samples
    return start, min(num_samples, int(segment.end * rate + 0.5))


def _describe(recording: Recording) -> str:
    """The words that name a recording in an error message."""
    if not recording.id:
        return recording.source
    place = f"{recording.place}: " if recording.place else ""
    return f"{place}recording {recording.id} ({recording.source})"


def _unreadable_error(recording: Recording, reason: str) -> InputError:
    return InputError(f"{_describe(recording)} cannot be read: {reason}. Replace the file, or remove the recording.")
