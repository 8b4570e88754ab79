"""N-gram models on disk in their own layout, so that a large one is memory-mapped at once."""

import os
from pathlib import Path

import numpy as np

from asrpipe.errors import InputError, check_version
from asrpipe.files import atomic_folder, digest, locked, open_input, read_json, write_json
from asrpipe.lang.arpa import read_arpa
from asrpipe.lang.ngram import NODE, NgramModel
from asrpipe.progress import log

STORE_VERSION = 1
WORTH_CACHING = 1 << 20  # bytes of ARPA


def save_lm(model: NgramModel, folder: Path) -> None:
    write_json(folder / "lm.json", {"version": STORE_VERSION, "order": model.order, "words": model.words})
    np.save(folder / "nodes.npy", model.nodes)


def open_lm(folder: Path) -> NgramModel:
    """Checked, so that a lookup stays inside the array and comes to an end."""
    about = read_json(folder / "lm.json")
    check_version(about["version"], STORE_VERSION, folder)
    try:
        nodes = np.asarray(np.load(folder / "nodes.npy", mmap_mode="r"))
    except (OSError, ValueError, EOFError):
        nodes = np.zeros(0, NODE)
    sound = nodes.dtype == NODE and nodes.ndim == 1 and len(nodes) >= len(about["words"]) + 2
    sound = sound and nodes["first_child"].view("<u4").max() < len(nodes)
    if not (sound and (nodes["suffix"][1:].view("<u4") <= np.arange(len(nodes) - 1, dtype=np.uint32)).all()):
        raise InputError(f"{folder}: this stored LM is damaged. Delete the folder; it is rebuilt from its ARPA file.")
    return NgramModel(about["words"], about["order"], nodes)


def load_lm(arpa: Path) -> NgramModel:
    """Through the user's cache, where a large file is known by its path, size and mtime."""
    with open_input(arpa) as file:
        status = os.fstat(file.fileno())
    if status.st_size < WORTH_CACHING:
        return read_arpa(arpa)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "asrpipe/lm"
    folder = cache / digest([STORE_VERSION, str(arpa.resolve()), status.st_size, status.st_mtime_ns])
    try:
        return open_lm(folder)
    except InputError:
        model = read_arpa(arpa)
    try:
        with locked(cache / ".lock"), atomic_folder(folder) as aside:
            save_lm(model, aside)
    except OSError as error:
        log.warning("%s could not be cached in %s (%s); it will be parsed again", arpa, cache, error.strerror)
    return model
