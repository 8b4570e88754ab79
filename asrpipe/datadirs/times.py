"""The times in a manifest: reading them, and telling whether they count seconds, milliseconds or samples."""

import math
from collections.abc import Mapping, Sequence
from statistics import median
from typing import NamedTuple, TypeVar

from asrpipe.audio import MAX_OVERSHOOT, AudioInfo
from asrpipe.datadirs.audio_finder import audio_info
from asrpipe.datadirs.manifest import Clip, Manifest
from asrpipe.errors import InputError
from asrpipe.progress import log

Item = TypeVar("Item")

_SMALL_UNITS = ("samples", "milliseconds")
_LONGEST_PLAIN_SECONDS = 60  # if a typical utterance is longer, it may be counted in a smaller unit
_SHORTEST_PLAIN_SECONDS = 0.02  # if a typical utterance is shorter, the unit that the user named is wrong
_SAMPLED_CLIPS = 9  # whose sound files are opened to judge the unit


class TimedClip(NamedTuple):
    """A clip, and the numbers that its row gives for its times, in a unit that is not known yet."""

    clip: Clip
    start: float
    end: float | None
    duration: float | None
    is_clock_time: bool
    """Whether they are written like 1:02.5, which is always minutes and seconds."""

    @property
    def latest(self) -> float:
        return self.start + (self.duration or 0) if self.end is None else self.end

    @property
    def length(self) -> float:
        return self.latest - self.start


def parse_time(text: str, role: str, place: str) -> float:
    """A time that is written as [[hours:]minutes:]seconds, with a decimal point or comma."""
    try:
        parts = [float(part) for part in text.replace(",", ".").split(":")]
    except ValueError:
        parts = []
    if not 1 <= len(parts) <= 3 or not all(0 <= part < math.inf for part in parts):
        raise InputError(f"{place}: the {role} is '{text}'. Write seconds, such as 1.25, or 0:01.25.")
    return sum(part * 60**power for power, part in enumerate(reversed(parts)))


def spread(items: Sequence[Item], count: int) -> Sequence[Item]:
    """At most `count` of the items, taken at even steps."""
    return items[:: len(items) // count + 1]


def in_seconds(timed: Sequence[TimedClip], heading_units: Mapping[str, str], manifest: Manifest) -> list[Clip]:
    """The clips with their times in seconds. `heading_units` has the unit of each role whose heading names one."""
    if not timed:
        return []
    clock = _Clock()
    unit = heading_units.get("start") or manifest.config.time_unit or _guess_unit(timed, clock, manifest)
    if "start" in heading_units and _are_cut_already(timed, unit, clock):
        log.warning("%s: its times lie beyond the ends of its sound files, so each file is taken whole", manifest.path)
        return [entry.clip for entry in timed]
    clips = []
    for entry in timed:
        start = clock.seconds(entry.start, unit, entry)
        end = None
        if entry.end is not None:
            end = clock.seconds(entry.end, heading_units.get("end", unit), entry)
        elif entry.duration is not None:
            end = start + clock.seconds(entry.duration, heading_units.get("duration", unit), entry)
        is_whole_file = unit == "samples" and start == end == 0  # as SpeechBrain writes it
        clips.append(entry.clip if is_whole_file else entry.clip._replace(start=start, end=end))
    if unit == "seconds":
        _warn_of_shorter_durations(timed, manifest)
    else:
        _require_plausible_lengths(clips, unit, manifest)
    return clips


def _warn_of_shorter_durations(timed: Sequence[TimedClip], manifest: Manifest) -> None:
    """A duration is the utterance's or its file's. If it is far less, 16,000 samples may have been read as 16 s."""
    are_too_long = [entry.duration is not None and 2 * entry.duration < entry.length for entry in timed]
    if _most(are_too_long):
        log.warning(
            "%s: read as seconds, its starts and ends lie further apart than its durations say. If they count samples "
            "or milliseconds, write them without thousands separators, and use %s",
            manifest.path,
            manifest.config.spell("time_unit", "UNIT"),
        )


def _require_plausible_lengths(clips: Sequence[Clip], unit: str, manifest: Manifest) -> None:
    """Catch a `time_unit` that was meant for another set, or for only some of the columns."""
    lengths = [clip.end - clip.start for clip in clips if clip.start is not None and clip.end is not None]
    if lengths and 0 < median(lengths) < _SHORTEST_PLAIN_SECONDS:
        raise InputError(
            f"{manifest.path}: if its times count {unit}, a typical utterance lasts {median(lengths):.2g} s. Correct "
            f"{manifest.config.spell('time_unit', unit)}, or put the units in the headings, as in start_s and "
            "duration_s. Write the numbers without thousands separators."
        )


class _Clock:
    """The conversion of times to seconds. It opens a sound file only when it must, and then only once."""

    def __init__(self) -> None:
        self._infos: dict[str, AudioInfo] = {}

    def seconds(self, time: float, unit: str, entry: TimedClip) -> float:
        if unit == "seconds" or entry.is_clock_time:
            return time
        return time / (1000 if unit == "milliseconds" else self._info(entry.clip).rate)

    def fits(self, entry: TimedClip, unit: str) -> bool:
        """Whether the clip would end within its sound file."""
        return self.seconds(entry.latest, unit, entry) <= self._info(entry.clip).seconds + MAX_OVERSHOOT

    def matches_duration(self, entry: TimedClip, unit: str) -> bool:
        """Whether the clip would be as long as its duration in seconds, which may be rounded."""
        if entry.end is None or entry.duration is None:
            return False
        return math.isclose(self.seconds(entry.length, unit, entry), entry.duration, rel_tol=0.05, abs_tol=0.01)

    def _info(self, clip: Clip) -> AudioInfo:
        if clip.audio not in self._infos:
            self._infos[clip.audio] = audio_info(clip.audio, clip.place)
        return self._infos[clip.audio]


def _guess_unit(timed: Sequence[TimedClip], clock: _Clock, manifest: Manifest) -> str:
    """Seconds, unless the times are too large for that. Then the durations must tell, or else the user."""
    sample = spread(timed, _SAMPLED_CLIPS)
    are_small = median(entry.latest for entry in sample) <= _LONGEST_PLAIN_SECONDS
    if are_small or any(entry.is_clock_time for entry in sample):
        return "seconds"
    are_long = median(entry.length for entry in sample) > _LONGEST_PLAIN_SECONDS
    for unit in _SMALL_UNITS:
        if are_long and _most([clock.matches_duration(entry, unit) for entry in sample]):
            return unit
    key = manifest.config.spell("time_unit", "UNIT")
    misfits = [entry for entry in sample if not clock.fits(entry, "seconds")]
    if 2 * len(misfits) > len(sample):
        raise InputError(
            f"{misfits[0].clip.place}: as seconds, the time {misfits[0].latest:.10g} lies beyond the end of the "
            f"recording, so it may count samples or milliseconds. Say which with {key}. If the sound files are "
            "already cut to these times, remove their columns."
        )
    if are_long and all(entry.latest.is_integer() for entry in sample):
        log.warning("%s: its times are taken for seconds. For samples or milliseconds, use %s", manifest.path, key)
    return "seconds"


def _are_cut_already(timed: Sequence[TimedClip], unit: str, clock: _Clock) -> bool:
    """Whether the times only say where each sound file was cut from a longer one."""
    has_own_files = len({entry.clip.audio for entry in timed}) == len(timed)
    return has_own_files and _most([not clock.fits(entry, unit) for entry in spread(timed, _SAMPLED_CLIPS)])


def _most(answers: Sequence[bool]) -> bool:
    return 2 * sum(answers) > len(answers)
