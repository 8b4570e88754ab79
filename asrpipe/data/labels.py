"""One kind of labels for the utterances of a feature store."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from asrpipe.errors import InputError, some_of
from asrpipe.features.extract import original_id
from asrpipe.features.store import FeatureStore
from asrpipe.kaldi.ark import read_scp
from asrpipe.kaldi.int_vectors import read_int_vector
from asrpipe.kaldi.tables import read_rows, read_table
from asrpipe.lang.classes import Classes, FrameClasses

NO_LABEL = -1  # for a frame that is not trained on, and in place of a word that the units cannot say


class StringLabels:
    """CTC's: a string of units for each utterance."""

    padding = 0

    def __init__(self, store: FeatureStore, path: Path, classes: int) -> None:
        table = {key: np.array(row.split(), np.int32) for _, key, row in read_rows(path)}
        if unlabelled := [key for key in store.keys if original_id(key, table) not in table]:
            raise InputError(f"the features are stale: {some_of(unlabelled)} no longer have text. Run from --stage 1.")
        for key, row in table.items():
            if (highest := row.max(initial=0)) >= classes:
                raise InputError(
                    f"utterance {key} has the label {highest}, but the model has {classes} classes, counted from 0. "
                    "The labels are for other units: run with --stage 2 --stop-stage 2 --force."
                )
        self._rows = [table[original_id(key, table)] for key in store.keys]  # an utterance's speeds share one array
        self.counts = np.array(list(map(len, self._rows)))

    def __getitem__(self, index: int) -> np.ndarray:
        return self._rows[index]

    def fits(self, output_lengths: np.ndarray) -> np.ndarray:
        """Which utterances have a loss: CTC needs a frame for each label, and one between equal neighbours."""
        needed = self.counts + [np.count_nonzero(row[1:] == row[:-1]) for row in self._rows]
        return np.array([NO_LABEL not in row for row in self._rows]) & (output_lengths >= np.maximum(needed, 1))


class FrameLabels:
    """A class for each HMM frame, read from the alignments when it is asked for."""

    padding = NO_LABEL

    def __init__(self, store: FeatureStore, folder: Path, name: str, classes: FrameClasses) -> None:
        self.subsampling, self._columns, self._keys = classes.hmms.subsampling, classes.columns, store.keys
        locations, lengths = read_scp(folder / f"ali.{name}.scp"), read_table(folder / f"frames.{name}")
        known = lengths.keys() | read_table(folder / f"failed.{name}").keys()
        sources = [original_id(key, known) for key in store.keys]
        self._locations = [locations.get(source) for source in sources]
        whole = -(-store.frames // self.subsampling)
        own = np.array([int(lengths.get(key, 0)) for key in store.keys])
        # A perturbed copy without an alignment of its own takes the original's, stretched.
        self.counts = np.where(own > 0, np.minimum(own, whole), whole * [source in lengths for source in sources])

    def __getitem__(self, index: int) -> np.ndarray:
        location, count = self._locations[index], self.counts[index]
        if location is None or not count:
            return np.zeros(0, np.int64)
        ids = read_int_vector(location, self._keys[index])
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
