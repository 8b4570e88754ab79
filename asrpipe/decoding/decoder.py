"""What every decoder offers. `search` does the heavy work once, and the rest is asked of what it found."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from asrpipe.decoding.grid import Weights
from asrpipe.decoding.word_times import TimedWord

Found = TypeVar("Found")


class Alternative(NamedTuple):
    words: list[str]
    graph: float  # the costs, unscaled
    acoustic: float


class Decoder(ABC, Generic[Found]):
    """Safe to call from several threads. What `search` returns is plain data, which can wait on disk."""

    @abstractmethod
    def search(self, scores: np.ndarray, weights: Weights, alternatives: bool = True) -> Found:
        """`scores` is [frames, classes]. Without `alternatives`, only the best path at `weights` need be kept."""

    @abstractmethod
    def best(self, found: Found, weights: Weights) -> list[str]: ...

    @abstractmethod
    def timed(self, found: Found, weights: Weights) -> list[TimedWord]:
        """The same words, with their frames."""

    def n_best(self, found: Found, weights: Weights, count: int) -> list[Alternative]:
        return []

    def oracle_errors(self, found: Found, reference: Sequence[str]) -> int | None:
        return None

    def lattice_entry(self, key: str, found: Found) -> bytes:
        return b""

    def is_complete(self, found: Found) -> bool:
        return True
