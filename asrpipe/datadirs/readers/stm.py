"""NIST's STM, with a line for each utterance: `recording channel speaker start end [<labels>] words`."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from asrpipe.datadirs.audio_finder import audio_info
from asrpipe.datadirs.manifest import Clip, Manifest
from asrpipe.datadirs.times import parse_time
from asrpipe.errors import InputError
from asrpipe.files import read_lines, split_fields

SUFFIXES = (".stm",)

IGNORED = "ignore_time_segment_in_scoring"
_ALTERNATIVES = re.compile(r"\{([^{}/]*)/[^{}]*\}")  # { what is / what's }, where @ is no word
_OPTIONAL_WORD = re.compile(r"\((\S+)\)")


class StmLine(NamedTuple):
    """A line of the file, without its labels."""

    place: str
    recording: str
    channel: str
    speaker: str
    start: float
    end: float
    words: list[str]


def recognises(manifest: Manifest) -> bool:
    return manifest.suffix in SUFFIXES


def read_stm_lines(path: Path) -> Iterator[StmLine]:
    for number, line in read_lines(path):
        if line.startswith(";;"):
            continue
        place = f"{path}:{number}"
        fields = split_fields(line)
        if len(fields) < 5:
            raise InputError(f"{place}: expected 'recording channel speaker start end words'. Correct the line.")
        recording, channel, speaker, start, end, *words = fields
        if words and words[0].startswith("<") and words[0].endswith(">"):
            words = words[1:]
        times = parse_time(start, "start", place), parse_time(end, "end", place)
        yield StmLine(place, recording, channel, speaker, *times, words)


def read(manifest: Manifest) -> Iterator[Clip]:
    by_recording = defaultdict(list)
    for place, recording, channel, speaker, start, end, words in read_stm_lines(manifest.path):
        text = _spoken_text(words)
        if text.lower() == IGNORED:
            manifest.omissions.add("segment(s) that are marked to be ignored", place)
        elif text:
            by_recording[recording].append((channel.upper(), Clip(place, "", text, speaker, "", start, end, tier="")))
    for recording, entries in by_recording.items():
        place = entries[0][1].place
        if audio := manifest.expect_audio(recording, place):
            channels = _channel_numbers({channel for channel, _ in entries}, audio, place)
            yield from (clip._replace(audio=audio, channel=channels.get(channel)) for channel, clip in entries)


def _spoken_text(words: list[str]) -> str:
    """The words without the marks for scoring. Of several alternatives, the first is taken."""
    text = _ALTERNATIVES.sub(lambda match: match[1].replace("@", ""), " ".join(words))
    return " ".join(word[1:-1] if _OPTIONAL_WORD.fullmatch(word) else word for word in split_fields(text))


def _channel_numbers(names: Collection[str], audio: str, place: str) -> dict[str, int]:
    """The number from 0 of each channel, which STM calls A, B or 1, 2. A mono recording needs none."""
    num_channels = audio_info(audio, place).channels
    if num_channels == 1:
        return {}
    first_number = 0 if "0" in names else 1
    numbers = {str(first_number + index): index for index in range(num_channels)}
    numbers |= {chr(ord("A") + index): index for index in range(num_channels)}
    if unknown := sorted(set(names) - numbers.keys()):
        raise InputError(
            f"{place}: {audio} has {num_channels} channels, and '{unknown[0]}' is none of them. Write A, B or 1, 2."
        )
    return numbers
