"""SpecAugment (Park et al., 2019), on the host: masks never change a compiled graph."""

import numpy as np

from asrpipe.config.train import SpecAugmentConfig

LONGEST_TIME_MASK = 0.2  # of the utterance


def spec_augment(
    features: np.ndarray, config: SpecAugmentConfig, bins: int, frame_shift: float, seed: tuple[int, ...]
) -> None:
    """Zero bands and stretches of [frames, input_dim], in place. A band covers its deltas and spliced copies too."""
    frames = len(features)
    chance = np.random.Generator(np.random.PCG64(np.array(seed, np.uint32)))  # default_rng(seed), but sooner
    time_masks = int(config.time_masks_per_second * frames * frame_shift / 1000 + chance.random())
    draws = chance.random((config.freq_masks + time_masks, 2)).tolist()
    bands = features.reshape(frames, features.shape[1] // bins, bins)
    if config.freq_warp:
        bands[:] = bands @ _warp(bins, config.freq_warp * chance.uniform(-1, 1), chance.uniform(0.25, 0.75))
    for draw in draws[: config.freq_masks]:
        bands[:, :, _stretch(bins, config.freq_share * bins, *draw)] = 0
    for draw in draws[config.freq_masks :]:
        features[_stretch(frames, min(config.time_width, LONGEST_TIME_MASK * frames), *draw)] = 0


def _warp(bins: int, shift: float, pivot: float) -> np.ndarray:
    """The matrix that interpolates each bin from its source. The ends stay; the pivot moves by `shift`."""
    moved = np.clip(pivot + shift, 0.05, 0.95)
    sources = (bins - 1) * np.interp(np.linspace(0, 1, bins), [0, moved, 1], [0, pivot, 1])
    return np.maximum(0, 1 - np.abs(np.arange(bins)[:, None] - sources)).astype(np.float32)


def _stretch(size: int, widest: float, width_draw: float, place_draw: float) -> slice:
    width = int(width_draw * (int(widest) + 1))
    start = int(place_draw * (size - width + 1))
    return slice(start, start + width)
