"""MMI's forward-backward pass over the bigram, compiled for the CPU. `mmi_recursions.py` is its reference.

The rows go through their frames side by side, so that following an arc is a few vector instructions for all of them.
"""

import numpy as np
import torch
from torch import Tensor

from asrpipe.jit import inner_kernel, kernel
from asrpipe.models.mmi_recursions import LEAK, Recursions


class CompiledRecursions(Recursions):
    """The same results as `Recursions`. The numerator has few states, so its pass stays a loop."""

    def __init__(self, bigram: Tensor) -> None:
        matrix = bigram.numpy()
        sources, targets = matrix.nonzero()
        self._arcs = sources.astype(np.uint32), targets.astype(np.uint32), matrix[sources, targets]

    def over_bigram(self, likelihoods: Tensor, continues: Tensor) -> tuple[Tensor, Tensor]:
        scales, posteriors = torch.empty(continues.shape), torch.empty(likelihoods.shape)
        inputs = likelihoods.contiguous().numpy(), continues.T.float().contiguous().numpy()
        _forward_backward(*inputs, *self._arcs, scales.numpy(), posteriors.numpy())
        return scales.log(), posteriors


@kernel
def _forward_backward(
    likelihoods: np.ndarray,
    continues: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    probs: np.ndarray,
    scales: np.ndarray,
    posteriors: np.ndarray,
) -> None:
    """Fill `scales`, [rows, frames], and `posteriors`, [rows, frames, classes]. `continues` is [frames, rows]."""
    rows, frames, classes = likelihoods.shape
    alphas = np.ones((frames, classes, rows), np.float32)
    for frame in range(frames):
        if frame > 0:
            _follow_arcs(alphas[frame - 1], sources, targets, probs, continues[frame], alphas[frame])
        scales[:, frame] = _multiply_and_normalise(alphas[frame], likelihoods[:, frame].T)

    beta = np.ones((classes, rows), np.float32)
    beta_before = np.empty_like(beta)
    for frame in range(frames - 1, -1, -1):
        _multiply_and_normalise(alphas[frame], beta)  # which makes it the posterior
        for row in range(rows):
            for state in range(classes):
                posteriors[row, frame, state] = alphas[frame, state, row]
        _multiply_and_normalise(beta, likelihoods[:, frame].T)
        _follow_arcs(beta, targets, sources, probs, continues[frame], beta_before)
        beta, beta_before = beta_before, beta


@kernel
def _multiply_and_normalise(weights: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Multiply weights of [classes, rows] by factors, and scale each row to a sum of 1. Return the sums before."""
    classes, rows = weights.shape
    totals = np.zeros(rows, np.float32)
    for state in range(classes):
        for row in range(rows):
            weights[state, row] *= factors[state, row]
        for row in range(rows):
            totals[row] += weights[state, row]
    for state in range(classes):
        for row in range(rows):
            weights[state, row] /= totals[row]
    return totals


@inner_kernel
def _follow_arcs(
    weights: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    probs: np.ndarray,
    continues: np.ndarray,
    arrived: np.ndarray,
) -> None:
    """Fill `arrived` with what the arcs carry. Where a row does not continue, every class gets the same."""
    classes, rows = weights.shape
    arrived[:] = 0
    for arc in range(len(probs)):
        source, target, prob = sources[arc], targets[arc], probs[arc]
        for row in range(rows):
            arrived[target, row] += prob * weights[source, row]
    for state in range(classes):
        for row in range(rows):
            arrived[state, row] = arrived[state, row] + np.float32(LEAK) if continues[row] else 1
