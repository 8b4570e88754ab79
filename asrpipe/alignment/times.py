"""An alignment as the times of words and phones, and those as a Praat TextGrid."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from asrpipe.alignment.loose import PlacedPhone
from asrpipe.lang.classes import Classes, FrameClasses
from asrpipe.lang.hmms import without_position
from asrpipe.lang.units import WORD_END


class Interval(NamedTuple):
    """A word or phone, with its times in seconds."""

    start: float
    end: float
    text: str


def phone_intervals(phones: Sequence[PlacedPhone], classes: Classes, frame_shift: float) -> list[Interval]:
    """The phones of one word. CTC marks only a point in each unit, so each lasts until the next one starts."""
    named = [
        Interval(start * frame_shift, end * frame_shift, _phone_name(phone, classes)) for phone, start, end in phones
    ]
    intervals = [interval for interval in named if interval.text != WORD_END]
    return [*(phone._replace(end=following.start) for phone, following in pairwise(intervals)), intervals[-1]]


def _phone_name(phone: int, classes: Classes) -> str:
    if isinstance(classes, FrameClasses):
        return without_position(classes.hmms.phones[phone])
    return classes.symbols[phone]


def textgrid(named_tiers: Mapping[str, Sequence[Interval]], seconds: float) -> str:
    """Return the text of a TextGrid file, in Praat's long format, for an utterance that lasts `seconds`."""
    lines = [
        'File type = "ooTextFile"',
        'Object class = "TextGrid"',
        "",
        "xmin = 0",
        f"xmax = {seconds:.3f}",
        "tiers? <exists>",
        f"size = {len(named_tiers)}",
        "item []:",
    ]
    for tier_number, (name, tier) in enumerate(named_tiers.items(), 1):
        intervals = list(_fill_gaps(tier, seconds))
        lines += [
            f"    item [{tier_number}]:",
            '        class = "IntervalTier"',
            f'        name = "{name}"',
            "        xmin = 0",
            f"        xmax = {seconds:.3f}",
            f"        intervals: size = {len(intervals)}",
        ]
        for interval_number, interval in enumerate(intervals, 1):
            escaped_text = interval.text.replace('"', '""')
            lines += [
                f"        intervals [{interval_number}]:",
                f"            xmin = {interval.start:.3f}",
                f"            xmax = {interval.end:.3f}",
                f'            text = "{escaped_text}"',
            ]
    return "\n".join(lines) + "\n"


def _fill_gaps(intervals: Sequence[Interval], seconds: float) -> Iterator[Interval]:
    """Add intervals without text, since Praat wants a tier covered from end to end."""
    previous_end = 0.0
    for interval in intervals:
        if interval.start > previous_end:
            yield Interval(previous_end, interval.start, "")
        yield interval
        previous_end = interval.end
    if seconds > previous_end:
        yield Interval(previous_end, seconds, "")
