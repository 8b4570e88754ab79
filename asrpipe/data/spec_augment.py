"""SpecAugment (Park et al., 2019). It runs on the host, so that masks never change a compiled graph."""

import numpy as np

from asrpipe.config.features import ExtractionConfig
from asrpipe.config.train import SpecAugmentConfig

MAX_TIME_MASK_SHARE = 0.2  # of the utterance


def spec_augment(
    features: np.ndarray, config: SpecAugmentConfig, bins: int, layout: ExtractionConfig, seed: tuple[int, ...]
) -> None:
    """Apply frequency and time masks to [frames, input_dim], in place.

    A frame may hold several copies of the `bins`, as deltas or by splicing. A frequency mask covers them all.
    """
    frames, input_dim = features.shape
    rng = np.random.Generator(np.random.PCG64(np.array(seed, np.uint32)))  # default_rng(seed), but faster to make
    expected_time_masks = config.time_masks_per_second * frames * layout.frame_shift / 1000
    time_masks = int(expected_time_masks + rng.random())  # rounded at random, which keeps the mean
    draws = rng.random((config.freq_masks + time_masks, 2)).tolist()

    by_bin = features.reshape(frames, input_dim // bins, bins)  # a view
    for width_draw, start_draw in draws[: config.freq_masks]:
        by_bin[:, :, _mask(bins, config.freq_share * bins, width_draw, start_draw)] = 0

    max_time_width = min(config.time_width * layout.rows_per_frame, MAX_TIME_MASK_SHARE * frames)
    for width_draw, start_draw in draws[config.freq_masks :]:
        features[_mask(frames, max_time_width, width_draw, start_draw)] = 0


def _mask(size: int, max_width: float, width_draw: float, start_draw: float) -> slice:
    """A random slice of an axis of this size, from two uniform draws in [0, 1)."""
    width = int(width_draw * (int(max_width) + 1))
    start = int(start_draw * (size - width + 1))
    return slice(start, start + width)
