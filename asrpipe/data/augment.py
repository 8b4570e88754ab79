"""SpecAugment (Park et al., 2019), on the host: masks never change a compiled graph."""

import numpy as np

from asrpipe.config.features import ExtractionConfig
from asrpipe.config.train import SpecAugmentConfig

LONGEST_TIME_MASK = 0.2  # of the utterance


def spec_augment(
    features: np.ndarray, config: SpecAugmentConfig, bins: int, layout: ExtractionConfig, seed: tuple[int, ...]
) -> None:
    """Zero bands and stretches of [frames, input_dim], in place. A band covers its deltas and spliced copies too."""
    frames = len(features)
    chance = np.random.Generator(np.random.PCG64(np.array(seed, np.uint32)))  # default_rng(seed), but sooner
    time_masks = int(config.time_masks_per_second * frames * layout.frame_shift / 1000 + chance.random())
    draws = chance.random((config.freq_masks + time_masks, 2)).tolist()
    bands = features.reshape(frames, features.shape[1] // bins, bins)
    for draw in draws[: config.freq_masks]:
        bands[:, :, _stretch(bins, config.freq_share * bins, *draw)] = 0
    for draw in draws[config.freq_masks :]:
        features[
            _stretch(frames, min(config.time_width * layout.rows_per_frame, LONGEST_TIME_MASK * frames), *draw)
        ] = 0


def _stretch(size: int, widest: float, width_draw: float, place_draw: float) -> slice:
    width = int(width_draw * (int(widest) + 1))
    start = int(place_draw * (size - width + 1))
    return slice(start, start + width)
