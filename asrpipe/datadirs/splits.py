"""The splits of a corpus: its train, dev and test sets, as tables or subfolders that are named after their roles."""

from itertools import islice
from pathlib import Path
from typing import Literal

from asrpipe.datadirs.audio_finder import has_audio_suffix
from asrpipe.datadirs.manifest import without_compression
from asrpipe.files import read_lines

Role = Literal["train", "dev", "test"]

TABLE_SUFFIXES = (".tsv", ".csv", ".jsonl", ".json")
_ROLES: dict[str, Role] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "development", "val", "valid", "validation"), "dev"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}


def role_of(path: Path) -> Role | None:
    """The role that a table or a folder is named after."""
    return _ROLES.get(without_compression(path).stem.lower())


def find_splits(folder: Path) -> dict[Role, Path]:
    """The table of each role in a folder, as in Common Voice, or else its subfolder, as on Hugging Face.

    The result is empty for any other folder, and for a file.
    """
    entries = sorted(folder.glob("[!.]*"))
    tables = [path for path in entries if role_of(path) and _is_table_with_rows(path)]
    if tables:
        return _by_role(tables)
    subfolders = [path for path in entries if path.is_dir()]
    if subfolders == [folder / "data"]:
        return find_splits(folder / "data")
    splits = _by_role([path for path in subfolders if role_of(path) and not path.suffix])
    if "train" in splits or len(splits) == len(subfolders):  # else they may be speakers called Dev or Val
        return splits
    return {}


def unused_beside(splits: list[Path]) -> list[str]:
    """The other tables beside splits that are tables, or the other folders and sound files beside subfolders."""
    others = [path for path in sorted(splits[0].parent.glob("[!.]*")) if path not in splits]
    if splits[0].is_dir():
        return [str(path) for path in others if path.is_dir() or has_audio_suffix(path.name)]
    return [str(path) for path in others if without_compression(path).suffix.lower() in TABLE_SUFFIXES]


def _by_role(paths: list[Path]) -> dict[Role, Path]:
    return {role: path for path in reversed(paths) if (role := role_of(path))}


def _is_table_with_rows(path: Path) -> bool:
    """Whether it is a table, and more than a header. Common Voice has empty splits for its smallest languages."""
    suffix = without_compression(path).suffix.lower()
    if suffix not in TABLE_SUFFIXES or not path.is_file():
        return False
    header_lines = 1 if suffix in (".tsv", ".csv") else 0
    return any(islice(read_lines(path), header_lines, None))
