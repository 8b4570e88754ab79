"""A user's own features, joined frame by frame with each other and with ours."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from asrpipe.config.features import AUDIO
from asrpipe.errors import InputError
from asrpipe.kaldi.datadir import DataDir
from asrpipe.kaldi.scp import read_entry

LENGTH_TOLERANCE = 2  # frames; snip_edges alone makes this much difference


class Streams:
    """Checks as it reads. `widths` has the columns of each stream that has shown a frame."""

    def __init__(self, names: Sequence[str], data: DataDir, ours: Mapping[str, np.ndarray], place: str) -> None:
        self.names, self.data, self.ours, self.place = names, data, ours, place
        self.widths: dict[str, int] = {}

    def joined(self) -> Iterator[tuple[str, np.ndarray]]:
        for key in sorted(self.data.speakers):
            parts = {name: self._read(name, key) for name in self.names}
            frames = min(map(len, parts.values()))
            if max(map(len, parts.values())) > frames + LENGTH_TOLERANCE:
                lengths = ", ".join(f"{len(part)} in {name}" for name, part in parts.items())
                raise InputError(f"{self.place}: the streams of {key} differ in frames: {lengths}. Use one frame rate.")
            yield key, np.hstack([part[:frames] for part in parts.values()], dtype=np.float32)
        if len(self.widths) < len(self.names):
            raise InputError(f"{self.place}: all its features are empty. Compute them again.")

    def _read(self, name: str, key: str) -> np.ndarray:
        matrix = self.ours[key] if name == AUDIO else read_entry(self.data.matrices[name][key], key)
        if len(matrix) and (width := self.widths.setdefault(name, matrix.shape[1])) != matrix.shape[1]:
            raise InputError(f"{self.place}/{name}: {key} has {matrix.shape[1]} columns, but others have {width}.")
        if not np.isfinite(matrix).all():
            raise InputError(f"{self.place}/{name}: {key} has a NaN or an infinite value. Compute it again.")
        return matrix

    def put_their_statistics(self, speaker: str, stats: np.ndarray) -> None:
        """In the columns of feats.scp, make `stats` normalise as the speaker's line of cmvn.scp does."""
        if "cmvn.scp" in self.data.matrices:
            theirs, width = read_entry(self.data.matrices["cmvn.scp"][speaker], speaker), self.widths["feats.scp"]
            if theirs.shape != (2, width + 1) or not (np.isfinite(theirs).all() and theirs[0, -1] > 0):
                raise InputError(
                    f"{self.place}/cmvn.scp: the statistics of {speaker} are not for feats.scp's {width} columns. "
                    "Compute them again, or delete cmvn.scp: asrpipe needs none."
                )
            first = sum(self.widths[name] for name in self.names[: self.names.index("feats.scp")])
            stats[:, first : first + width] = theirs[:, :-1] * stats[0, -1] / theirs[0, -1]
