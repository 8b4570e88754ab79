"""The feature store: a data set's unnormalised features on disk, with the statistics that normalise them."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from asrpipe.config.features import FeaturesConfig, StoredFeaturesConfig
from asrpipe.errors import InputError
from asrpipe.features.extract import write_feature_tables
from asrpipe.features.streams import FeatureStreams
from asrpipe.features.summary import ArchiveSummary
from asrpipe.features.transforms import as_model_input, cmvn_stats, mean_and_scale
from asrpipe.files import read_json, write_json
from asrpipe.kaldi.ark import Location, read_ark, read_matrix, read_matrix_of_shape, scan_ark, write_ark, write_scp
from asrpipe.kaldi.datadir import write_speakers
from asrpipe.kaldi.index import read_index, write_index

INDEX_FILE = "index.npz"
VECTOR_COLUMNS = "vector_columns.json"  # those that CMVN leaves alone, if there are any
MAX_CACHED_SPEAKERS = 10_000


def finish_store(
    folder: Path,
    summaries: Iterable[ArchiveSummary],
    speakers: dict[str, str],
    options: StoredFeaturesConfig,
    streams: FeatureStreams | None = None,
) -> None:
    """Make a folder of archives a store: write its CMVN statistics, its options, Kaldi's tables and the index.

    `speakers` maps each utterance to its speaker. Give `streams` if the archives were joined from them.
    """
    dim = options.dim if streams is None else sum(streams.widths.values())
    speaker_rows = {speaker: row for row, speaker in enumerate(sorted(set(speakers.values())))}
    speaker_stats = np.zeros((len(speaker_rows), 2, dim + 1))
    locations: dict[str, Location] = {}
    num_frames: dict[str, int] = {}
    for summary in summaries:
        rows = [speaker_rows[speakers[key]] for key in summary.keys]
        np.add.at(speaker_stats, rows, summary.stats)
        locations.update(zip(summary.keys, summary.locations(), strict=True))
        num_frames.update(zip(summary.keys, summary.frame_counts(), strict=True))

    # The global statistics come from the features alone, so they are summed before a user's cmvn.scp is applied.
    write_ark(folder / "global_cmvn.ark", [("global", speaker_stats.sum(axis=0))])
    if streams is not None:
        for speaker, row in speaker_rows.items():
            streams.override_cmvn_stats(speaker, speaker_stats[row])
    write_ark(folder / "cmvn.ark", zip(speaker_rows, speaker_stats, strict=True))
    cmvn_locations = {speaker: location for speaker, location, _ in scan_ark(folder / "cmvn.ark")}
    write_scp(folder / "cmvn.scp", cmvn_locations)

    write_json(folder / "options.json", options.model_dump())
    if streams is not None and (columns := streams.vector_columns()):
        write_json(folder / VECTOR_COLUMNS, columns)
    write_speakers(folder, speakers)
    write_feature_tables(folder, locations, num_frames)
    _write_store_index(folder, locations, num_frames, speakers, cmvn_locations)


def _write_store_index(
    folder: Path,
    locations: Mapping[str, Location],
    num_frames: Mapping[str, int],
    speakers: Mapping[str, str],
    cmvn_locations: Mapping[str, Location],
) -> None:
    """Write what `FeatureStore` needs to find each utterance's features and its speaker's statistics."""
    keys = sorted(locations)
    arks = sorted({location.ark for location in locations.values()})
    ark_numbers = {ark: number for number, ark in enumerate(arks)}
    write_index(
        folder / INDEX_FILE,
        keys,
        ark_names=[Path(ark).name for ark in arks],
        arks=np.array([ark_numbers[locations[key].ark] for key in keys], np.int32),
        offsets=[locations[key].offset for key in keys],
        frames=[num_frames[key] for key in keys],
        cmvn_offsets=[cmvn_locations[speakers[key]].offset for key in keys],
    )


def stored_keys(folder: Path) -> list[str]:
    """The utterance ids of a store, sorted."""
    keys, _ = read_index(folder / INDEX_FILE)
    return keys


def stored_seconds(folder: Path) -> tuple[list[str], np.ndarray]:
    """The utterance ids of a store, and the length of each."""
    keys, columns = read_index(folder / INDEX_FILE)
    return keys, columns["frames"] * stored_options(folder).frame_shift / 1000


def stored_options(folder: Path) -> StoredFeaturesConfig:
    """The options that a store's features were made with."""
    return StoredFeaturesConfig(**read_json(folder / "options.json"))


def global_stats(folder: Path) -> np.ndarray:
    """The [2, dim + 1] CMVN statistics of all the frames in a store."""
    _, stats = next(read_ark(folder / "global_cmvn.ark"))
    return stats


class FeatureStore:
    """A reader of one data set's cached features, which loads an utterance as the model's input.

    Utterances are numbered in the order of their ids: `keys` has the ids, and `frames` the lengths. The features stay
    on disk. `training_stats` are the training set's `global_stats`, which global CMVN applies to every set.
    """

    def __init__(self, folder: Path, config: FeaturesConfig, training_stats: np.ndarray) -> None:
        self.config = config
        self.training_stats = training_stats
        self.dim = training_stats.shape[1] - 1
        self.input_dim = config.input_dim(self.dim)
        dim = global_stats(folder).shape[1] - 1
        if dim != self.dim:
            raise InputError(f"{folder}: these features have {dim} columns, but the training set's have {self.dim}.")
        self.keys, columns = read_index(folder / INDEX_FILE)
        self.frames = columns["frames"]
        self._ark_paths = [str(folder / name) for name in columns["ark_names"]]
        self._ark_numbers = columns["arks"]
        self._offsets = columns["offsets"]
        self._cmvn_ark = str(folder / "cmvn.ark")
        self._cmvn_offsets = columns["cmvn_offsets"]
        self._vector_columns = read_json(folder / VECTOR_COLUMNS) if (folder / VECTOR_COLUMNS).exists() else []
        self._global_normaliser = self._normaliser_of(training_stats)
        self._speaker_normalisers: dict[Location, np.ndarray] = {}

    def load(self, index: int) -> np.ndarray:
        """Load an utterance as [frames, input_dim], after CMVN, deltas and splicing."""
        features = self.read(index)
        return as_model_input(features, self.normaliser(index, features), self.config)

    def read(self, index: int) -> np.ndarray:
        """An utterance as it is stored, [frames, dim]."""
        ark = self._ark_paths[self._ark_numbers[index]]
        location = Location(ark, int(self._offsets[index]))
        shape = (int(self.frames[index]), self.dim)
        return read_matrix_of_shape(location, self.keys[index], shape)

    def normaliser(self, index: int, features: np.ndarray) -> np.ndarray | None:
        """The [2, dim] mean and scale for an utterance, or None if CMVN is off."""
        if self.config.cmvn == "none":
            return None
        if self.config.cmvn == "global":
            return self._global_normaliser
        if self.config.cmvn == "utterance":
            return self._normaliser_of(cmvn_stats(features))
        return self.speaker_normaliser(index)

    def speaker_normaliser(self, index: int) -> np.ndarray:
        """The [2, dim] mean and scale of an utterance's speaker."""
        cache = self._speaker_normalisers
        location = Location(self._cmvn_ark, int(self._cmvn_offsets[index]))
        if location not in cache:
            if len(cache) == MAX_CACHED_SPEAKERS:
                cache.clear()
            stats = read_matrix(location, "CMVN statistics")
            cache[location] = self._normaliser_of(stats)
        return cache[location]

    def _normaliser_of(self, stats: np.ndarray) -> np.ndarray:
        normaliser = mean_and_scale(stats, self.config.norm_vars)
        if self._vector_columns:
            normaliser[:, self._vector_columns] = [[0], [1]]
        return normaliser
