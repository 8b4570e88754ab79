"""Imitating other voices, speaking rates, microphones and noise, on log filterbank features.

Each function takes [frames, bins] and returns the same shape. Levels are in nats of power, as in unnormalised features.
"""

import numpy as np

from asrpipe.audio.acoustics import curve_through
from asrpipe.config.features import FeaturesConfig
from asrpipe.config.train import DistortConfig

USUAL_DEVIATION = 3.0  # of a log filterbank's values, which is thus about the unit of features with `norm_vars`
FRAMES_PER_TEMPO = 40
NOISE_LEVELS = (-4.5, -1.0)  # beside the utterance's mean
NOISE_COLOUR = 0.9  # the deviation of the noise's level over frequency
NOISE_FLICKER = 0.45  # and over time
CURVE_POINTS = 5


def vary_tempo(features: np.ndarray, config: DistortConfig, seed: tuple[int, ...]) -> np.ndarray:
    """Speed some stretches up and slow others down, by dropping and repeating frames."""
    frames = len(features)
    rng = np.random.default_rng(seed)
    tempos = np.exp(rng.uniform(-config.tempo, config.tempo, max(2, frames // FRAMES_PER_TEMPO)))
    ends = np.append(0, np.cumsum(tempos)) / tempos.sum() * (frames - 1)
    return features[np.rint(_curve_through(ends, frames)).astype(int)]


def vary_spectrum(
    features: np.ndarray, config: DistortConfig, options: FeaturesConfig, seed: tuple[int, ...]
) -> np.ndarray:
    """Give an utterance another vocal tract, a floor of noise, and another microphone."""
    rng = np.random.default_rng(seed)
    unit = USUAL_DEVIATION if options.norm_vars and options.cmvn != "none" else 1.0
    levels = _warp_frequencies(unit * features, config.warp, rng)
    if rng.random() < config.noise:
        levels = _add_noise(levels, rng)
    return _equalise(levels, config.equalise, rng) / unit


def _warp_frequencies(levels: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Move the formants. The shift is mostly the same for all of them, and fades towards the lowest bin."""
    bins = levels.shape[1]
    shifts = rng.uniform(-1, 1) * np.array([0, 1, 1, 1]) + rng.uniform(-0.5, 0.5, 4)
    sources = np.clip(np.arange(bins) + share * bins * _curve_through(shifts, bins), 0, bins - 1)
    interpolation = np.maximum(0, 1 - np.abs(np.arange(bins)[:, None] - sources))  # [old bins, new bins]
    return levels @ interpolation.astype(np.float32)


def _add_noise(levels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Afterwards each bin has its old mean, since CMVN would have removed the change."""
    bins = levels.shape[1]
    mean = levels.mean(axis=0)
    spectrum = rng.uniform(*NOISE_LEVELS) + NOISE_COLOUR * _curve_through(rng.standard_normal(CURVE_POINTS), bins)
    noise = spectrum + NOISE_FLICKER * rng.standard_normal(levels.shape, np.float32)
    noisy = np.log(np.exp(levels - mean) + np.exp(noise))
    return noisy + (mean - noisy.mean(axis=0))


def _equalise(levels: np.ndarray, deviation: float, rng: np.random.Generator) -> np.ndarray:
    """Change the level of each band, the overall level, and a little the dynamic range."""
    bins = levels.shape[1]
    mean = levels.mean(axis=0)
    offsets = deviation * (rng.normal() + _curve_through(rng.standard_normal(CURVE_POINTS), bins))
    ranges = np.exp(deviation / (2 * USUAL_DEVIATION) * _curve_through(rng.standard_normal(2), bins))
    return (levels - mean) * ranges + (mean + offsets)


def _curve_through(points: np.ndarray, length: int) -> np.ndarray:
    return curve_through(points, length).astype(np.float32)
