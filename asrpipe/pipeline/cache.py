"""What is in `cache_dir`, which experiments use it, and removing the rest."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from asrpipe.errors import InputError
from asrpipe.files import PARTIAL, digest, discard, locked, read_lines, remove, write_text
from asrpipe.progress import log

SHARDS, SHARDS_USED = "feature_shards", "shards"
UNFINISHED = ".shards"  # in exp_dir
KINDS: tuple[str, ...] = (SHARDS, "data", "features", "units_and_labels", "trained_lm", "built_graph", "prefix_words")
KINDS += ("flat_start", "kaldi_alignments", "phone_strings")
_ENTRY = re.compile(rf"[0-9a-f]{{16}}((\.old)?{re.escape(PARTIAL)})?")
_USERS, _IN_USE, _CORPORA = "experiments", "locks/in-use", "corpora"


class Entry(NamedTuple):
    path: Path
    size: int
    users: set[Path]

    @property
    def kind(self) -> str:
        return self.path.parent.name

    @property
    def is_unused(self) -> bool:
        """Downloads never are: they may be slow or impossible to get again."""
        return not self.users and self.kind != _CORPORA


@contextmanager
def using_cache(cache: Path, exp_dir: Path) -> Iterator[None]:
    """Nothing is pruned meanwhile, and afterwards nothing that the experiment links to."""
    with locked(cache / _IN_USE, lambda: log.info("waiting until the cache is pruned"), shared=True):
        if not (note := cache / _USERS / digest(str(exp_dir))).exists():
            write_text(note, str(exp_dir))
        yield


def list_cache(cache: Path) -> list[Entry]:
    """A file with several names counts once, for the shard that it is."""
    _require_cache(cache)
    users, seen = _users(cache := cache.resolve()), set[int]()
    paths = [path for kind in KINDS for path in sorted(cache.glob(f"{kind}/*")) if _ENTRY.fullmatch(path.name)]
    return [Entry(path, _size(path, seen), users[path.resolve()]) for path in [*paths, *cache.glob(f"{_CORPORA}/*")]]


def prune_cache(cache: Path, older_than_days: float = 0) -> list[Entry]:
    """Returns what was removed."""

    def refuse() -> None:
        raise InputError(f"{cache} is in use by a running experiment. Prune it when that has ended.")

    _require_cache(cache)
    with locked(cache / _IN_USE, refuse):
        before = time.time() - 86400 * older_than_days
        doomed = [entry for entry in list_cache(cache) if entry.is_unused and entry.path.lstat().st_mtime <= before]
        for entry in doomed:
            discard(entry.path)
            remove(entry.path.with_name(f"{entry.path.name}.lock"))
            remove(cache / "locks" / entry.path.name)
    return doomed


def _require_cache(cache: Path) -> None:
    if not (cache / _IN_USE).is_file():
        raise InputError(f"{cache} is not a cache that asrpipe has used. Name an experiment's cache_dir.")


def _users(cache: Path) -> dict[Path, set[Path]]:
    users = defaultdict(set)
    for note in (cache / _USERS).iterdir():
        exp_dir = Path(note.read_text("utf-8"))
        entries = [link.resolve() for link in _links(exp_dir)]
        lists = [folder / SHARDS_USED for folder in (*entries, *exp_dir.glob(f"{UNFINISHED}/*"))]
        names = [name for path in filter(Path.is_file, lists) for _, name in read_lines(path)]
        shards = (cache / SHARDS).resolve()
        for entry in (*entries, *(shards / (name + ending) for name in names for ending in ("", PARTIAL))):
            users[entry].add(exp_dir)
    return users


def _links(exp_dir: Path) -> Iterator[Path]:
    try:
        children = list(exp_dir.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return
    except PermissionError:
        raise InputError(f"{exp_dir} uses this cache, but you may not read it. Ask its owner to prune.") from None
    for child in children:
        yield from [child] if child.is_symlink() else filter(Path.is_symlink, child.glob("*"))


def _size(path: Path, seen: set[int]) -> int:
    files = [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names]
    new = {status.st_ino: status.st_size for status in map(os.lstat, files if path.is_dir() else [path])}
    size = sum(size for inode, size in new.items() if inode not in seen)
    seen.update(new)
    return size
