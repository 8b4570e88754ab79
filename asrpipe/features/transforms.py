"""CMVN, deltas and splicing, as Kaldi's apply-cmvn, add-deltas and splice-feats."""

import numpy as np

from asrpipe.config.features import FeaturesConfig

DELTA_WINDOW = 2
VARIANCE_FLOOR = 1e-10


def cmvn_stats(features: np.ndarray) -> np.ndarray:
    """Kaldi's [2, dim + 1]: sums and the frame count, and below them sums of squares. Stats of two sets add up."""
    values = features.astype(np.float64)
    stats = np.zeros((2, features.shape[1] + 1))
    stats[0] = [*values.sum(axis=0), len(values)]
    stats[1, :-1] = np.einsum("ij,ij->j", values, values)
    return stats


def mean_and_scale(stats: np.ndarray, norm_vars: bool) -> np.ndarray:
    """[2, dim], such that (features - mean) * scale is normalised."""
    mean, squares = stats[:, :-1] / max(stats[0, -1], 1)
    scale = np.maximum(squares - mean**2, VARIANCE_FLOOR) ** -0.5 if norm_vars else np.ones_like(mean)
    return np.stack([mean, scale]).astype(np.float32)


def add_deltas(features: np.ndarray, order: int) -> np.ndarray:
    """[frames, dim * (order + 1)]. The first and last frames stand in for those beyond the ends."""
    if not order or not len(features):
        return np.tile(features, order + 1) if order else features
    slope = np.arange(-DELTA_WINDOW, DELTA_WINDOW + 1, dtype=np.float32)
    slope /= np.vecdot(slope, slope)
    parts, kernel = [features], np.ones(1, np.float32)
    for _ in range(order):
        kernel = np.convolve(kernel, slope)
        padded = np.pad(features, ((len(kernel) // 2,) * 2, (0, 0)), "edge")
        parts.append(np.lib.stride_tricks.sliding_window_view(padded, len(kernel), axis=0) @ kernel)
    return np.hstack(parts)


def splice(features: np.ndarray, left: int, right: int) -> np.ndarray:
    """[frames, dim * (left + 1 + right)], with the ends repeated likewise."""
    if not (left or right):
        return features
    neighbours = np.add.outer(np.arange(len(features)), np.arange(-left, right + 1)).clip(0, len(features) - 1)
    return features[neighbours].reshape(len(features), (left + 1 + right) * features.shape[1])


def as_model_input(features: np.ndarray, normaliser: np.ndarray | None, config: FeaturesConfig) -> np.ndarray:
    """Normalised in place with `mean_and_scale`'s answer; then with deltas, and spliced."""
    if normaliser is not None:
        features -= normaliser[0]
        features *= normaliser[1]
    return splice(add_deltas(features, config.deltas), *config.splice)
