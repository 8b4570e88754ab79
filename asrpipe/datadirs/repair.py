"""`asrpipe validate --fix`: dropping faulty utterances, and writing the tables again in Kaldi's form.

A table is left as it is if it has a problem that only the user can resolve.
"""

import shutil
from collections.abc import Collection
from pathlib import Path

from asrpipe.datadirs.tables import RowsByTable, primary_scp, subset_tables, table_names, utterance_ids
from asrpipe.datadirs.validate import ValidationReport
from asrpipe.errors import InputError
from asrpipe.files import atomic_folder, split_fields
from asrpipe.kaldi.data_checks import keyed_by
from asrpipe.kaldi.tables import write_table

MAX_DROPPED_SHARE = 0.5  # more than this means a wrong path or the wrong table, which dropping does not fix


def repair(survey: ValidationReport) -> tuple[list[str], Path] | None:
    """Repair the data directory in place, after backing up its tables.

    Returns the dropped utterances and the backup's folder, or None if nothing could be repaired.
    """
    has_repairs = any(problem.is_repairable for problem in survey.problems + survey.remarks)
    if not has_repairs or not survey.knows_utterances:
        return None
    tables = {name: table.rows for name, table in survey.tables.items()}
    left_alone = {problem.path.name for problem in survey.problems if not problem.is_repairable}
    if primary_scp(tables) in left_alone or "segments" in left_alone:
        return None  # while it is unclear which utterances there are, no other table can be matched to them

    mentioned = _mentioned_utterances(tables, ignored_tables=left_alone)
    kept = set(utterance_ids(tables)) - _faulty_utterances(survey)
    dropped = [utterance for utterance in mentioned if utterance not in kept]
    if len(dropped) > MAX_DROPPED_SHARE * len(mentioned):
        raise InputError(
            f"--fix would drop {len(dropped)} of {len(mentioned)} utterances, so nothing was changed. "
            "Check the paths and the ids, and that no table was cut short."
        )

    repaired = subset_tables(tables, kept)
    backup = _back_up(survey.folder)
    if "utt2spk" in left_alone or "utt2spk" not in tables:  # the speakers are unknown, so their tables stay too
        left_alone.add("utt2spk")
        left_alone.update(name for name in repaired if keyed_by(name) == "speaker")
    for name in repaired.keys() - left_alone:
        write_table(survey.folder / name, repaired[name])
    return dropped, backup


def _mentioned_utterances(tables: RowsByTable, ignored_tables: Collection[str]) -> list[str]:
    """Every utterance that some table has a line for, in the order in which they first appear."""
    utterances = dict.fromkeys(utterance_ids(tables))
    for name, table in tables.items():
        if keyed_by(name) == "utterance" and name not in ignored_tables:
            utterances.update(dict.fromkeys(table))
    return list(utterances)


def _faulty_utterances(survey: ValidationReport) -> set[str]:
    """The utterances that the problems say to drop. A faulty recording takes all its segments with it."""
    segments = survey.tables.get("segments")
    utterances: set[str] = set()
    recordings: set[str] = set()
    for problem in survey.problems:
        if segments is not None and keyed_by(problem.path.name) == "recording":
            recordings.update(problem.drops)
        else:
            utterances.update(problem.drops)
    if segments is not None:
        for utterance, segment in segments.rows.items():
            fields = split_fields(segment)
            if fields and fields[0] in recordings:
                utterances.add(utterance)
    return utterances


def _back_up(folder: Path) -> Path:
    """Copy the tables to the first of .backup/1, .backup/2 and so on that does not exist yet, and return it."""
    number = 1
    while (folder / f".backup/{number}").exists():
        number += 1
    backup = folder / f".backup/{number}"
    with atomic_folder(backup) as staging:
        for name in table_names(folder):
            shutil.copy2(folder / name, staging)
    return backup
