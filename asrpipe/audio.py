"""Sound files, pipes and segments, as samples in the 16-bit range that Kaldi works in."""

import io
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import soundfile

from asrpipe.errors import InputError
from asrpipe.kaldi.datadir import Recording, Segment
from asrpipe.kaldi.scp import Entry

MAX_OVERSHOOT = 0.5  # seconds that a segment may run past its recording, as in Kaldi's extract-segments
_SHELL_WORD = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s'"|<>;&()=]+)""")
_BLOCK = 1 << 20


def stamp(recording: Recording) -> list[object]:
    """What tells a recording from a changed one, without reading it."""
    found = source_stamp(recording.source if recording.is_pipe else _entry(recording).name)
    if len(found) == 1 and not recording.is_pipe:
        raise _unreadable(recording, "No such file or directory")
    return [recording.source, *found[1:]]


def source_stamp(source: str) -> list[object]:
    """A file's name or a command, with the size and mtime of each file that it names."""
    names = [name for match in _SHELL_WORD.findall(source) for name in match if name] if source[-1] == "|" else [source]
    return [source, *(_file_stamp(name) for name in names if os.path.isfile(name))]


def _entry(recording: Recording) -> Entry:
    return Entry.parse(recording.source) if recording.source[-1].isdigit() else Entry(recording.source)


def _file_stamp(path: str) -> list[int]:
    status = os.stat(path)
    return [status.st_size, status.st_mtime_ns]


def check_header(recording: Recording, channel: int | None) -> float:
    """Check a file's header against its segments. Returns their length in seconds."""
    with _opened(recording, channel) as sound:
        spans = [_span(segment, sound.frames, sound.samplerate) for segment in recording.segments]
        return sum(end - start for start, end in spans) / sound.samplerate


def read_segments(recording: Recording, channel: int | None = None) -> Iterator[tuple[str, np.ndarray, int]]:
    """(utterance, float32 samples, rate) for each segment. The recording is decoded once."""
    with _opened(recording, channel) as sound:
        # Asking for int16 saves libsndfile a slow conversion; anything else needs floats.
        dtype, scale = ("int16", 1) if sound.subtype == "PCM_16" else ("float32", 32768)
        blocks: list[np.ndarray] = []
        while not blocks or len(blocks[-1]) == _BLOCK:  # a header's length is not to be trusted
            blocks.append(sound.read(_BLOCK, dtype, always_2d=True)[:, channel or 0])
        samples, rate = np.concatenate(blocks) if len(blocks) > 1 else blocks[0], sound.samplerate
    if dtype == "float32" and not np.isfinite(samples).all():
        raise _unreadable(recording, "it holds NaN or infinite samples")
    for segment in recording.segments:
        start, end = _span(segment, len(samples), rate)
        yield segment.utterance, np.multiply(samples[start:end], scale, dtype=np.float32), rate


def resample(samples: np.ndarray, rate: float, new_rate: float) -> np.ndarray:
    if rate == new_rate or not len(samples):
        return samples
    import soxr

    return soxr.resample(samples, rate, new_rate)


@contextmanager
def _opened(recording: Recording, channel: int | None) -> Iterator[soundfile.SoundFile]:
    try:
        with soundfile.SoundFile(_run_pipe(recording) if recording.is_pipe else recording.source) as sound:
            if sound.channels <= (channel or 0) or (channel is None and sound.channels > 1):
                raise InputError(
                    f"{_name(recording)} has {sound.channels} channel(s). Choose one of them with data.channel=0 "
                    "(for 'asrpipe features', --channel 0)."
                )
            yield sound
    except (soundfile.LibsndfileError, TypeError) as error:
        stamp(recording)  # says so if the file is simply missing
        reason = getattr(error, "error_string", "it has no header").rstrip(".")
        if recording.source.lower().endswith(".sph"):
            reason += "; shorten-compressed SPHERE needs a pipe: sph2pipe -f wav FILE |"
        raise _unreadable(recording, reason) from None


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


def _span(segment: Segment, samples: int, rate: int) -> tuple[int, int]:
    seconds = samples / rate
    if segment.start > 0 and segment.start >= seconds:
        problem = f"starts at {segment.start:g} s"
    elif segment.end is not None and segment.end > seconds + MAX_OVERSHOOT:
        problem = f"ends at {segment.end:g} s"
    else:
        end = samples if segment.end is None else min(samples, int(segment.end * rate + 0.5))
        return int(segment.start * rate + 0.5), end
    raise InputError(
        f"{segment.place}: utterance {segment.utterance} {problem}, but its recording is {seconds:g} s long. "
        "Correct or remove the line."
    )


def _name(recording: Recording) -> str:
    place = f"{recording.place}: " if recording.place else ""
    return f"{place}recording {recording.id} ({recording.source})"


def _unreadable(recording: Recording, reason: str) -> InputError:
    return InputError(f"{_name(recording)} cannot be read: {reason}. Replace the file, or remove the recording.")
