"""The transcript of a whole sound file, in a .txt or .lab file beside it. TIMIT and HTK put times before the words."""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path

from asrpipe.datadirs.audio_finder import audio_info
from asrpipe.files import read_lines, split_fields

SUFFIXES = (".txt", ".lab")

_TIME = r"[0-9]{1,15}(?:\.[0-9]+)?"
_TIMED_LINE = re.compile(rf"(?P<start>{_TIME})[ \t]+(?P<end>{_TIME})(?:[ \t]+(?P<text>.*))?")
_ESPS_LINE = re.compile(rf"{_TIME}[ \t]+-?[0-9]+(?:[ \t]+(?P<text>.*))?")
_SCORE = re.compile(r"-?\d+\.\d+|-\d+")
_SILENCES = {"sil", "sp", "pau", "h#", "<s>", "</s>", "<sil>", "!enter", "!exit", "sent-start", "sent-end"}
_HTK_UNITS_PER_SECOND = 10_000_000
_FEWEST_SAMPLES = 1000  # smaller numbers are likelier to be words than times
_LENGTH_TOLERANCE = 0.2


def read_transcript(path: Path, audio: Path) -> str:
    """The words in the file, without any times."""
    lines = [line for _, line in read_lines(path)]
    if labels := _esps_labels(lines):
        return _without_silences(labels)
    first_version = takewhile(lambda line: line not in (".", "///"), lines)  # in HTK, others may follow these
    timed = _match_all(_TIMED_LINE, first_version)
    if not timed or not _are_times(timed, path, audio):
        return " ".join(lines)
    texts = [line["text"] or "" for line in timed]
    is_htk = path.suffix.lower() == ".lab" and timed[-1]["end"].isdecimal()
    words = _htk_words(texts) if is_htk else texts
    return _without_silences(words)


def _match_all(pattern: re.Pattern[str], lines: Iterable[str]) -> list[re.Match[str]]:
    """The match of each line, or none unless they all match."""
    matches = [pattern.fullmatch(line) for line in lines]
    return list(filter(None, matches)) if all(matches) else []


def _esps_labels(lines: Sequence[str]) -> list[str]:
    """The labels of a file from xwaves, Festival or Emu, where lines of `end colour label` follow a header and `#`."""
    if "#" not in lines:
        return []
    return [line["text"] or "" for line in _match_all(_ESPS_LINE, lines[lines.index("#") + 1 :])]


def _are_times(lines: Sequence[re.Match[str]], path: Path, audio: Path) -> bool:
    """Whether the two numbers that begin each line are its start and end, and not words, as in '10 20 go'."""
    starts = [float(line["start"]) for line in lines]
    ends = [float(line["end"]) for line in lines]
    are_in_order = starts == sorted(starts) and all(start <= end for start, end in zip(starts, ends, strict=True))
    has_words = any(line["text"] for line in lines)
    is_like_time = "." in lines[-1]["end"] or ends[-1] >= _FEWEST_SAMPLES
    if not (are_in_order and has_words and is_like_time):
        return False
    if len(lines) > 1:
        return True
    more_numbers_follow = lines[0]["text"][0].isdecimal()
    if starts[0] == 0 and not more_numbers_follow:
        return True
    info = audio_info(str(audio), str(path))
    lengths = (info.samples, info.seconds, info.seconds * _HTK_UNITS_PER_SECOND)
    return any(abs(ends[-1] - length) <= _LENGTH_TOLERANCE * length for length in lengths)


def _htk_words(texts: Sequence[str]) -> list[str]:
    """The words of HTK's labels, each of which is `name [score]`, or `phone [score] [word]` if there are two levels."""
    labels = [split_fields(text) for text in texts]
    for fields in labels:
        if len(fields) > 1 and _SCORE.fullmatch(fields[1]):
            fields[1:] = [field for field in fields[1:] if not _SCORE.fullmatch(field)]
    has_two_levels = {len(fields) for fields in labels} == {1, 2}
    first_word = 1 if has_two_levels else 0
    return [word for fields in labels for word in fields[first_word:]]


def _without_silences(labels: Iterable[str]) -> str:
    return " ".join(label for label in labels if label.lower() not in _SILENCES)
