"""One kind of labels for the utterances of a feature store."""

import os
from array import array
from collections.abc import Iterable, Mapping, Sequence
from operator import eq
from pathlib import Path

import numpy as np

from asrpipe.errors import InputError, some_of
from asrpipe.features.extract import original_id
from asrpipe.features.store import FeatureStore
from asrpipe.kaldi.ark import Location
from asrpipe.kaldi.index import index_of, read_index, write_index
from asrpipe.kaldi.int_vectors import read_int_vector
from asrpipe.lang.classes import Classes, FrameClasses

NO_LABEL = -1  # for a frame that is not trained on, and in place of a word that the units cannot say
NEVER = 2**62  # the frames that such a word needs


def write_strings(path: Path, rows: Iterable[tuple[str, Sequence[int]]]) -> None:
    """A text table, and an index with all that planning needs to know of each row."""
    keys, facts = [], array("q")
    with open(path, "wb") as file:
        for key, row in rows:
            text = "".join([f" {label}" for label in row]).encode()
            file.write(key.encode())
            # CTC needs a frame for each label, and one between equal neighbours.
            needed = NEVER if NO_LABEL in row else max(1, len(row) + sum(map(eq, row, row[1:])))
            keys.append(key)
            facts.extend((file.tell(), len(text), len(row), needed, max(row, default=0)))
            file.write(text + b"\n")
    columns = np.array(facts).reshape(-1, 5).T
    write_index(
        index_of(path), keys, **dict(zip(("offsets", "sizes", "counts", "needed", "highest"), columns, strict=True))
    )


def _rows_of(store: FeatureStore, keys: list[str]) -> np.ndarray:
    """For each utterance, its row among `keys` or else its original's; -1 if there is neither."""
    rows = dict(zip(keys, range(len(keys)), strict=True))
    return np.array([rows.get(original_id(key, rows), -1) for key in store.keys])


class StringLabels:
    """CTC's: a string of units for each utterance, read when it is asked for."""

    padding = 0

    def __init__(self, store: FeatureStore, path: Path, classes: int) -> None:
        keys, index = read_index(index_of(path))
        rows = _rows_of(store, keys)
        if unlabelled := [store.keys[number] for number in np.flatnonzero(rows < 0)]:
            raise InputError(f"the features are stale: {some_of(unlabelled)} no longer have text. Run from --stage 1.")
        if (highest := index["highest"].max()) >= classes:
            raise InputError(
                f"utterance {keys[index['highest'].argmax()]} has the label {highest}, but the model has {classes} "
                "classes, counted from 0. The labels are for other units: run with --stage 2 --stop-stage 2 --force."
            )
        self._path, self._offsets, self._sizes = path, index["offsets"][rows], index["sizes"][rows]
        self.counts, self._needed = index["counts"][rows], index["needed"][rows]

    def __getitem__(self, index: int) -> np.ndarray:
        with open(self._path, "rb", buffering=0) as file:
            return np.fromstring(os.pread(file.fileno(), self._sizes[index], self._offsets[index]), np.int32, sep=" ")

    def fits(self, output_lengths: np.ndarray) -> np.ndarray:
        """Which utterances have a loss."""
        return output_lengths >= self._needed


class FrameLabels:
    """A class for each HMM frame, read from the alignments when it is asked for."""

    padding = NO_LABEL

    def __init__(self, store: FeatureStore, folder: Path, name: str, classes: FrameClasses) -> None:
        self.subsampling, self._columns, self._keys = classes.hmms.subsampling, classes.columns, store.keys
        self._ark = str(folder / f"ali.{name}.ark")
        keys, index = read_index(index_of(Path(self._ark)))
        rows, whole = _rows_of(store, keys), -(-store.frames // self.subsampling)
        self._offsets, lengths = index["offsets"][rows], index["lengths"][rows] * (rows >= 0)
        # A perturbed copy takes the original's alignment, stretched.
        is_original = [keys[row] == key for row, key in zip(rows.tolist(), store.keys, strict=True)]
        self.counts = np.where(is_original, np.minimum(lengths, whole), whole * (lengths > 0))

    def __getitem__(self, index: int) -> np.ndarray:
        if not (count := self.counts[index]):
            return np.zeros(0, np.int64)
        ids = read_int_vector(Location(self._ark, int(self._offsets[index])), self._keys[index])
        return self._columns[ids[(2 * np.arange(count) + 1) * len(ids) // (2 * count)]]

    def fits(self, output_lengths: np.ndarray) -> np.ndarray:
        return self.counts > 0


Labels = StringLabels | FrameLabels


def open_labels(
    store: FeatureStore, folders: Mapping[str, Path], name: str, classes: Mapping[str, Classes]
) -> dict[str, Labels]:
    """By kind, for the set `train` or `dev`."""
    return {
        kind: FrameLabels(store, folders[kind], name, inventory)
        if isinstance(inventory, FrameClasses)
        else StringLabels(store, folders[kind] / f"labels.{name}", len(inventory.symbols))
        for kind, inventory in classes.items()
    }
