"""N-gram models stored on disk as their trie, so that a large one is memory-mapped instead of parsed."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from asrpipe.errors import InputError, check_version
from asrpipe.files import atomic_folder, digest, locked, open_input, read_json, write_json
from asrpipe.lang.arpa import read_arpa
from asrpipe.lang.ngram import NODE, NgramModel
from asrpipe.progress import log

STORE_VERSION = 1
_PARSER_VERSION = 2  # raised when a file gives another model than it did, so that the cache is not used
MIN_CACHED_BYTES = 1 << 20  # an ARPA file with fewer bytes is parsed each time


def save_lm(model: NgramModel, folder: Path) -> None:
    write_json(folder / "lm.json", {"version": STORE_VERSION, "order": model.order, "words": model.words})
    np.save(folder / "nodes.npy", model.nodes)


def open_lm(folder: Path) -> NgramModel:
    """Memory-map a model that `save_lm` wrote. A damaged one is refused."""
    metadata = read_json(folder / "lm.json")
    check_version(metadata["version"], STORE_VERSION, folder)
    try:
        nodes = np.asarray(np.load(folder / "nodes.npy", mmap_mode="r"))
    except (OSError, ValueError, EOFError):
        nodes = None
    if nodes is None or not _is_valid_trie(nodes, len(metadata["words"])):
        raise InputError(f"{folder}: this stored LM is damaged. Delete the folder; it is rebuilt from its ARPA file.")
    return NgramModel(metadata["words"], metadata["order"], nodes)


def _is_valid_trie(nodes: np.ndarray, vocabulary_size: int) -> bool:
    """Whether every lookup stays inside the array and comes to an end. The kernels do not check that."""
    min_nodes = vocabulary_size + 2  # the unigrams, the root and the sentinel
    if nodes.dtype != NODE or nodes.ndim != 1 or len(nodes) < min_nodes:
        return False
    # Viewed as unsigned, a negative index is too large, so one comparison checks both bounds.
    if nodes["first_child"].view("<u4").max() >= len(nodes):
        return False
    # Backing off reaches the root if each node's suffix comes before it.
    suffixes = nodes["suffix"][1:].view("<u4")
    return bool((suffixes < np.arange(1, len(nodes), dtype=np.uint32)).all())


def load_lm(arpa: Path) -> NgramModel:
    """Load an ARPA file. A large one goes through the user's cache, where its path, size and mtime identify it."""
    with open_input(arpa) as file:
        stat = os.fstat(file.fileno())
    if stat.st_size < MIN_CACHED_BYTES:
        return read_arpa(arpa)
    source = [_PARSER_VERSION, str(arpa.resolve()), stat.st_size, stat.st_mtime_ns]
    return cached_lm(source, lambda: read_arpa(arpa), name=arpa)


def cached_lm(source: list[object], make: Callable[[], NgramModel], name: object = "a model") -> NgramModel:
    """The model that the user's cache holds for this source. If there is none, it is made and stored."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "asrpipe/lm"
    folder = cache / digest([STORE_VERSION, *source])
    try:
        return open_lm(folder)
    except InputError:  # not cached yet, or damaged
        model = make()
    try:
        with locked(cache / ".lock"), atomic_folder(folder) as temporary:
            save_lm(model, temporary)
    except OSError as error:
        log.warning("%s could not be cached in %s (%s); it will be made again", name, cache, error.strerror)
    return model
