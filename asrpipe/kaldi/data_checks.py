"""What the tables of a data directory must be like. Reading stops at the first problem; validation lists them all."""

import math
from collections.abc import Iterator, Mapping
from typing import Literal

from asrpipe.errors import some_of
from asrpipe.files import split_fields
from asrpipe.kaldi.tables import MAX_WORDS, Problem, Table, separator_hint, too_many_words


def keyed_by(name: str) -> Literal["speaker", "recording", "utterance"]:
    if name == "cmvn.scp" or name.startswith("spk"):
        return "speaker"
    return "recording" if name == "wav.scp" or name.startswith("reco2") else "utterance"


def with_speakers(tables: dict[str, Table]) -> dict[str, Table]:
    """spk2utt stands in for an utt2spk that is not there."""
    if "spk2utt" not in tables or tables["spk2utt"].path.with_name("utt2spk").exists():
        return tables
    return tables | {"utt2spk": tables["spk2utt"].inverted()}


def utterance_table(tables: Mapping[str, Table]) -> Table:
    """The one that says which utterances there are."""
    if "wav.scp" in tables:
        return tables.get("segments", tables["wav.scp"])
    return next(table for name, table in tables.items() if name.endswith(".scp") and keyed_by(name) != "speaker")


def parse_segment(value: str) -> tuple[str, float, float]:
    """Raises ValueError."""
    recording, start, end = split_fields(value)
    return recording, float(start), float(end)


def check_tables(tables: Mapping[str, Table], allow_pipes: bool = True) -> Iterator[Problem]:
    utterances = utterance_table(tables)
    if not utterances.rows:
        yield Problem(utterances.path, None, "this set has no utterances. Fill the table.")
    for name, table in tables.items():
        if name.endswith(".scp"):
            yield from _check_sources(table, allow_pipes)
        elif name == "segments" and "wav.scp" in tables:
            yield from _check_segments(table, tables["wav.scp"])
        elif name == "utt2spk":
            yield from _check_speakers(table)
        elif name == "text":
            yield from _check_text(table)
        if keyed_by(name) == "utterance" and table.rows.keys() != utterances.rows.keys():
            yield from _check_join(table, utterances)
    if "cmvn.scp" in tables:
        speakers = tables["utt2spk"].rows.values() if "utt2spk" in tables else utterances.rows
        if missing := sorted(set(speakers) - tables["cmvn.scp"].rows.keys()):
            message = f"there is no line for {some_of(missing)}. Compute it again, or delete it: asrpipe needs none."
            yield Problem(tables["cmvn.scp"].path, None, message)


def _check_sources(table: Table, allow_pipes: bool) -> Iterator[Problem]:
    for line, key, source in table:
        if not source:
            message = f"'{key}' has no file. Write an id, a space, and a path or a command.{separator_hint(key)}"
            yield Problem(table.path, line, message, () if separator_hint(key) else (key,))
        elif not allow_pipes and (source.endswith("|") or (source.endswith("]") and "|[" in source)):
            yield Problem(table.path, line, f"'{key}' is a command, and data.allow_pipes is false. Give a file.")


def _check_segments(table: Table, recordings: Table) -> Iterator[Problem]:
    for line, key, value in table:
        try:
            recording, start, end = parse_segment(value)
        except ValueError:
            hint = separator_hint(key) or " Write decimals with a point, not a comma." * ("," in value)
            yield Problem(table.path, line, f"expected 'utterance recording start end', with times such as 1.25.{hint}")
            continue
        if recording not in recordings.rows:
            message = f"the recording '{recording}' is not in wav.scp. Add it, or remove this line."
            yield Problem(table.path, line, message, (key,))
        elif not 0 <= start < (math.inf if end == -1 else end) or math.isinf(end):
            yield Problem(
                table.path, line, f"utterance {key} runs from {start} s to {end} s. Correct the times.", (key,)
            )


def _check_speakers(table: Table) -> Iterator[Problem]:
    for line, key, speaker in table:
        if not speaker or " " in speaker or "\t" in speaker:
            yield Problem(table.path, line, f"expected an utterance id and one speaker id.{separator_hint(key)}")


def _check_text(table: Table) -> Iterator[Problem]:
    for line, key, words in table:
        if len(words) > 2 * MAX_WORDS and len(split_fields(words)) > MAX_WORDS:
            yield Problem(table.path, line, too_many_words(key))


def _check_join(table: Table, utterances: Table) -> Iterator[Problem]:
    extra = [(line, key) for line, key, _ in table if key not in utterances.rows]
    for line, key in extra:
        hint = separator_hint(key)
        message = f"'{key}' has no audio. Add it to {utterances.path.name}, or remove it.{hint}"
        yield Problem(table.path, line, message, () if hint else (key,))
    if missing := [key for key in utterances.rows if key not in table.rows]:
        message = f"there is no line for {some_of(missing)}. Add each, or remove it from {utterances.path.name}."
        yield Problem(table.path, None, message, () if any(separator_hint(key) for _, key in extra) else missing)
