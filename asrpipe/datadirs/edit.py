"""New data directories from old ones: subsets, splits and combinations.

Every table is carried over, and its paths are made absolute so that they work from anywhere.
"""

import random
import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from asrpipe.datadirs.tables import RowsByTable, subset_tables, table_names, utt2spk_of, utterance_ids
from asrpipe.errors import InputError, some_of
from asrpipe.files import atomic_folder, read_lines
from asrpipe.kaldi.data_checks import check_tables, with_utt2spk
from asrpipe.kaldi.datadir import MACHINE_TRANSCRIBED, DataDir, read_machine_transcribed, refuse, write_data_dir
from asrpipe.kaldi.scp import locate_entry
from asrpipe.kaldi.tables import Table, split_key, write_table
from asrpipe.progress import log

_FEATURE_SETTINGS = ("conf", "frame_shift")  # these are not tables, but are copied with them


def read_tables(folder: Path) -> RowsByTable:
    """Read all the tables of a data directory, with absolute paths. The first problem raises an InputError."""
    tables = with_utt2spk({name: Table.read(folder / name, refuse) for name in table_names(folder)})
    for problem in check_tables(tables):
        refuse(problem)
    file_names = {path.name for path in folder.glob("[!.]*") if path.is_file()}
    if other_files := sorted(file_names.difference(tables, _FEATURE_SETTINGS, [MACHINE_TRANSCRIBED])):
        log.info("%s: these are no tables, and stay where they are: %s", folder, some_of(other_files))
    rows = {name: table.rows for name, table in tables.items()}
    for name in tables:
        if name.endswith(".scp"):
            holds_archives = name != "wav.scp"
            rows[name] = {
                key: str(locate_entry(source, folder, may_have_moved=holds_archives))
                for key, source in rows[name].items()
            }
    rows[MACHINE_TRANSCRIBED] = dict.fromkeys(read_machine_transcribed(folder), "")
    return rows


def require_new_folders(*folders: Path) -> None:
    """Raise an InputError unless the folders are distinct, and each is missing or empty."""
    if len({folder.resolve() for folder in folders}) < len(folders):
        raise InputError(f"{folders[0]} is named twice. Name two folders.")
    for folder in folders:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} exists already. Name a new or an empty folder.")


def write_subset(
    folder: Path, tables: RowsByTable, utterances: Collection[str], settings_from: Path | None = None
) -> str:
    """Write a data directory that has only `utterances`, and return a line that sums it up.

    `conf` and `frame_shift` are copied from the data directory `settings_from`, if it has them.
    """
    if not utterances:
        raise InputError(f"{folder} would have no utterances. Choose some.")
    subset = subset_tables(tables, utterances)
    with atomic_folder(folder.resolve()) as staging:
        for name, table in subset.items():
            if table or name != MACHINE_TRANSCRIBED:
                write_table(staging / name, table)
        if settings_from:
            _copy_feature_settings(settings_from, staging)
    return _summary(folder, subset["utt2spk"])


def write_set(folder: Path, data: DataDir) -> str:
    """Write an imported set as a data directory, and return a line that sums it up."""
    with atomic_folder(folder.resolve()) as staging:
        write_data_dir(staging, data)
    return _summary(folder, data.speakers)


def _summary(folder: Path, utt2spk: Mapping[str, str]) -> str:
    return f"Wrote {folder}: {len(utt2spk)} utterances, {len(set(utt2spk.values()))} speakers"


def _copy_feature_settings(source: Path, target: Path) -> None:
    for name in _FEATURE_SETTINGS:
        if (source / name).is_dir():
            shutil.copytree(source / name, target / name)
        elif (source / name).exists():
            shutil.copy(source / name, target / name)


def select_utterances(
    utt2spk: Mapping[str, str], utterance_list: Path | None, speaker_list: Path | None, count: int | None, seed: int
) -> set[str]:
    """The utterances that pass each list that is given; with `count`, a random sample of those."""
    if not (utterance_list or speaker_list or count):
        raise InputError("say which utterances to keep, with --utterances, --speakers or --count.")
    utterances = _read_id_list(utterance_list, utt2spk) if utterance_list else set(utt2spk)
    if speaker_list:
        speakers = _read_id_list(speaker_list, set(utt2spk.values()))
        utterances = {utterance for utterance in utterances if utt2spk[utterance] in speakers}
    if not count:
        return utterances
    if count > len(utterances):
        raise InputError(f"--count: there are only {len(utterances)} utterances to choose from. Ask for fewer.")
    return set(random.Random(seed).sample(sorted(utterances), count))


def _read_id_list(path: Path, known: Collection[str]) -> set[str]:
    """The ids that begin the file's lines. Those that are not `known` are left out, with a warning."""
    ids = {split_key(line)[0] for _, line in read_lines(path)}
    if unknown := sorted(key for key in ids if key not in known):
        log.warning("%s: %d id(s) are not in the data directory: %s", path, len(unknown), some_of(unknown))
    return ids.difference(unknown)


def combine(folders: Sequence[Path]) -> RowsByTable:
    """The union of several data directories. An id may occur in more than one only with the same content."""
    parts = [read_tables(folder) for folder in folders]
    any_has_segments = any("segments" in part for part in parts)
    for part in parts:
        part["utt2spk"] = dict(utt2spk_of(part))
        part.pop("spk2utt", None)  # a speaker may be in several parts, so it is rebuilt on writing
        if any_has_segments and "segments" not in part:
            part["segments"] = {recording: f"{recording} 0 -1" for recording in utterance_ids(part)}
    combined: RowsByTable = {name: {} for name in _shared_table_names(parts)}
    for folder, part in zip(folders, parts, strict=True):
        for name, table in combined.items():
            if clashes := [key for key, value in part[name].items() if key in table and table[key] != value]:
                raise InputError(
                    f"{folder / name}: an earlier directory has other lines for {some_of(clashes)}. Rename them."
                )
            table.update(part[name])
    return combined


def _shared_table_names(parts: Sequence[RowsByTable]) -> list[str]:
    """The tables that every part has. It is an error if that loses the transcripts, or both audio and features."""
    shared = [name for name in parts[0] if all(name in part for part in parts)]
    unshared = sorted({name for part in parts for name in part if name not in shared})
    has_data = "wav.scp" in shared or "feats.scp" in shared
    if "text" in unshared or not has_data:
        raise InputError(f"only some of these directories have {some_of(unshared)}. Combine those that are alike.")
    if unshared:
        log.warning("only some of the directories have %s, so the new one has none", some_of(unshared))
    return shared
