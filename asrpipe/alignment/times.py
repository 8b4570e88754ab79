"""An alignment as the times of words and phones, in CTM and in Praat's TextGrid."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from asrpipe.alignment.aligner import Alignment
from asrpipe.lang.classes import Classes, FrameClasses
from asrpipe.lang.hmms import without_position
from asrpipe.lang.units import WORD_END


class Interval(NamedTuple):
    start: float  # in seconds
    end: float
    text: str


def tiers(alignment: Alignment, words: Sequence[str], classes: Classes, shift: float) -> dict[str, list[Interval]]:
    """Without silence. CTC marks only a point in each unit, so within a word each lasts until the next."""

    def name(phone: int) -> str:
        hybrid = isinstance(classes, FrameClasses)
        return without_position(classes.hmms.phones[phone]) if hybrid else classes.symbols[phone]  # type: ignore[union-attr]

    found: dict[str, list[Interval]] = {"words": [], "phones": []}
    said = zip(alignment.nodes, alignment.starts.tolist(), alignment.ends.tolist(), strict=True)
    for word, group in groupby(said, lambda entry: entry[0].word):
        if word is not None:
            phones = [(name(node.phone), start, end) for node, start, end in group if name(node.phone) != WORD_END]
            edges = [frame * shift for frame in (*(start for _, start, _ in phones), phones[-1][2])]
            found["words"].append(Interval(edges[0], edges[-1], words[word]))
            found["phones"] += map(Interval, edges, edges[1:], (phone for phone, _, _ in phones))
    return found


def textgrid(named_tiers: Mapping[str, Sequence[Interval]], seconds: float) -> str:
    extent = ["xmin = 0", f"xmax = {seconds:.3f}"]
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", *extent]
    lines += ["tiers? <exists>", f"size = {len(named_tiers)}", "item []:"]
    for number, (name, intervals) in enumerate(named_tiers.items(), 1):
        filled = list(_with_gaps(intervals, seconds))
        about = ['class = "IntervalTier"', f'name = "{name}"', *extent, f"intervals: size = {len(filled)}"]
        lines += [f"    item [{number}]:", *(" " * 8 + line for line in about)]
        for place, (start, end, text) in enumerate(filled, 1):
            fields = [f"xmin = {start:.3f}", f"xmax = {end:.3f}", 'text = "{}"'.format(text.replace('"', '""'))]
            lines += [f"        intervals [{place}]:", *(" " * 12 + field for field in fields)]
    return "\n".join(lines) + "\n"


def _with_gaps(intervals: Sequence[Interval], seconds: float) -> Iterator[Interval]:
    """Praat wants a tier covered from end to end."""
    reached = 0.0
    for interval in intervals:
        if interval.start > reached:
            yield Interval(reached, interval.start, "")
        yield interval
        reached = interval.end
    if seconds > reached:
        yield Interval(reached, seconds, "")
