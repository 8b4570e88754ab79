"""Summaries of feature archives. A shard keeps its summary, so that its features are read only once."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from asrpipe.features.transforms import cmvn_stats
from asrpipe.kaldi.ark import Location, read_matrix_of_shape, scan_ark
from asrpipe.kaldi.index import read_index, write_index


class ArchiveSummary(NamedTuple):
    """What a feature store needs to know of the utterances in an archive: their ids, offsets and CMVN statistics."""

    ark: Path
    keys: list[str]
    offsets: np.ndarray  # [utterances]
    stats: np.ndarray  # [utterances, 2, dim + 1]

    def locations(self) -> list[Location]:
        ark = str(self.ark)
        return [Location(ark, offset) for offset in self.offsets.tolist()]

    def frame_counts(self) -> list[int]:
        return self.stats[:, 0, -1].astype(int).tolist()

    def save(self, path: Path) -> None:
        write_index(path, self.keys, offsets=self.offsets, stats=self.stats)

    @classmethod
    def load(cls, path: Path, ark: Path) -> Self:
        """Load a saved summary. The archive's path is not saved, so `ark` says where it is now."""
        keys, columns = read_index(path)
        return cls(ark, keys, columns["offsets"], columns["stats"])


def summarise(ark: Path, dim: int, max_utterances: int | None = None) -> Iterator[ArchiveSummary]:
    """Read an archive, and yield a summary of each `max_utterances` of its entries, or by default one of them all."""
    entries = scan_ark(ark)
    while chunk := list(islice(entries, max_utterances)):
        keys = []
        offsets = []
        stats = []
        for key, location, header in chunk:
            features = read_matrix_of_shape(location, key, (header.rows, dim))
            keys.append(key)
            offsets.append(location.offset)
            stats.append(cmvn_stats(features))
        yield ArchiveSummary(ark, keys, np.array(offsets), np.array(stats))
