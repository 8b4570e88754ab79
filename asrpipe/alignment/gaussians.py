"""Gaussian mixture models (GMMs) with diagonal covariances. They make the first alignments, and are then discarded.

Everything works on the moments of a frame x, the vector [1, x, x²] of length 1 + 2 * dim. The sufficient statistics
of a Gaussian are sums of moments, and its log-density is a dot product with them.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from asrpipe.features.spectral import cosine_transform
from asrpipe.features.transforms import add_deltas

NUM_CEPSTRA = 13
DELTA_ORDER = 2
FILTERBANK_CORRELATION = 0.4  # features whose neighbouring columns correlate more are taken for a filterbank

VARIANCE_FLOOR = 0.02  # as a share of the variance of all frames
FRAMES_PER_COMPONENT = 50  # a pdf with fewer gets a smaller mixture
MIN_COMPONENT_FRAMES = 10  # a component with fewer is removed
MIN_PDF_FRAMES = 5  # a pdf with fewer is fitted to all frames instead
MAX_FRAMES = 20_000  # more are subsampled before a mixture or a variance is estimated from them
SPLIT_DISTANCE = 0.2  # how far the halves of a split component move, in standard deviations
EM_STEPS = 2  # after each round of splitting

_TINY = 1e-10  # against division by zero
_LOG_ZERO = -1e30
_MIN_RELATIVE_LOG_LIKELIHOOD = -30  # of a component, against the best one for the frame


@dataclass(frozen=True)
class GmmFrontEnd:
    """A function from features to observations that suit diagonal Gaussians: a few decorrelated columns with deltas."""

    transform: np.ndarray  # [feature dim, at most NUM_CEPSTRA]

    @classmethod
    def fit(cls, features: np.ndarray) -> Self:
        """Choose the transform from a sample [frames, dim]: a DCT for a filterbank, or else the first columns."""
        dim = features.shape[1]
        standardised = features - features.mean(axis=0)
        standardised /= standardised.std(axis=0) + _TINY
        is_filterbank = dim > 1 and (standardised[:, 1:] * standardised[:, :-1]).mean() > FILTERBANK_CORRELATION
        transform = cosine_transform(dim, dim) if is_filterbank else np.eye(dim)
        return cls(np.ascontiguousarray(transform[:, :NUM_CEPSTRA], np.float32))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return add_deltas(features @ self.transform, DELTA_ORDER)


def moments(observations: np.ndarray) -> np.ndarray:
    """Return [1, x, x²] for each frame x: [frames, dim] becomes [frames, 1 + 2 * dim]."""
    ones = np.ones((len(observations), 1), observations.dtype)
    return np.hstack([ones, observations, observations**2])


def means_and_variances(stats: np.ndarray, floor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Turn summed moments [..., 1 + 2 * dim] into means and floored variances, each [..., dim]."""
    counts = np.maximum(stats[..., :1], _TINY)
    means, mean_squares = np.split(stats[..., 1:] / counts, 2, axis=-1)
    return means, np.maximum(mean_squares - means**2, floor)


def variance_floor(observations: np.ndarray) -> np.ndarray:
    """Return the smallest variance that a Gaussian may have in each dimension."""
    return VARIANCE_FLOOR * _subsample(observations).var(axis=0) + _TINY


def _subsample(rows: np.ndarray) -> np.ndarray:
    """Return at most MAX_FRAMES evenly spaced rows."""
    step = 1 + len(rows) // MAX_FRAMES
    return rows[::step]


@dataclass(frozen=True)
class DiagGmms:
    """A GMM for each pdf."""

    coefficients: np.ndarray
    """[components, pdfs, 1 + 2 * dim]. The dot product with a frame's moments is the component's weighted log-density.

    A mixture with fewer components is padded with ones that never score best.
    """

    @classmethod
    def fit(cls, observations: np.ndarray, pdf_of_frame: np.ndarray, num_pdfs: int, max_components: int) -> Self:
        """Estimate each pdf's mixture from its frames among `observations` [frames, dim]."""
        floor = variance_floor(observations)
        coefficients = np.zeros((max_components, num_pdfs, 1 + 2 * observations.shape[1]), np.float32)
        coefficients[:, :, 0] = _LOG_ZERO
        frames_by_pdf = np.argsort(pdf_of_frame, kind="stable")
        boundaries = np.searchsorted(pdf_of_frame[frames_by_pdf], np.arange(1, num_pdfs))
        for pdf, frames in enumerate(np.split(frames_by_pdf, boundaries)):
            num_components = min(max_components, max(1, len(frames) // FRAMES_PER_COMPONENT))
            if len(frames) < MIN_PDF_FRAMES:
                frames = frames_by_pdf
            mixture = _fit_mixture(moments(observations[_subsample(frames)]), num_components, floor)
            coefficients[: len(mixture), pdf] = mixture
        return cls(coefficients)

    def log_likelihoods(self, observations: np.ndarray, pdfs: np.ndarray) -> np.ndarray:
        """Score the frames under the given pdfs, as [frames, len(pdfs)]. The best component stands for its mixture."""
        frame_moments = moments(observations)
        best = frame_moments @ self.coefficients[0, pdfs].T
        for component in self.coefficients[1:]:
            np.maximum(best, frame_moments @ component[pdfs].T, out=best)
        return best


class _Mixture(NamedTuple):
    """One GMM while it is being estimated."""

    counts: np.ndarray  # [components, 1] the frames that each explains
    means: np.ndarray  # [components, dim]
    variances: np.ndarray  # [components, dim]

    @classmethod
    def from_stats(cls, stats: np.ndarray, floor: np.ndarray) -> Self:
        means, variances = means_and_variances(stats, floor)
        return cls(stats[:, :1], means, variances)

    def coefficients(self) -> np.ndarray:
        """Return each component's weighted log-density as coefficients of the moments, without the constant in 2π."""
        log_weights = np.log(self.counts / self.counts.sum())
        log_normalisers = (np.log(self.variances) + self.means**2 / self.variances).sum(axis=1, keepdims=True) / 2
        constants = log_weights - log_normalisers
        return np.hstack([constants, self.means / self.variances, -0.5 / self.variances]).astype(np.float32)


def _fit_mixture(frame_moments: np.ndarray, num_components: int, floor: np.ndarray) -> np.ndarray:
    """Grow a mixture from one Gaussian, by splitting and EM. Return its coefficients, [components, 1 + 2 * dim]."""
    mixture = _Mixture.from_stats(frame_moments.sum(axis=0, dtype=np.float64, keepdims=True), floor)
    num_doublings = math.ceil(math.log2(num_components))
    for _ in range(num_doublings):
        mixture = _split_heaviest(mixture, num_components - len(mixture.counts))
        for _ in range(EM_STEPS):
            mixture = _em_step(mixture, frame_moments, floor)
    return mixture.coefficients()


def _split_heaviest(mixture: _Mixture, max_splits: int) -> _Mixture:
    """Split the components with the most frames in two, and move the halves apart."""
    heaviest = np.argsort(-mixture.counts[:, 0], kind="stable")[:max_splits]
    shift = SPLIT_DISTANCE * np.sqrt(mixture.variances[heaviest])
    counts = mixture.counts.copy()
    counts[heaviest] /= 2
    means = mixture.means.copy()
    means[heaviest] -= shift
    return _Mixture(
        counts=np.vstack([counts, counts[heaviest]]),
        means=np.vstack([means, means[heaviest] + 2 * shift]),
        variances=np.vstack([mixture.variances, mixture.variances[heaviest]]),
    )


def _em_step(mixture: _Mixture, frame_moments: np.ndarray, floor: np.ndarray) -> _Mixture:
    """Re-estimate the mixture once. Components with too few frames are removed, except for the heaviest."""
    log_likelihoods = mixture.coefficients() @ frame_moments.T  # [components, frames]
    likelihoods = np.exp((log_likelihoods - log_likelihoods.max(axis=0)).clip(_MIN_RELATIVE_LOG_LIKELIHOOD))
    posteriors = likelihoods / likelihoods.sum(axis=0)
    stats = (posteriors @ frame_moments).astype(np.float64)
    counts = stats[:, 0]
    return _Mixture.from_stats(stats[counts >= min(MIN_COMPONENT_FRAMES, counts.max())], floor)
