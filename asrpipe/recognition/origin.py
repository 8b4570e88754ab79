"""Telling a folder that this user's own run made from one that came from elsewhere.

The mark names the folder's inode. That survives a rename, but no copy or archive can bring it along, and whoever sends
a folder cannot know which inode it will get.
"""

from pathlib import Path

from asrpipe.errors import InputError
from asrpipe.files import is_own, read_json, write_json
from asrpipe.layout import ExperimentFolder
from asrpipe.workflow.cache import is_user

ORIGIN_VERSION = 1


def mark_as_made_here(folder: ExperimentFolder) -> None:
    if not is_marked(folder):
        write_json(folder.origin, _mark_of(folder))


def is_marked(folder: ExperimentFolder) -> bool:
    try:
        mark = read_json(folder.origin)
    except InputError:
        return False
    return mark == _mark_of(folder) and is_own(folder.root)


def _mark_of(folder: ExperimentFolder) -> dict[str, int]:
    return {"version": ORIGIN_VERSION, "inode": folder.root.stat().st_ino}


def was_trained_here(folder: ExperimentFolder, exp_dir: Path, cache_dir: Path) -> bool:
    """`exp_dir` and `cache_dir` are those of the experiment's last run.

    Release 0.1 left no mark. Its folder counts if it still lies where it ran, and a cache outside it says so too.
    """
    if folder.origin.exists():
        return is_marked(folder)
    has_not_moved = exp_dir.resolve() == folder.root.resolve()
    has_witness = not cache_dir.resolve().is_relative_to(folder.root.resolve()) and is_user(cache_dir, exp_dir)
    return has_not_moved and has_witness and is_own(folder.root)
