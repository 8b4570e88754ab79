"""A set's cached features: plain matrices, with the statistics that normalise them as they are loaded."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np

from asrpipe.config.features import FeaturesConfig, StoredFeaturesConfig
from asrpipe.errors import InputError
from asrpipe.features.extract import write_tables
from asrpipe.features.streams import Streams
from asrpipe.features.summary import Summary
from asrpipe.features.transforms import as_model_input, cmvn_stats, mean_and_scale
from asrpipe.files import read_json, write_json
from asrpipe.kaldi.ark import (
    Location,
    read_ark,
    read_known_matrix,
    read_matrix,
    scan_ark,
    write_ark,
    write_scp,
)
from asrpipe.kaldi.datadir import write_speakers
from asrpipe.kaldi.index import read_index, write_index

INDEX = "index.npz"
SPEAKERS_IN_MEMORY = 10_000


def finish_store(
    folder: Path,
    summaries: Iterable[Summary],
    speakers: dict[str, str],
    options: StoredFeaturesConfig,
    streams: Streams | None = None,
) -> None:
    """Beside the archives, write the options, Kaldi's tables, our index, and CMVN statistics by speaker and for all."""
    numbers = {speaker: number for number, speaker in enumerate(sorted(set(speakers.values())))}
    stats = np.zeros((len(numbers), 2, (sum(streams.widths.values()) if streams else options.dim) + 1))
    locations: dict[str, Location] = {}
    frames: dict[str, int] = {}
    for summary in summaries:
        np.add.at(stats, [numbers[speakers[key]] for key in summary.keys], summary.stats)
        locations.update(
            zip(summary.keys, map(partial(Location, str(summary.ark)), summary.offsets.tolist()), strict=True)
        )
        frames.update(zip(summary.keys, summary.stats[:, 0, -1].astype(int).tolist(), strict=True))
    write_ark(folder / "global_cmvn.ark", [("global", stats.sum(axis=0))])
    for speaker, number in numbers.items() if streams else ():
        streams.put_their_statistics(speaker, stats[number])  # type: ignore[union-attr]
    write_ark(folder / "cmvn.ark", zip(numbers, stats, strict=True))
    cmvn = {speaker: location for speaker, location, _ in scan_ark(folder / "cmvn.ark")}
    write_scp(folder / "cmvn.scp", cmvn)
    write_json(folder / "options.json", options.model_dump())
    write_speakers(folder, speakers)
    write_tables(folder, locations, frames)
    keys, arks = sorted(locations), {ark: n for n, ark in enumerate(sorted({ark for ark, _ in locations.values()}))}
    write_index(
        folder / INDEX,
        keys,
        ark_names=[Path(ark).name for ark in arks],
        arks=np.array([arks[locations[key].ark] for key in keys], np.int32),
        offsets=[locations[key].offset for key in keys],
        frames=[frames[key] for key in keys],
        cmvn_offsets=[cmvn[speakers[key]].offset for key in keys],
    )


def stored_keys(folder: Path) -> list[str]:
    return read_index(folder / INDEX)[0]


def stored_options(folder: Path) -> StoredFeaturesConfig:
    return StoredFeaturesConfig(**read_json(folder / "options.json"))


def global_stats(folder: Path) -> np.ndarray:
    return next(read_ark(folder / "global_cmvn.ark"))[1]


class FeatureStore:
    """Utterances by number, in the order of their ids. Only an index is held in memory."""

    def __init__(self, folder: Path, config: FeaturesConfig, training_stats: np.ndarray) -> None:
        self.config, self.dim = config, training_stats.shape[1] - 1
        self.input_dim = config.input_dim(self.dim)
        if (dim := global_stats(folder).shape[1] - 1) != self.dim:
            raise InputError(f"{folder}: these features have {dim} columns, but the training set's have {self.dim}.")
        self.keys, index = read_index(folder / INDEX)
        self.frames, self._arks, self._offsets = index["frames"], index["arks"], index["offsets"]
        self._ark_paths = [str(folder / name) for name in index["ark_names"]]
        self._cmvn_ark, self._cmvn_offsets = str(folder / "cmvn.ark"), index["cmvn_offsets"]
        self._global = mean_and_scale(training_stats, config.norm_vars)
        self._recent: dict[Location, np.ndarray] = {}

    def load(self, index: int) -> np.ndarray:
        """[frames, input_dim], normalised."""
        config = self.config
        location = Location(self._ark_paths[self._arks[index]], int(self._offsets[index]))
        features = read_known_matrix(location, self.keys[index], (int(self.frames[index]), self.dim))
        return as_model_input(features, None if config.cmvn == "none" else self._normaliser(index, features), config)

    def _normaliser(self, index: int, features: np.ndarray) -> np.ndarray:
        if self.config.cmvn == "global":
            return self._global
        if self.config.cmvn == "utterance":
            return mean_and_scale(cmvn_stats(features), self.config.norm_vars)
        location = Location(self._cmvn_ark, int(self._cmvn_offsets[index]))
        if location not in self._recent:
            if len(self._recent) == SPEAKERS_IN_MEMORY:
                self._recent.clear()
            self._recent[location] = mean_and_scale(read_matrix(location, "CMVN statistics"), self.config.norm_vars)
        return self._recent[location]
