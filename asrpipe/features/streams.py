"""Joining a user's own features, frame by frame, with each other and with those that asrpipe extracts."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from asrpipe.config.features import AUDIO
from asrpipe.errors import InputError
from asrpipe.kaldi.datadir import DataDir
from asrpipe.kaldi.scp import read_entry
from asrpipe.kaldi.tables import read_count

LENGTH_TOLERANCE = 2  # frames; snip_edges alone makes this much difference
IVECTOR_PERIOD = "ivector_period"  # Kaldi's file with the frames for each row of ivector_online.scp
USUAL_IVECTOR_PERIOD = 10


class FeatureStreams:
    """The feature streams of a data directory, which are checked as they are read and joined as by paste-feats.

    Each of `names` is an scp file in `data`, or AUDIO for the `extracted` features. `place` names the directory in
    error messages. `widths` has the number of columns of each stream, once a frame of it has been read.

    A stream may also describe the speaker, with one vector for the utterance or with an i-vector for every few frames.
    Those are repeated for each frame.
    """

    def __init__(self, names: Sequence[str], data: DataDir, extracted: Mapping[str, np.ndarray], place: str) -> None:
        self.names = names
        self.data = data
        self.extracted = extracted
        self.place = place
        self.widths: dict[str, int] = {}
        self._vector_streams: set[str] = set()

    def joined(self) -> Iterator[tuple[str, np.ndarray]]:
        """Yield (utterance, [frames, sum of widths]) in sorted order, with each stream cut to the shortest."""
        for key in sorted(self.data.speakers):
            matrices = {name: self._read(name, key) for name in self.names}
            frames = max(map(len, matrices.values()))
            matrices = {name: self._for_each_frame(name, key, matrix, frames) for name, matrix in matrices.items()}
            shortest = min(map(len, matrices.values()))
            longest = max(map(len, matrices.values()))
            if longest > shortest + LENGTH_TOLERANCE:
                lengths = ", ".join(f"{len(matrix)} in {name}" for name, matrix in matrices.items())
                raise InputError(f"{self.place}: the streams of {key} differ in frames: {lengths}. Use one frame rate.")
            yield key, np.hstack([matrix[:shortest] for matrix in matrices.values()], dtype=np.float32)
        if len(self.widths) < len(self.names):
            raise InputError(f"{self.place}: all its features are empty. Compute them again.")

    def _for_each_frame(self, name: str, key: str, matrix: np.ndarray, frames: int) -> np.ndarray:
        if name == AUDIO or not 0 < len(matrix) < frames - LENGTH_TOLERANCE:
            return matrix
        if len(matrix) > 1 and "ivector" not in name:
            return matrix
        self._vector_streams.add(name)
        period = frames if len(matrix) == 1 else self._ivector_period
        if abs(len(matrix) - frames / period) > 1 + LENGTH_TOLERANCE / period:
            raise InputError(
                f"{self.place}/{name}: {key} has {len(matrix)} i-vectors for {frames} frames, which is not one for "
                f"every {period}. Write the right number into {self.place}/{IVECTOR_PERIOD}."
            )
        return matrix[np.minimum(np.arange(frames) // period, len(matrix) - 1)]

    @cached_property
    def _ivector_period(self) -> int:
        return read_count(Path(self.place) / IVECTOR_PERIOD) or USUAL_IVECTOR_PERIOD

    def vector_columns(self) -> list[int]:
        """The columns that describe the speaker. CMVN would erase them."""
        names = [name for name in self.names for _ in range(self.widths[name])]
        return [column for column, name in enumerate(names) if name in self._vector_streams]

    def _read(self, name: str, key: str) -> np.ndarray:
        """Read one stream of an utterance, and check its width and its values."""
        if name == AUDIO:
            matrix = self.extracted[key]
        else:
            matrix = read_entry(self.data.matrices[name][key], key, may_be_vector=True)
        if len(matrix):
            width = self.widths.setdefault(name, matrix.shape[1])
            if matrix.shape[1] != width:
                raise InputError(f"{self.place}/{name}: {key} has {matrix.shape[1]} columns, but others have {width}.")
        if not np.isfinite(matrix).all():
            raise InputError(f"{self.place}/{name}: {key} has a NaN or an infinite value. Compute it again.")
        return matrix

    def override_cmvn_stats(self, speaker: str, stats: np.ndarray) -> None:
        """If the directory has a cmvn.scp, make the columns of feats.scp normalise as it says.

        `stats` are the speaker's [2, sum of widths + 1] statistics, and are changed in place.
        """
        if "cmvn.scp" not in self.data.matrices:
            return
        user_stats = read_entry(self.data.matrices["cmvn.scp"][speaker], speaker)
        width = self.widths["feats.scp"]
        is_usable = user_stats.shape == (2, width + 1) and np.isfinite(user_stats).all() and user_stats[0, -1] > 0
        if not is_usable:
            raise InputError(
                f"{self.place}/cmvn.scp: the statistics of {speaker} are not for feats.scp's {width} columns. "
                "Compute them again, or delete cmvn.scp: asrpipe needs none."
            )
        earlier_streams = self.names[: self.names.index("feats.scp")]
        first_column = sum(self.widths[name] for name in earlier_streams)
        # All columns share one frame count, so the user's sums are scaled to it.
        num_frames = stats[0, -1]
        user_num_frames = user_stats[0, -1]
        stats[:, first_column : first_column + width] = user_stats[:, :-1] * num_frames / user_num_frames
