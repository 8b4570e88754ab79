"""New data directories from old ones. Every table goes along, with paths that work from anywhere."""

import random
import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from asrpipe.datadirs.tables import Rows, restricted, speaker_table, table_names, utterances_of
from asrpipe.errors import InputError, some_of
from asrpipe.files import atomic_folder, read_lines
from asrpipe.kaldi.data_checks import check_tables, with_speakers
from asrpipe.kaldi.datadir import refuse, utterances_by_speaker
from asrpipe.kaldi.scp import locate_entry
from asrpipe.kaldi.tables import Table, split_key, write_table
from asrpipe.progress import log

_SETTINGS = ("conf", "frame_shift")


def read_rows(folder: Path) -> Rows:
    tables = with_speakers({name: Table.read(folder / name, refuse) for name in table_names(folder)})
    for problem in check_tables(tables):
        refuse(problem)
    if others := sorted({path.name for path in folder.glob("[!.]*") if path.is_file()} - {*tables, *_SETTINGS}):
        log.info("%s: these are no tables, and stay where they are: %s", folder, some_of(others))
    return {
        name: {key: str(locate_entry(value, folder, name != "wav.scp")) for key, value in table.rows.items()}
        if name.endswith(".scp")
        else table.rows
        for name, table in tables.items()
    }


def require_new(*folders: Path) -> None:
    if len({folder.resolve() for folder in folders}) < len(folders):
        raise InputError(f"{folders[0]} is named twice. Name two folders.")
    for folder in folders:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} exists already. Name a new or an empty folder.")


def write_rows(folder: Path, rows: Rows, utterances: Collection[str], settings: Path | None = None) -> str:
    """Returns a line about what it wrote."""
    if not utterances:
        raise InputError(f"{folder} would have no utterances. Choose some.")
    kept = restricted(rows, utterances)
    with atomic_folder(folder.resolve()) as aside:
        for name, table in kept.items():
            write_table(aside / name, table)
        for path in [settings / name for name in _SETTINGS if (settings / name).exists()] if settings else []:
            (shutil.copytree if path.is_dir() else shutil.copy)(path, aside / path.name)
    return f"Wrote {folder}: {len(kept['utt2spk'])} utterances, {len(kept['spk2utt'])} speakers"


def chosen(
    speakers: Mapping[str, str], utterance_list: Path | None, speaker_list: Path | None, count: int | None, seed: int
) -> set[str]:
    if not (utterance_list or speaker_list or count):
        raise InputError("say which utterances to keep, with --utterances, --speakers or --count.")
    keys = _listed(utterance_list, speakers) if utterance_list else set(speakers)
    if speaker_list:
        wanted = _listed(speaker_list, set(speakers.values()))
        keys = {key for key in keys if speakers[key] in wanted}
    if count and count > len(keys):
        raise InputError(f"--count: there are only {len(keys)} utterances to choose from. Ask for fewer.")
    return set(random.Random(seed).sample(sorted(keys), count)) if count else keys


def _listed(path: Path, known: Collection[str]) -> set[str]:
    keys = {split_key(line)[0] for _, line in read_lines(path)}
    if unknown := sorted(key for key in keys if key not in known):
        log.warning("%s: %d id(s) are not in the data directory: %s", path, len(unknown), some_of(unknown))
    return keys.difference(unknown)


def held_out(rows: Rows, share: float, seed: int) -> set[str]:
    """The utterances of whole speakers, as near to `share` of all as a random order of speakers allows."""
    groups = [keys for _, keys in sorted(utterances_by_speaker(speaker_table(rows)).items())]
    if "utt2spk" not in rows or len(groups) < 2:
        raise InputError("a split by speaker needs an utt2spk with two speakers or more. Use 'asrpipe data subset'.")
    random.Random(seed).shuffle(groups)
    wanted, taken = share * len(utterances_of(rows)), set[str]()
    for keys in groups[:-1]:
        if abs(len(taken) + len(keys) - wanted) < abs(len(taken) - wanted):
            taken.update(keys)
    return taken or set(sorted(groups, key=len)[0])


def combined(folders: Sequence[Path]) -> Rows:
    """An id may come twice only with the same content."""
    parts = [read_rows(folder) for folder in folders]
    for rows in parts:
        rows["utt2spk"] = dict(speaker_table(rows))
        rows.pop("spk2utt", None)
        if any("segments" in other for other in parts) and "segments" not in rows:
            rows["segments"] = {key: f"{key} 0 -1" for key in utterances_of(rows)}
    joined: Rows = {name: {} for name in parts[0] if all(name in rows for rows in parts)}
    lacking = sorted(set().union(*parts) - joined.keys())
    if "text" in lacking or not joined.keys() & {"wav.scp", "feats.scp"}:
        raise InputError(f"only some of these directories have {some_of(lacking)}. Combine those that are alike.")
    if lacking:
        log.warning("only some of the directories have %s, so the new one has none", some_of(lacking))
    for folder, rows in zip(folders, parts, strict=True):
        for name, table in joined.items():
            if clashes := [key for key, value in rows[name].items() if table.setdefault(key, value) != value]:
                raise InputError(
                    f"{folder / name}: an earlier directory has other lines for {some_of(clashes)}. Rename them."
                )
    return joined
