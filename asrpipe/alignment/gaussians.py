"""Mixtures of diagonal Gaussians. They are scaffolding for the first alignments, and are then thrown away."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from asrpipe.features.spectral import cosine_transform
from asrpipe.features.transforms import add_deltas

CEPSTRA = 13
VARIANCE_FLOOR = 0.02  # of all frames' variance
FRAMES_PER_COMPONENT = 50
MOST_FRAMES = 20_000  # that one mixture is fitted to
SPLIT_DISTANCE = 0.2  # deviations
EM_STEPS = 2


@dataclass(frozen=True)
class Observer:
    """From features to what diagonal Gaussians can model: a few decorrelated columns, with their deltas."""

    transform: np.ndarray

    @classmethod
    def fit(cls, sample: np.ndarray) -> Self:
        dim, centred = sample.shape[1], sample - sample.mean(axis=0)
        centred /= centred.std(axis=0) + 1e-10
        is_filterbank = dim > 1 and (centred[:, 1:] * centred[:, :-1]).mean() > 0.4  # neighbours move together
        transform = cosine_transform(dim, dim) if is_filterbank else np.eye(dim)
        return cls(np.ascontiguousarray(transform[:, :CEPSTRA], np.float32))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return add_deltas(features @ self.transform, 2)


def moments(observations: np.ndarray) -> np.ndarray:
    """[frames, 1 + 2 * dim]: 1, x and x². Statistics are sums of these, and a log-density is linear in them."""
    return np.hstack([np.ones((len(observations), 1), observations.dtype), observations, observations**2])


def means_and_variances(stats: np.ndarray, floor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    means, squares = np.split(stats[..., 1:] / np.maximum(stats[..., :1], 1e-10), 2, axis=-1)
    return means, np.maximum(squares - means**2, floor)


def variance_floor(observations: np.ndarray) -> np.ndarray:
    return VARIANCE_FLOOR * observations[:: 1 + len(observations) // MOST_FRAMES].var(axis=0) + 1e-10


@dataclass(frozen=True)
class Gaussians:
    weights: np.ndarray  # [components, classes, moments]

    @classmethod
    def fit(cls, observations: np.ndarray, labels: np.ndarray, classes: int, components: int) -> Self:
        floor, order = variance_floor(observations), np.argsort(labels, kind="stable")
        weights = np.zeros((components, classes, 1 + 2 * observations.shape[1]), np.float32)
        weights[:, :, 0] = -1e30
        for label, rows in enumerate(np.split(order, np.searchsorted(labels[order], np.arange(1, classes)))):
            wanted = min(components, max(1, len(rows) // FRAMES_PER_COMPONENT))
            rows = rows if len(rows) >= 5 else order  # an unseen class sounds like anything
            mixture = _fit(moments(observations[rows[:: 1 + len(rows) // MOST_FRAMES]]), wanted, floor)
            weights[: len(mixture), label] = mixture
        return cls(weights)

    def log_likelihoods(self, observations: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """[frames, classes]. The best component stands for the mixture."""
        expanded = moments(observations)
        best = expanded @ self.weights[0, classes].T
        for component in self.weights[1:]:
            np.maximum(best, expanded @ component[classes].T, out=best)
        return best


def _fit(frames: np.ndarray, components: int, floor: np.ndarray) -> np.ndarray:
    """Grown by splitting the heaviest components. Returns each one's log-density, as weights on the moments."""
    stats = frames.sum(axis=0, dtype=np.float64)[None]
    counts, (means, variances) = stats[:, :1], means_and_variances(stats, floor)
    for _ in range((components - 1).bit_length()):
        heavy = np.argsort(-counts[:, 0], kind="stable")[: components - len(counts)]
        shift = SPLIT_DISTANCE * np.sqrt(variances[heavy])
        counts[heavy] /= 2
        means[heavy] -= shift
        counts, variances = np.vstack([counts, counts[heavy]]), np.vstack([variances, variances[heavy]])
        means = np.vstack([means, means[heavy] + 2 * shift])
        for _ in range(EM_STEPS):
            shares = _log_densities(counts, means, variances) @ frames.T
            shares = np.exp((shares - shares.max(axis=0)).clip(-30))
            stats = (shares / shares.sum(axis=0) @ frames).astype(np.float64)
            stats = stats[stats[:, 0] >= min(FRAMES_PER_COMPONENT / 5, stats[:, 0].max())]
            counts, (means, variances) = stats[:, :1], means_and_variances(stats, floor)
    return _log_densities(counts, means, variances)


def _log_densities(counts: np.ndarray, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    constant = np.log(counts / counts.sum()) - (np.log(variances) + means**2 / variances).sum(1, keepdims=True) / 2
    return np.hstack([constant, means / variances, -0.5 / variances]).astype(np.float32)
