"""LJSpeech's metadata.csv and its kin, which have no header: `name|text` or `name|text|text with numbers spelt out`."""

import re
from collections.abc import Iterator, Sequence

from asrpipe.datadirs.columns import roles_by_heading
from asrpipe.datadirs.manifest import Clip, Manifest
from asrpipe.errors import InputError
from asrpipe.files import read_lines
from asrpipe.progress import log

_NUMBERED_NAME = re.compile(r"[^\s,;\d]*\d[^\s,;]*")


def recognises(manifest: Manifest) -> bool:
    name, *others = _fields(manifest.head[0])
    if not others or any("audio" in roles_by_heading(_fields(line), manifest) for line in manifest.head):
        return False
    return bool(manifest.find_audio(name) or _NUMBERED_NAME.fullmatch(name))


def read(manifest: Manifest) -> Iterator[Clip]:
    rows = {}
    for number, line in read_lines(manifest.path):
        place = f"{manifest.path}:{number}"
        fields = _fields(line)
        if len(fields) not in (2, 3):
            raise InputError(f"{place}: expected 'name|text' or 'name|text|text'. For other columns, add a header.")
        rows[place] = fields
    speaker_field = _speaker_field(list(rows.values()))
    if speaker_field:
        log.info(
            "%s: field %d is taken for the speaker. To change that, add a header", manifest.path, speaker_field + 1
        )
    for place, fields in rows.items():
        speaker = fields.pop(speaker_field) if speaker_field else ""
        if audio := manifest.expect_audio(fields[0], place):
            yield Clip(place, audio, fields[-1] or fields[1], speaker)


def _fields(line: str) -> list[str]:
    return [field.strip() for field in line.split("|")]


def _speaker_field(rows: Sequence[Sequence[str]]) -> int | None:
    """Which of three fields names the speaker, in the lists that have one in place of the second text."""
    if any(len(fields) < 3 or fields[1] == fields[2] for fields in rows):
        return None
    _, second, third = zip(*rows, strict=True)
    if all(map(str.isdecimal, third)):  # a text that is spelt out has no digits
        return 2
    if _are_single_words(third) and (_has_far_fewer_values(third, second) or _are_mostly_phrases(second)):
        return 2
    if _are_single_words(second) and _has_far_fewer_values(second, third):
        return 1
    return None


def _are_single_words(column: Sequence[str]) -> bool:
    return all(len(cell.split()) == 1 for cell in column)


def _are_mostly_phrases(column: Sequence[str]) -> bool:
    return 2 * sum(" " in cell for cell in column) > len(column)


def _has_far_fewer_values(column: Sequence[str], other: Sequence[str]) -> bool:
    """Two spellings of the same texts have about as many values, whereas a speaker says several things."""
    return 2 * len(set(column)) <= len(set(other))
