"""Finding stored features that an earlier release computed from only a part of their audio.

Those releases believed a file's header. Their features are compared with the audio's true length once, and their
folder is then marked, so that no later run opens the audio.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from asrpipe.audio import read_audio_info, sample_range
from asrpipe.config.features import ExtractionConfig
from asrpipe.errors import InputError
from asrpipe.features.extract import speed_prefix
from asrpipe.kaldi.datadir import Recording
from asrpipe.progress import Progress

MARK = "lengths_checked"
_TOLERANCE_SECONDS = 0.02
# WAV from a command has always been read to its end, so such a command need not run again.
_WRITES_WAV = re.compile(r"(-[tf] ?wav\b|\bflac .*-[cs]*d)[^|]*\|$")


def is_checked(folder: Path) -> bool:
    return (folder / MARK).exists()


def mark_as_checked(folder: Path) -> None:
    if not is_checked(folder):
        with suppress(OSError):  # a read-only folder is checked again next time
            (folder / MARK).touch()


def misread_utterances(
    recordings: Sequence[Recording], frames: Mapping[str, int], options: ExtractionConfig, speed: float
) -> list[str]:
    """The utterances whose stored number of `frames`, at this speed, does not fit the length of their audio."""
    tolerance = (options.frame_length + options.frame_shift) / 1000 + _TOLERANCE_SECONDS
    misread = []
    with Progress("check lengths", len(recordings), "file") as progress:
        for recording in recordings:
            for utterance, seconds in _true_lengths(recording):
                num_frames = frames[speed_prefix(speed) + utterance]
                stored_seconds = num_frames * options.window_shift / options.sample_frequency
                if abs(seconds / speed - stored_seconds) > tolerance:
                    misread.append(utterance)
            progress.advance()
    return misread


def _true_lengths(recording: Recording) -> Iterator[tuple[str, float]]:
    """Yield (utterance, seconds) for each segment, unless the recording is beyond doubt or out of reach."""
    if _WRITES_WAV.search(recording.source):
        return
    with suppress(InputError):
        info = read_audio_info(recording)
        for segment in recording.segments:
            start, end = sample_range(segment, info)
            yield segment.utterance, (end - start) / info.rate
