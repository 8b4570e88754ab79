import numpy as np


def greedy_labels(scores: np.ndarray) -> list[int]:
    """Each frame's best class, without repeats and blanks. `scores` is [frames, classes]."""
    return collapse(scores.argmax(axis=1)) if scores.size else []


def collapse(frame_labels: np.ndarray) -> list[int]:
    changes = np.diff(frame_labels, prepend=0) != 0
    return frame_labels[changes & (frame_labels != 0)].tolist()
