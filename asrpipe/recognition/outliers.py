"""Finding wrong transcripts in a set that the model was trained on.

Such a model has half learned the wrong words, and is unsure of all others, so no fixed threshold finds them. But they
still fit several times worse than the set's usual utterance does at its worst.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from asrpipe.recognition.aligned_text import DOUBTFUL, AlignedText, Misfit

# These were chosen on AN4's training set, with a fifth of its transcripts spoiled.
WINDOW_SECONDS = 0.6
TIMES_THE_USUAL = 3.5
LEAST_LIMIT = 5.0  # in nats


def misfit_limit(texts: Iterable[AlignedText]) -> float:
    """The most misfit that a window of these utterances may have."""
    worst = [float(_by_window(text).max()) for text in texts if len(text.frame_misfits)]
    return max(LEAST_LIMIT, TIMES_THE_USUAL * float(np.median(worst or [0])))


def with_outliers_in_doubt(text: AlignedText, limit: float) -> AlignedText:
    """The text with a further misfit wherever windows exceed the limit."""
    if not len(text.frame_misfits):
        return text
    is_in_doubt = np.convolve(_by_window(text) > limit, _window(text), "valid") > 0
    edges = np.flatnonzero(np.diff(is_in_doubt, prepend=False, append=False)) * _frame_shift(text)
    doubts = []
    for start, end in edges.reshape(-1, 2).tolist():
        tokens = [token for token in text.tokens if start < token.word.end and token.word.start < end]
        doubts.append(Misfit(start, end, DOUBTFUL, " ".join(text.as_written(tokens)) if tokens else ""))
    return replace(text, misfits=sorted(text.misfits + doubts))


def _by_window(text: AlignedText) -> np.ndarray:
    """The misfit of each window that has any of the text's frames."""
    return np.convolve(text.frame_misfits, _window(text))


def _window(text: AlignedText) -> np.ndarray:
    return np.ones(max(1, round(WINDOW_SECONDS / _frame_shift(text))))


def _frame_shift(text: AlignedText) -> float:
    return text.seconds / len(text.frame_misfits)
