"""Features joined with their labels."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from asrpipe.data.labels import Labels
from asrpipe.features.store import FeatureStore


@dataclass(frozen=True)
class Dataset:
    """The features of one set, with each head's labels for them."""

    store: FeatureStore
    labels: Mapping[str, Labels] = field(default_factory=dict)  # by head, starting with the main one

    @property
    def main_labels(self) -> Labels:
        return next(iter(self.labels.values()))

    @property
    def string_lengths(self) -> np.ndarray:
        """For each utterance, the length of its longest string of labels."""
        counts = [labels.counts for labels in self.labels.values() if labels.subsampling is None]
        return np.max([np.zeros_like(self.store.frames), *counts], axis=0)
