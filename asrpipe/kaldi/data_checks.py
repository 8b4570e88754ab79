"""The checks on the tables of a data directory. Reading stops at the first problem, and validation lists them all.

Throughout, `tables` maps a file name, such as "wav.scp", to its table.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from asrpipe.errors import InputError, some_of
from asrpipe.files import split_fields
from asrpipe.kaldi.tables import MAX_WORDS, Problem, Table, separator_hint, too_many_words_message

END_OF_RECORDING = -1  # as a segment's end time


def keyed_by(name: str) -> Literal["speaker", "recording", "utterance"]:
    """The kind of id that the table with this file name has for its keys."""
    if name == "cmvn.scp" or name.startswith("spk"):
        return "speaker"
    if name == "wav.scp" or name.startswith("reco2"):
        return "recording"
    return "utterance"


def with_utt2spk(tables: dict[str, Table]) -> dict[str, Table]:
    """The tables, with an utt2spk made from spk2utt if the directory has only that one."""
    if "spk2utt" not in tables or tables["spk2utt"].path.with_name("utt2spk").exists():
        return tables
    return tables | {"utt2spk": tables["spk2utt"].inverted()}


def for_each_utterance(table: Table, utt2spk: Table | None) -> Table:
    """The table as it is; or if its keys are speakers, with each speaker's line for all their utterances."""
    if utt2spk is None or not table.rows.keys().isdisjoint(utt2spk.rows):
        return table
    if table.rows.keys().isdisjoint(utt2spk.rows.values()) and keyed_by(table.path.name) != "speaker":
        return table
    if missing := sorted(set(utt2spk.rows.values()) - table.rows.keys()):
        raise InputError(f"{table.path}: there is no line for the speaker(s) {some_of(missing)}. Add each.")
    return table.with_keys(utt2spk.rows)


def utterance_table(tables: Mapping[str, Table]) -> Table:
    """The table whose keys are the utterances: segments or else wav.scp, or without audio the first of features."""
    if "wav.scp" in tables:
        return tables.get("segments", tables["wav.scp"])
    feature_tables = (table for name, table in tables.items() if name.endswith(".scp") and keyed_by(name) != "speaker")
    return next(feature_tables)


class SegmentFields(NamedTuple):
    """What follows the utterance id on a line of `segments`."""

    recording: str
    start: float
    end: float | None  # None is the end of the recording
    channel: int | None


def parse_segment(value: str) -> SegmentFields:
    """Parse a value of `segments`. Raises ValueError if it is malformed."""
    recording, start, end, *rest = split_fields(value)
    if len(rest) > 1 or not all(map(str.isdecimal, rest)):
        raise ValueError("only the number of a channel may follow the times")
    end_time = None if float(end) == END_OF_RECORDING else float(end)
    return SegmentFields(recording, float(start), end_time, int(rest[0]) if rest else None)


def check_tables(tables: Mapping[str, Table], allow_pipes: bool = True) -> Iterator[Problem]:
    """Yield the problems within each table and between them. The files that they name are not opened."""
    utterances = utterance_table(tables)
    if not utterances.rows:
        yield Problem(utterances.path, None, "this set has no utterances. Fill the table.")
    for name, table in tables.items():
        if name.endswith(".scp"):
            yield from _check_scp(table, allow_pipes)
        elif name == "segments" and "wav.scp" in tables:
            yield from _check_segments(table, tables["wav.scp"])
        elif name == "utt2spk":
            yield from _check_utt2spk(table)
        elif name == "text":
            yield from _check_text(table)
        if keyed_by(name) == "utterance":
            yield from _check_same_utterances(table, utterances)
    if "cmvn.scp" in tables:
        yield from _check_cmvn_speakers(tables, utterances)


def _check_scp(table: Table, allow_pipes: bool) -> Iterator[Problem]:
    for line_number, key, source in table:
        if not source:
            hint = separator_hint(key)
            message = f"'{key}' has no file. Write an id, a space, and a path or a command.{hint}"
            yield Problem(table.path, line_number, message, drops=() if hint else (key,))
        elif not allow_pipes and _is_command(source):
            message = f"'{key}' is a command, and data.allow_pipes is false. Give a file."
            yield Problem(table.path, line_number, message)


def _is_command(source: str) -> bool:
    """Whether an scp entry is `COMMAND |` or `COMMAND |[RANGES]`."""
    return source.endswith("|") or (source.endswith("]") and "|[" in source)


def _check_segments(table: Table, recordings: Table) -> Iterator[Problem]:
    for line_number, key, value in table:
        try:
            recording, start, end, _ = parse_segment(value)
        except ValueError:
            hint = separator_hint(key)
            if not hint and "," in value:
                hint = " Write decimals with a point, not a comma."
            message = (
                "expected 'utterance recording start end', with times such as 1.25, "
                f"and then at most a channel, counted from 0.{hint}"
            )
            yield Problem(table.path, line_number, message)
            continue
        start_limit = math.inf if end is None else end
        if recording not in recordings.rows:
            message = f"the recording '{recording}' is not in wav.scp. Add it, or remove this line."
            yield Problem(table.path, line_number, message, drops=(key,))
        elif not 0 <= start < start_limit or end == math.inf:
            until = "the end" if end is None else f"{end} s"
            message = f"utterance {key} runs from {start} s to {until}. Correct the times."
            yield Problem(table.path, line_number, message, drops=(key,))


def _check_utt2spk(table: Table) -> Iterator[Problem]:
    for line_number, key, speaker in table:
        if not speaker or " " in speaker or "\t" in speaker:
            message = f"expected an utterance id and one speaker id.{separator_hint(key)}"
            yield Problem(table.path, line_number, message)


def _check_text(table: Table) -> Iterator[Problem]:
    for line_number, key, transcript in table:
        # A word and its space take at least two characters, so a shorter transcript need not be split.
        if len(transcript) > 2 * MAX_WORDS and len(split_fields(transcript)) > MAX_WORDS:
            yield Problem(table.path, line_number, too_many_words_message(key))


def _check_same_utterances(table: Table, utterances: Table) -> Iterator[Problem]:
    """Report extra and missing keys. A repair may drop them, unless a wrong field separator could be the cause."""
    if table.rows.keys() == utterances.rows.keys():
        return
    has_wrong_separator = False
    for line_number, key, _ in table:
        if key not in utterances.rows:
            hint = separator_hint(key)
            if hint:
                has_wrong_separator = True
            message = f"'{key}' has no audio. Add it to {utterances.path.name}, or remove it.{hint}"
            yield Problem(table.path, line_number, message, drops=() if hint else (key,))
    missing = [key for key in utterances.rows if key not in table.rows]
    if missing:
        message = f"there is no line for {some_of(missing)}. Add each, or remove it from {utterances.path.name}."
        yield Problem(table.path, None, message, drops=() if has_wrong_separator else missing)


def _check_cmvn_speakers(tables: Mapping[str, Table], utterances: Table) -> Iterator[Problem]:
    """Report the speakers that cmvn.scp lacks. Without utt2spk, each utterance is its own speaker."""
    cmvn = tables["cmvn.scp"]
    speakers = tables["utt2spk"].rows.values() if "utt2spk" in tables else utterances.rows.keys()
    missing = sorted(set(speakers) - cmvn.rows.keys())
    if missing:
        message = f"there is no line for {some_of(missing)}. Compute it again, or delete it: asrpipe needs none."
        yield Problem(cmvn.path, None, message)
