"""The cache of task outputs: what is in it, which folders use it, and removing the rest.

An entry is the folder `<cache>/<kind of task>/<fingerprint>`.
"""

import os
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from asrpipe.errors import InputError
from asrpipe.files import (
    PARTIAL_SUFFIX,
    atomic_folder,
    digest,
    link_or_copy,
    locked,
    read_lines,
    remove,
    remove_atomically,
    write_text,
)
from asrpipe.progress import log
from asrpipe.workflow.record import add_to_record, read_record

UNFINISHED = ".shards"  # the folder, below a workflow's root, with the work of unfinished tasks
ENTRIES_USED = "shards"  # the file in which an entry, or an unfinished task, lists the other entries that it needs
DOWNLOADS = "corpora"  # the kind that is never pruned, since a download may be impossible to get again
_ENTRY_NAME = re.compile(rf"[0-9a-f]{{16}}((\.old)?{re.escape(PARTIAL_SUFFIX)})?")
_USERS = "experiments"
_IN_USE_LOCK = "locks/in-use"
_SECONDS_PER_DAY = 86400


class CacheEntry(NamedTuple):
    """One output in the cache, with its size in bytes and the root folders that use it."""

    path: Path
    size: int
    users: set[Path]

    @property
    def kind(self) -> str:
        return self.path.parent.name

    @property
    def is_unused(self) -> bool:
        return not self.users and self.kind != DOWNLOADS


def entry_lock(cache: Path, name: str) -> Path:
    return cache / "locks" / name


def is_writable(cache: Path) -> bool:
    """Whether this is a cache that has been used before, and that this user may add to."""
    return os.access(cache, os.W_OK) and os.access(cache / _IN_USE_LOCK, os.W_OK)


def is_user(cache: Path, root: Path) -> bool:
    """Whether a workflow has run in `root` with this cache."""
    return _user_note(cache, root).is_file()


@contextmanager
def using_cache(cache: Path, root: Path) -> Iterator[None]:
    """Nothing is pruned during the block, and afterwards nothing that `root` uses."""
    with locked(cache / _IN_USE_LOCK, lambda: log.info("waiting until the cache is pruned"), shared=True):
        if not is_user(cache, root):
            write_text(_user_note(cache, root), str(root))
        yield


def copy_from_cache(entry: Path, target: Path) -> None:
    """Copy an entry, by hard links where the file system allows. The copy's record names the entry."""
    with atomic_folder(target) as folder:
        shutil.copytree(
            entry, folder, dirs_exist_ok=True, copy_function=lambda old, new: link_or_copy(Path(old), Path(new))
        )
        add_to_record(folder, cache_entry=entry.name)


def link_to_cache(entry: Path, target: Path) -> None:
    """Make `target` a symbolic link to an entry, or a copy where links are refused, as they usually are on Windows."""
    target.parent.mkdir(parents=True, exist_ok=True)
    remove_atomically(target)
    try:
        target.symlink_to(entry)
    except OSError:
        copy_from_cache(entry, target)


def detach_from_cache(path: Path) -> None:
    """Replace a link to a cache entry, as earlier releases made them, by a copy."""
    if path.is_symlink():
        copy_from_cache(path.resolve(), path)


def list_cache(cache: Path) -> list[CacheEntry]:
    """Every entry and download. A file with several hard links counts towards the first entry that has it."""
    _require_cache(cache)
    cache = cache.resolve()
    users = _users_by_entry_name(cache)
    paths = [path for path in cache.glob("*/*") if _ENTRY_NAME.fullmatch(path.name) and path.is_dir()]
    paths.sort(key=lambda path: ((path / ENTRIES_USED).exists(), path))  # shards before the entries that join them
    paths += cache.glob(f"{DOWNLOADS}/*")
    counted_inodes: set[int] = set()
    return [CacheEntry(path, _size(path, counted_inodes), users[path.name]) for path in paths]


def prune_cache(cache: Path, older_than_days: float = 0) -> list[CacheEntry]:
    """Remove the entries that nothing uses, and return them."""

    def refuse() -> None:
        raise InputError(f"{cache} is in use by a running experiment. Prune it when that has ended.")

    _require_cache(cache)
    with locked(cache / _IN_USE_LOCK, refuse):
        deadline = time.time() - _SECONDS_PER_DAY * older_than_days
        unused = [entry for entry in list_cache(cache) if entry.is_unused and entry.path.lstat().st_mtime <= deadline]
        for entry in unused:
            remove_atomically(entry.path)
            remove(entry.path.with_name(f"{entry.path.name}.lock"))
            remove(entry_lock(cache, entry.path.name))
    return unused


def _require_cache(cache: Path) -> None:
    if not (cache / _IN_USE_LOCK).is_file():
        raise InputError(f"{cache} is not a cache that asrpipe has used. Name an experiment's cache_dir.")


def _user_note(cache: Path, root: Path) -> Path:
    return cache / _USERS / digest(str(root))


def _users_by_entry_name(cache: Path) -> dict[str, set[Path]]:
    users = defaultdict(set)
    for note in (cache / _USERS).iterdir():
        root = Path(note.read_text("utf-8"))
        for name in _entry_names_used_by(root):
            users[name].add(root)
    return users


def _entry_names_used_by(root: Path) -> Iterator[str]:
    for output in _outputs(root):
        if output.is_symlink():
            yield output.resolve().name
        elif (record := read_record(output)) and "cache_entry" in record:
            yield record["cache_entry"]
        if (output / ENTRIES_USED).is_file():
            for _, name in read_lines(output / ENTRIES_USED):
                yield from (name, name + PARTIAL_SUFFIX)


def _outputs(root: Path) -> Iterator[Path]:
    """Every path that may be a task's output or work folder. They lie one or two levels below the root."""
    try:
        children = list(root.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return
    except PermissionError:
        raise InputError(f"{root} uses this cache, but you may not read it. Ask its owner to prune.") from None
    for child in children:
        yield child
        if not child.is_symlink():
            yield from child.glob("*")


def _size(path: Path, counted_inodes: set[int]) -> int:
    files = [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names]
    size = 0
    for status in map(os.lstat, files if path.is_dir() else [str(path)]):
        if status.st_ino not in counted_inodes:
            counted_inodes.add(status.st_ino)
            size += status.st_size
    return size
