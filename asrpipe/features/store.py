"""A set's cached features: plain matrices, with the statistics that normalise them as they are loaded."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from asrpipe.config.features import FeaturesConfig, StoredFeaturesConfig
from asrpipe.errors import InputError
from asrpipe.features.streams import Streams
from asrpipe.features.transforms import as_model_input, cmvn_stats, mean_and_scale
from asrpipe.files import read_json, write_json
from asrpipe.kaldi.ark import (
    Location,
    MatrixTable,
    read_ark,
    read_known_matrix,
    read_matrix,
    read_scp,
    scan_ark,
    write_ark,
    write_scp,
)
from asrpipe.kaldi.datadir import write_speakers
from asrpipe.kaldi.tables import read_table, read_text

SPEAKERS_IN_MEMORY = 10_000


def finish_store(
    folder: Path, speakers: dict[str, str], options: StoredFeaturesConfig, streams: Streams | None = None
) -> None:
    """Beside feats.scp, write the options, the speakers, and CMVN statistics for each speaker and for all."""
    write_json(folder / "options.json", options.model_dump())
    write_speakers(folder, speakers)
    matrices = MatrixTable(folder / "feats.scp")
    dim = sum(streams.widths.values()) if streams else options.dim
    total = np.zeros((2, dim + 1))

    def speaker_stats() -> Iterator[tuple[str, np.ndarray]]:
        for speaker, utterances in read_text(folder / "spk2utt").items():
            stats = np.zeros_like(total)
            for utterance in utterances:
                stats += cmvn_stats(matrices[utterance].reshape(-1, dim))
            total[:] += stats
            if streams:
                streams.put_their_statistics(speaker, stats)
            yield speaker, stats

    write_ark(folder / "cmvn.ark", speaker_stats())
    write_scp(folder / "cmvn.scp", {key: location for key, location, _ in scan_ark(folder / "cmvn.ark")})
    write_ark(folder / "global_cmvn.ark", [("global", total)])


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
        locations = read_scp(folder / "feats.scp")
        self.keys = list(locations)
        self._arks = [location.ark for location in locations.values()]
        self._offsets = np.array([location.offset for location in locations.values()])
        del locations
        self.frames = np.array(list(map(int, read_table(folder / "utt2num_frames").values())))
        self._global = mean_and_scale(training_stats, config.norm_vars)
        self._speaker_stats = _stats_by_utterance(folder) if config.cmvn == "speaker" else []
        self._recent: dict[Location, np.ndarray] = {}

    def load(self, index: int) -> np.ndarray:
        """[frames, input_dim], normalised."""
        config = self.config
        location = Location(self._arks[index], int(self._offsets[index]))
        features = read_known_matrix(location, self.keys[index], (int(self.frames[index]), self.dim))
        return as_model_input(features, None if config.cmvn == "none" else self._normaliser(index, features), config)

    def _normaliser(self, index: int, features: np.ndarray) -> np.ndarray:
        if self.config.cmvn == "global":
            return self._global
        if self.config.cmvn == "utterance":
            return mean_and_scale(cmvn_stats(features), self.config.norm_vars)
        location = self._speaker_stats[index]
        if location not in self._recent:
            if len(self._recent) == SPEAKERS_IN_MEMORY:
                self._recent.clear()
            self._recent[location] = mean_and_scale(read_matrix(location, "CMVN statistics"), self.config.norm_vars)
        return self._recent[location]


def _stats_by_utterance(folder: Path) -> list[Location]:
    by_speaker = read_scp(folder / "cmvn.scp")
    return [by_speaker[speaker] for speaker in read_table(folder / "utt2spk").values()]
