"""CTC's forward-backward algorithm for the CPU, on scaled probabilities.

It needs no logarithm or exponential for each state, as PyTorch's kernel does, and so takes a fraction of the time. A
row has the states blank, label 1, blank, ..., blank.
"""

import numpy as np

from asrpipe.jit import kernel

NEGLIGIBLE = 1e-300  # a smaller weight counts as 0, since denormal numbers are slow
LEAST_OVERLAP = 1e-250  # of a frame's forward and backward weights. With less, what was neglected might matter


@kernel
def ctc_occupancies(probs: np.ndarray, labels: np.ndarray, occupancies: np.ndarray) -> float:
    """One row's log-likelihood, or NaN if scaled probabilities cannot tell it.

    `probs` is [frames, classes] in float64, with the blank first. Each class's posterior on each frame is added to
    `occupancies`, which has the same shape.
    """
    frames = len(probs)
    classes = np.zeros(2 * len(labels) + 1, np.int64)
    classes[1::2] = labels
    alphas, log_likelihood = _forward(probs, classes)
    reversed_betas, _ = _forward(probs[::-1].copy(), classes[::-1].copy())
    joint = np.empty(len(classes))
    for frame in range(frames):
        betas = reversed_betas[frames - 1 - frame, ::-1]
        for state in range(len(classes)):
            joint[state] = alphas[frame, state] * betas[state] * probs[frame, classes[state]]
        overlap = joint.sum()
        if not overlap > LEAST_OVERLAP:
            return np.nan
        for state in range(len(classes)):
            occupancies[frame, classes[state]] += joint[state] / overlap
    return log_likelihood


@kernel
def _forward(probs: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, float]:
    """The weight with which paths arrive in each state on each frame, before its emission; and the log-likelihood.

    Each frame's weights are scaled by the total of the frame before.
    """
    frames, states = len(probs), len(classes)
    may_skip = np.zeros(states)  # a path may skip the blank between unequal labels
    may_skip[2:] = classes[2:] != classes[:-2]
    arrivals = np.zeros((frames, states))
    arrivals[0, :2] = 1
    emitted = np.zeros(states + 2)  # it has two more states in front, which stay empty
    log_scale = 0.0
    for frame in range(frames):
        for state in range(states):
            weight = arrivals[frame, state] * probs[frame, classes[state]]
            emitted[state + 2] = weight if weight > NEGLIGIBLE else 0.0
        if frame == frames - 1:
            break
        total = emitted.sum()
        log_scale += np.log(total)
        for state in range(states):
            arrived = emitted[state + 2] + emitted[state + 1] + may_skip[state] * emitted[state]
            arrivals[frame + 1, state] = arrived / total
    return arrivals, log_scale + np.log(emitted[-2:].sum())
