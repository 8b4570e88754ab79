"""A new tree for finished alignments, perhaps at a lower frame rate, as by Kaldi's chain/build_tree.sh."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from asrpipe.alignment.aligner import Unalignable
from asrpipe.alignment.durations import StateDurations
from asrpipe.alignment.flat_start import choose_subset, fit_front_end, max_pdfs
from asrpipe.alignment.phone_set import THREE_STATES, TWO_STATES, PhoneSet
from asrpipe.alignment.tying import tie_states
from asrpipe.config.align import AlignConfig
from asrpipe.features.store import FeatureStore
from asrpipe.kaldi.ark import Location
from asrpipe.kaldi.index import index_path, read_index
from asrpipe.kaldi.int_vectors import read_int_vector
from asrpipe.lang.hmms import Hmms
from asrpipe.lang.units import Units


class StoredDurations:
    """The alignments in an archive of stage 3, by utterance id. Each is read when it is asked for."""

    def __init__(self, ark: Path) -> None:
        self._model = Hmms.load(ark.parent).model
        self._ark = ark
        keys, index = read_index(index_path(self._ark))
        rows = zip(keys, index["offsets"].tolist(), index["lengths"].tolist(), strict=True)
        self._offsets = {key: offset for key, offset, length in rows if length}

    def __contains__(self, key: object) -> bool:
        return key in self._offsets

    def __getitem__(self, key: str) -> StateDurations:
        return StateDurations.of(self._model, read_int_vector(Location(str(self._ark), self._offsets[key]), key))


def at_label_rate(durations: StateDurations, num_frames: int, subsampling: int) -> StateDurations:
    """A flat start's durations, for a copy of the utterance at any speed that has `num_frames` feature frames."""
    if subsampling == 1:
        return durations
    stretch = num_frames / durations.frames.sum()
    return durations.in_two_states(stretch / subsampling, math.ceil(num_frames / subsampling))


def grow_tree(units: Units, store: FeatureStore, aligned: StoredDurations, config: AlignConfig) -> Hmms:
    """HMMs whose states are tied by the features of up to `config.hours` of the aligned utterances."""
    subsampling = config.subsampling
    subset = choose_subset(store, aligned, config.hours)
    front_end = fit_front_end(store, subset)
    alignments = []
    observations = []
    for index in subset:
        num_frames = int(store.frames[index])
        try:
            phones, frames = at_label_rate(aligned[store.keys[index]], num_frames, subsampling)
        except Unalignable:
            continue
        # Every feature frame counts for the label that covers it. The last label may reach beyond the end.
        alignments.append(StateDurations(phones, frames * subsampling))
        overhang = -num_frames % subsampling
        observations.append(np.pad(front_end(store.load(index)), ((0, overhang), (0, 0)), "edge"))
    joined = np.concatenate(observations)
    inventory = PhoneSet(units, THREE_STATES if subsampling == 1 else TWO_STATES)
    hmms, _ = tie_states(inventory, alignments, joined, max_pdfs(config, len(joined)))
    return replace(hmms, subsampling=subsampling)
