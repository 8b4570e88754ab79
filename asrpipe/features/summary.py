"""What a store must know of an archive's matrices. A shard keeps it, so that its features are read only once."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from asrpipe.features.transforms import cmvn_stats
from asrpipe.kaldi.ark import read_known_matrix, scan_ark
from asrpipe.kaldi.index import read_index, write_index


class Summary(NamedTuple):
    ark: Path
    keys: list[str]
    offsets: np.ndarray
    stats: np.ndarray  # [utterances, 2, dim + 1], for CMVN

    def save(self, path: Path) -> None:
        write_index(path, self.keys, offsets=self.offsets, stats=self.stats)

    @classmethod
    def load(cls, path: Path, ark: Path) -> Self:
        keys, columns = read_index(path)
        return cls(ark, keys, **columns)


def summarise(ark: Path, dim: int, at_most: int | None = None) -> Iterator[Summary]:
    """In pieces of `at_most` utterances."""
    entries = scan_ark(ark)
    while piece := list(islice(entries, at_most)):
        stats = [cmvn_stats(read_known_matrix(place, key, (header.rows, dim))) for key, place, header in piece]
        offsets = [place.offset for _, place, _ in piece]
        yield Summary(ark, [key for key, _, _ in piece], np.array(offsets), np.array(stats))
