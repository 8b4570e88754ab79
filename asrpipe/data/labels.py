"""A head's labels for the utterances of a feature store."""

from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterable, Sequence
from operator import eq
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asrpipe.errors import InputError, some_of
from asrpipe.features.extract import original_id
from asrpipe.features.store import FeatureStore
from asrpipe.kaldi.ark import Location
from asrpipe.kaldi.index import index_path, read_index, write_index
from asrpipe.kaldi.int_vectors import read_int_vector
from asrpipe.lang.classes import Classes, FrameClasses

NO_LABEL = -1  # for a frame that is not trained on, and in place of a word that the units cannot spell
IMPOSSIBLY_MANY = 2**62  # the frames that such a word needs
_INDEX_COLUMNS = ("offsets", "sizes", "counts", "needed", "highest")


class LabelSource(NamedTuple):
    """Where the labels of one set come from."""

    store: FeatureStore
    folder: Path  # the output of the stage that made the labels
    set_name: str  # train or dev
    classes: Classes

    def open(self) -> "Labels":
        """The labels as the pipeline made them: a class for each frame, or a string of units."""
        return FrameLabels(self) if isinstance(self.classes, FrameClasses) else StringLabels(self)


class Labels(ABC):
    """The labels of each utterance, by its number in the feature store. They are sent to the loader's processes."""

    counts: np.ndarray
    """For each utterance, how many labels it has."""
    min_frames: np.ndarray
    """For each utterance, the fewest output frames that can hold its labels. Only CtcHead asks for it."""
    padding = 0
    """The value that fills a row of a batch after its labels."""
    subsampling: int | None = None
    """For a label on each frame, the input frames per label. None for a string of labels."""

    @abstractmethod
    def __getitem__(self, index: int) -> np.ndarray:
        """The labels of one utterance, as integers."""


class StringLabels(Labels):
    """A string of units for each utterance, read from the disk when it is asked for."""

    def __init__(self, source: LabelSource) -> None:
        self._path = strings_file(source.folder, source.set_name)
        keys, index = read_index(index_path(self._path))
        rows = _rows_of(source.store, keys)
        if unlabelled := [source.store.keys[number] for number in np.flatnonzero(rows < 0)]:
            raise InputError(f"the features are stale: {some_of(unlabelled)} no longer have text. Run from --stage 1.")
        highest = index["highest"].max()
        num_classes = len(source.classes.symbols)
        if highest >= num_classes:
            raise InputError(
                f"utterance {keys[index['highest'].argmax()]} has the label {highest}, but the model has {num_classes} "
                "classes, counted from 0. The labels are for other units: run with --stage 2 --stop-stage 2 --force."
            )
        self._offsets = index["offsets"][rows]
        self._sizes = index["sizes"][rows]
        self.counts = index["counts"][rows]
        self.min_frames = index["needed"][rows]

    def __getitem__(self, index: int) -> np.ndarray:
        with open(self._path, "rb", buffering=0) as file:
            file.seek(self._offsets[index])
            text = file.read(self._sizes[index])
        return np.fromstring(text, np.int32, sep=" ")


class FrameLabels(Labels):
    """A class for each HMM frame, read from the alignments when it is asked for.

    A speed-perturbed copy takes its original's alignment, stretched to its own length.
    """

    padding = NO_LABEL

    def __init__(self, source: LabelSource) -> None:
        store, classes = source.store, source.classes
        assert isinstance(classes, FrameClasses)
        self.subsampling = classes.hmms.subsampling
        self._columns = classes.columns
        self._keys = store.keys
        self._ark = alignments_file(source.folder, source.set_name)
        keys, index = read_index(index_path(self._ark))
        rows = _rows_of(store, keys)
        self._offsets = index["offsets"][rows]
        aligned_frames = np.where(rows >= 0, index["lengths"][rows], 0)
        hmm_frames = -(-store.frames // self.subsampling)
        is_original = [keys[row] == key for row, key in zip(rows.tolist(), store.keys, strict=True)]
        stretched_frames = np.where(aligned_frames > 0, hmm_frames, 0)
        self.counts = np.where(is_original, np.minimum(aligned_frames, hmm_frames), stretched_frames)

    def __getitem__(self, index: int) -> np.ndarray:
        count = self.counts[index]
        if not count:
            return np.zeros(0, np.int64)
        transition_ids = read_int_vector(Location(str(self._ark), int(self._offsets[index])), self._keys[index])
        nearest_frames = (2 * np.arange(count) + 1) * len(transition_ids) // (2 * count)
        return self._columns[transition_ids[nearest_frames]]


def strings_file(folder: Path, set_name: str) -> Path:
    return folder / f"labels.{set_name}"


def alignments_file(folder: Path, set_name: str) -> Path:
    return folder / f"ali.{set_name}.ark"


def write_strings(path: Path, rows: Iterable[tuple[str, Sequence[int]]]) -> None:
    """Write a text table of labels, and an index with all that planning needs to know of each row."""
    keys = []
    index = array("q")
    with open(path, "wb") as file:
        for key, labels in rows:
            text = "".join([f" {label}" for label in labels]).encode()
            file.write(key.encode())
            keys.append(key)
            index.extend((file.tell(), len(text), len(labels), _ctc_frames(labels), max(labels, default=0)))
            file.write(text + b"\n")
    columns = np.array(index).reshape(-1, len(_INDEX_COLUMNS)).T
    write_index(index_path(path), keys, **dict(zip(_INDEX_COLUMNS, columns, strict=True)))


def _ctc_frames(labels: Sequence[int]) -> int:
    """CTC needs a frame for each label, and one more between equal neighbours."""
    if NO_LABEL in labels:
        return IMPOSSIBLY_MANY
    repeats = sum(map(eq, labels, labels[1:]))
    return max(1, len(labels) + repeats)


def _rows_of(store: FeatureStore, keys: list[str]) -> np.ndarray:
    """For each utterance of the store, its row among `keys`, or else its original's row, or else -1."""
    rows = dict(zip(keys, range(len(keys)), strict=True))
    return np.array([rows.get(original_id(key, rows), -1) for key in store.keys])
