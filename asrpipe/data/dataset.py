"""Features joined with their labels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from asrpipe.data.labels import Labels, StringLabels
from asrpipe.errors import InputError, some_of
from asrpipe.features.store import FeatureStore
from asrpipe.progress import log


@dataclass(frozen=True)
class Dataset:
    store: FeatureStore
    labels: Mapping[str, Labels] = field(default_factory=dict)
    """By kind; the main head's first."""

    @property
    def main_labels(self) -> Labels:
        return next(iter(self.labels.values()))

    @property
    def string_lengths(self) -> np.ndarray:
        """For each utterance, its longest string of labels."""
        counts = [labels.counts for labels in self.labels.values() if isinstance(labels, StringLabels)]
        return np.max([np.zeros_like(self.store.frames), *counts], axis=0)

    def fits(self, output_lengths: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Which utterances have a loss for every head."""
        return np.all([labels.fits(output_lengths(self.store.frames)) for labels in self.labels.values()], axis=0)


def usable_for_training(dataset: Dataset, fits: np.ndarray, max_dropped: float) -> np.ndarray:
    """The numbers of the utterances that fit. The rest are reported, or refused if they are too many."""
    if dropped := [dataset.store.keys[index] for index in np.flatnonzero(~fits)]:
        causes = ["no alignment"] * (list(dataset.labels) != ["units"])
        causes += [
            "more labels than output frames, or a word without a pronunciation"
        ] * dataset.string_lengths.any().item()
        problem = f"{len(dropped)} of {len(fits)} training utterances have {', or '.join(causes)}: {some_of(dropped)}"
        if len(dropped) > max_dropped * len(fits) or not fits.any():
            raise InputError(
                f"{problem}. Check their transcripts, lower model.encoder.subsampling, or raise train.max_dropped."
            )
        log.warning("%s. They are left out.", problem)
    return np.flatnonzero(fits)
