from itertools import groupby

import numpy as np

from asrpipe.decoding import Decoder, ScoreKind, TimedWord, Weights


class PenalisedGreedy(Decoder[np.ndarray]):
    """Greedy decoding of characters, in which each word end costs the word penalty that was chosen on dev."""

    takes = frozenset({ScoreKind.SPELLINGS})

    def __init__(self, classes, blank_bonus: float = 0.0) -> None:
        self.symbols = classes.symbols
        self.word_end = classes.symbols.index("<space>")
        self.blank_bonus = blank_bonus

    def search(self, scores: np.ndarray, weights: Weights, alternatives: bool = True) -> np.ndarray:
        return scores  # nothing can be done before the weights are known

    def timed(self, result: np.ndarray, weights: Weights) -> list[TimedWord]:
        bonus = np.zeros(len(self.symbols))
        bonus[0] = self.blank_bonus
        bonus[self.word_end] = -weights.word_penalty
        path = (result + bonus).argmax(axis=1)
        onsets = np.flatnonzero((path != 0) & (np.diff(path, prepend=0) != 0)).tolist()
        words = []
        for is_word_end, group in groupby(onsets, key=lambda frame: path[frame] == self.word_end):
            frames = list(group)
            if not is_word_end:
                spelling = "".join(self.symbols[unit] for unit in path[frames])
                words.append(TimedWord(spelling, start=frames[0], end=frames[-1] + 1, confidence=None))
        return words
