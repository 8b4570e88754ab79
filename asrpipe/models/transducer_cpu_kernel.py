"""The recursion of the transducer's loss for the CPU."""

import math

import numpy as np

from asrpipe.jit import kernel

NEGLIGIBLE = 20.0  # a term that is so many nats below the other adds nothing in float32
UNREACHED = -1e8  # a lower log-probability comes of an arc of LOG_ZERO


@kernel
def transducer_alphas(start: np.ndarray, stay: np.ndarray, arrive: np.ndarray) -> np.ndarray:
    """The result of `recursion_by_loop`. Few places are reached by both arcs, and only those need a logarithm."""
    rows, frames, places = stay.shape
    alphas = np.empty_like(stay)
    for row in range(rows):
        alphas[row, 0] = start[row]
        for frame in range(frames - 1):
            before, after = alphas[row, frame], alphas[row, frame + 1]
            after[0] = before[0] + stay[row, frame, 0]
            for place in range(1, places):
                stayed = before[place] + stay[row, frame, place]
                arrived = before[place - 1] + arrive[row, frame, place]
                after[place] = max(stayed, arrived)
                gap = abs(stayed - arrived)
                if gap < NEGLIGIBLE and after[place] > UNREACHED:
                    after[place] += math.log1p(math.exp(-gap))
    return alphas
