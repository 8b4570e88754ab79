"""What the searches for a word list and for a grammar share."""

import numpy as np

from asrpipe.decoding.decoder import OnlineSearch
from asrpipe.decoding.scores import GrowingMatrix


class ScoreKeepingSearch(OnlineSearch):
    """Another search, whose scores are kept so that its final words can be judged against them."""

    def __init__(self, search: OnlineSearch) -> None:
        self._search = search
        self._scores = GrowingMatrix()

    def accept(self, scores: np.ndarray) -> None:
        self._search.accept(scores)
        self._scores.append(scores)

    def partial(self) -> list[str]:
        return self._search.partial()
