"""Features joined with their labels."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from asrpipe.errors import InputError, some_of
from asrpipe.features.extract import original_id
from asrpipe.features.store import FeatureStore
from asrpipe.kaldi.tables import read_rows
from asrpipe.progress import log

NO_UNIT = -1  # in place of a word that the units cannot say


class Dataset:
    def __init__(self, store: FeatureStore, labels: Path | None = None) -> None:
        self.store = store
        table = {key: np.array(row.split(), np.int32) for _, key, row in read_rows(labels)} if labels else {}
        nothing = np.zeros(0, np.int32)
        if labels and (unlabelled := [key for key in store.keys if original_id(key, table) not in table]):
            raise InputError(f"the features are stale: {some_of(unlabelled)} no longer have text. Run from --stage 1.")
        # The speeds of one utterance share one array.
        self.labels = [table[original_id(key, table)] if labels else nothing for key in store.keys]
        self.label_counts = np.array(list(map(len, self.labels)))

    def check_labels(self, classes: int) -> None:
        for key, row in zip(self.store.keys, self.labels, strict=True):
            if (highest := row.max(initial=0)) >= classes:
                raise InputError(
                    f"utterance {key} has the label {highest}, but the model has {classes} classes, counted from 0. "
                    "The labels are for other units: run with --stage 2 --stop-stage 2 --force."
                )

    def fits_ctc(self, output_lengths: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Which utterances have a loss: CTC needs a frame for each label, and one between equal neighbours."""
        needed = self.label_counts + [np.count_nonzero(row[1:] == row[:-1]) for row in self.labels]
        sayable = np.array([NO_UNIT not in row for row in self.labels])
        return sayable & (output_lengths(self.store.frames) >= np.maximum(needed, 1))


def usable_for_training(dataset: Dataset, fits: np.ndarray, max_dropped: float) -> np.ndarray:
    """The numbers of the utterances that fit. The rest are reported, or refused if they are too many."""
    if dropped := [dataset.store.keys[index] for index in np.flatnonzero(~fits)]:
        problem = (
            f"{len(dropped)} of {len(fits)} training utterances have more labels than output frames, "
            f"or a word without a pronunciation: {some_of(dropped)}"
        )
        if len(dropped) > max_dropped * len(fits) or not fits.any():
            raise InputError(
                f"{problem}. Check their transcripts, lower model.encoder.subsampling, or raise train.max_dropped."
            )
        log.warning("%s. They are left out.", problem)
    return np.flatnonzero(fits)
