"""`asrpipe validate --fix`. A table is left alone if it has a problem that only its owner can settle."""

import shutil
from itertools import count
from pathlib import Path

from asrpipe.datadirs.tables import restricted, table_names, utterances_of
from asrpipe.datadirs.validate import Survey
from asrpipe.errors import InputError
from asrpipe.files import atomic_folder, split_fields
from asrpipe.kaldi.data_checks import keyed_by
from asrpipe.kaldi.tables import write_table

MOST_DROPPED = 0.5  # more than this is a wrong path or the wrong table, which dropping does not mend


def repair(survey: Survey) -> tuple[list[str], Path] | None:
    """Returns the utterances that were dropped, and the backup; or None if there was nothing that it could do."""
    unsettled = {problem.path.name for problem in survey.problems if not problem.is_repairable}
    rows = {name: table.rows for name, table in survey.tables.items()}
    repairable = any(problem.is_repairable for problem in survey.problems + survey.remarks)
    if not (repairable and survey.is_joinable) or unsettled & {next(iter(rows)), "segments"}:
        return None  # while it is unclear which utterances there are, no other table can be matched to them
    settled = (table for name, table in rows.items() if keyed_by(name) == "utterance" and name not in unsettled)
    known = dict.fromkeys(key for table in (utterances_of(rows), *settled) for key in table)
    kept = set(utterances_of(rows)) - _faulty_utterances(survey)
    if len(lost := [key for key in known if key not in kept]) > MOST_DROPPED * len(known):
        raise InputError(
            f"--fix would drop {len(lost)} of {len(known)} utterances, so nothing was changed. "
            "Check the paths and the ids, and that no table was cut short."
        )
    repaired, backup = restricted(rows, kept), _back_up(survey.folder)
    if "utt2spk" in unsettled or "utt2spk" not in rows:
        unsettled |= {"utt2spk", *(name for name in repaired if keyed_by(name) == "speaker")}
    for name in repaired.keys() - unsettled:
        write_table(survey.folder / name, repaired[name])
    return lost, backup


def _faulty_utterances(survey: Survey) -> set[str]:
    segments, utterances, recordings = survey.tables.get("segments"), set[str](), set[str]()
    for problem in survey.problems:
        (recordings if segments and keyed_by(problem.path.name) == "recording" else utterances).update(problem.drops)
    return utterances | {key for _, key, value in segments or () if recordings.intersection(split_fields(value)[:1])}


def _back_up(folder: Path) -> Path:
    backup = next(path for number in count(1) if not (path := folder / ".backup" / str(number)).exists())
    with atomic_folder(backup) as aside:
        for name in table_names(folder):
            shutil.copy2(folder / name, aside)
    return backup
