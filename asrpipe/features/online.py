"""Features of samples that arrive a piece at a time."""

import numpy as np

from asrpipe.features.spectral import FeatureExtractor


class OnlineFeatures:
    """One utterance's features, each frame as soon as its samples are there. Together they are `extractor(samples)`."""

    def __init__(self, extractor: FeatureExtractor) -> None:
        self._extractor = extractor
        self._options = extractor.options
        self._rng = np.random.default_rng(0)
        self._samples = np.zeros(0, np.float32)  # those that frames still need
        self._next_frame_start = 0  # among those samples
        self._num_samples = 0
        self._frames_done = 0
        self._has_begun = False

    def accept(self, samples: np.ndarray, is_last: bool) -> np.ndarray:
        """The [frames, dim] that these samples complete."""
        options = self._options
        if options.type == "waveform":
            return self._extractor(samples)
        self._num_samples += len(samples)
        self._samples = np.concatenate([self._samples, self._extractor.dithered(samples, self._rng)])
        if not options.snip_edges:
            self._mirror_edges(is_last)

        num_frames = self._extractor.num_frames(self._num_samples) if is_last else self._whole_frames()
        features = self._extractor.first_frames(self._samples[self._next_frame_start :], num_frames - self._frames_done)
        self._frames_done = num_frames
        self._next_frame_start += len(features) * options.window_shift
        self._drop_used_samples()
        return features

    def _whole_frames(self) -> int:
        """The number of frames that no later sample can change."""
        options = self._options
        if not (options.snip_edges or self._has_begun):
            return 0
        available = len(self._samples) - self._next_frame_start
        whole_frames = self._frames_done + max(0, 1 + (available - options.window_size) // options.window_shift)
        return min(whole_frames, self._extractor.num_frames(self._num_samples))

    def _mirror_edges(self, is_last: bool) -> None:
        """Mirror the start once there are samples enough, and the end when it comes."""
        size, shift = self._options.window_size, self._options.window_shift
        if self._has_begun and is_last:
            self._samples = np.pad(self._samples, (0, size), "symmetric")
        elif not self._has_begun and len(self._samples) >= (1 if is_last else max(size, shift)):
            mirrored = self._extractor.mirror_edges(self._samples)
            self._samples = mirrored if is_last else mirrored[:-size]
            self._has_begun = True

    def _drop_used_samples(self) -> None:
        """A frame's worth always stays, in case the end must be mirrored."""
        used = min(self._next_frame_start, max(0, len(self._samples) - self._options.window_size))
        self._samples = self._samples[used:]
        self._next_frame_start -= used
