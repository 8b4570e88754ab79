"""CMVN, deltas and splicing of [frames, dim] features, as by Kaldi's apply-cmvn, add-deltas and splice-feats."""

import numpy as np

from asrpipe.config.features import FeaturesConfig

DELTA_WINDOW = 2  # frames on each side
VARIANCE_FLOOR = 1e-10


def cmvn_stats(features: np.ndarray) -> np.ndarray:
    """Kaldi's [2, dim + 1] CMVN statistics. Those of two sets of frames can be added.

    Row 0 has the sum of each column and then the number of frames. Row 1 has the sums of squares and then a zero.
    """
    values = features.astype(np.float64)
    stats = np.zeros((2, features.shape[1] + 1))
    stats[0, :-1] = values.sum(axis=0)
    stats[0, -1] = len(values)
    stats[1, :-1] = np.einsum("ij,ij->j", values, values)
    return stats


def mean_and_scale(stats: np.ndarray, norm_vars: bool) -> np.ndarray:
    """Turn CMVN statistics into a [2, dim] normaliser: a mean and a scale, for (features - mean) * scale."""
    num_frames = max(stats[0, -1], 1)
    mean, mean_square = stats[:, :-1] / num_frames
    if norm_vars:
        variance = np.maximum(mean_square - mean**2, VARIANCE_FLOOR)
        scale = variance**-0.5
    else:
        scale = np.ones_like(mean)
    return np.stack([mean, scale]).astype(np.float32)


def add_deltas(features: np.ndarray, order: int) -> np.ndarray:
    """Append deltas up to `order`, giving [frames, dim * (order + 1)]. The first and last frames are repeated."""
    if not order:
        return features
    if not len(features):
        return np.tile(features, order + 1)
    delta_kernel = np.arange(-DELTA_WINDOW, DELTA_WINDOW + 1, dtype=np.float32)
    delta_kernel /= np.vecdot(delta_kernel, delta_kernel)
    parts = [features]
    kernel = np.ones(1, np.float32)
    for _ in range(order):
        kernel = np.convolve(kernel, delta_kernel)  # as in Kaldi, each order filters the features themselves
        context = len(kernel) // 2
        padded = np.pad(features, ((context, context), (0, 0)), "edge")
        windows = np.lib.stride_tricks.sliding_window_view(padded, len(kernel), axis=0)  # [frames, dim, kernel]
        parts.append(windows @ kernel)
    return np.hstack(parts)


def splice(features: np.ndarray, left: int, right: int) -> np.ndarray:
    """Join each frame with its neighbours, giving [frames, dim * (left + 1 + right)]. The end frames are repeated."""
    if not (left or right):
        return features
    num_frames, dim = features.shape
    offsets = np.arange(-left, right + 1)
    neighbours = np.add.outer(np.arange(num_frames), offsets).clip(0, num_frames - 1)  # [frames, offsets]
    return features[neighbours].reshape(num_frames, len(offsets) * dim)


def as_model_input(features: np.ndarray, normaliser: np.ndarray | None, config: FeaturesConfig) -> np.ndarray:
    """Apply CMVN, deltas and splicing. The normaliser, from `mean_and_scale`, changes `features` in place."""
    if normaliser is not None:
        mean, scale = normaliser
        features -= mean
        features *= scale
    left, right = config.splice
    return splice(add_deltas(features, config.deltas), left, right)
