"""What every decoder offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from asrpipe.config.decoders import ScoreKind
from asrpipe.decoding.scores import GrowingMatrix
from asrpipe.decoding.search_weights import SearchWeights
from asrpipe.lang.classes import Classes
from asrpipe.lattices.weights import Weights
from asrpipe.lattices.word_times import TimedWord

SearchResult = TypeVar("SearchResult")
Normalise = Callable[[Iterable[str]], list[str]]  # turns a hypothesis's words into those that are scored

# What a decoder's folder may hold, besides a graph.
LM = "lm"
RESCORE_LM = "rescore_lm"
CLASS_LM = "class_lm"  # which rescores together with that one
ALLOWED_WORDS = "allowed_words.txt"


class NbestEntry(NamedTuple):
    """One hypothesis of an N-best list, with its unscaled costs."""

    words: list[str]
    graph: float
    acoustic: float


def distinct_sentences(entries: Iterable[NbestEntry], count: int) -> list[NbestEntry]:
    """The first `count` of entries that come best first. Of several that spell the same words, only the best counts."""
    distinct: dict[tuple[str, ...], NbestEntry] = {}
    for entry in entries:
        distinct.setdefault(tuple(entry.words), entry)
    return list(distinct.values())[:count]


class OnlineSearch(ABC):
    """The search of one utterance whose scores arrive a few frames at a time."""

    @abstractmethod
    def accept(self, scores: np.ndarray) -> None:
        """Take the next [frames, classes]."""

    @abstractmethod
    def partial(self) -> list[str]:
        """The best words so far. Later frames may change them."""

    @abstractmethod
    def finish(self) -> list[TimedWord]:
        """The words of the whole utterance, as `Decoder.timed` gives them."""

    def path_costs(self) -> np.ndarray | None:
        """After `finish`: what each frame adds to the cost of the best path, if the search can tell."""
        return None


class Decoder(ABC, Generic[SearchResult]):
    """A way from one utterance's scores to its words. A plug-in is built as `cls(classes, **its keys)`.

    `search` does the heavy work once, and everything else is asked of its result, perhaps under other weights. That
    result must be picklable, since it may wait on disk. Several threads may call one decoder at once.
    """

    takes: ClassVar[frozenset[ScoreKind]] = frozenset(ScoreKind)
    """The kinds of scores that it can search."""

    @classmethod
    def from_config(cls, config: Any, folder: Path | None, classes: Classes) -> Self:
        """Build it from its own config section, its folder, and the classes that the scores' columns stand for."""
        return cls(classes, **config.options)  # type: ignore[call-arg]

    def with_search_weights(self, weights: SearchWeights) -> Self:
        """This decoder with the weights of a head's network, if it runs a part of that."""
        return self

    @abstractmethod
    def search(self, scores: np.ndarray, weights: Weights, alternatives: bool = True) -> SearchResult:
        """`scores` is [frames, classes]. Without `alternatives`, only the best path at `weights` need be kept."""

    @abstractmethod
    def timed(self, result: SearchResult, weights: Weights) -> list[TimedWord]:
        """The best words, with their frames."""

    def best(self, result: SearchResult, weights: Weights) -> list[str]:
        """The best words. A sweep asks for them at every point of its grid, so a decoder may have a faster way."""
        return [word.word for word in self.timed(result, weights)]

    def start_search(self, weights: Weights) -> OnlineSearch:
        """Begin an utterance of a stream. By default, its scores are only gathered, and searched when words are due."""
        return GatheringSearch(self, weights)

    def n_best(self, result: SearchResult, weights: Weights, count: int) -> list[NbestEntry]:
        """Up to `count` distinct hypotheses, the best first."""
        return []

    def oracle_errors(self, result: SearchResult, reference: Sequence[str], normalise: Normalise = list) -> int | None:
        """The errors of the hypothesis nearest to the reference, or None if the search keeps no alternatives."""
        return None

    def lattice_entry(self, key: str, result: SearchResult) -> bytes:
        """The utterance's entry in a Kaldi archive of lattices, if there is one."""
        return b""

    def is_complete(self, result: SearchResult) -> bool:
        """False if the search reached no final state, so that its words are those of a partial path."""
        return True


class GatheringSearch(OnlineSearch):
    """The online search of a decoder that can only search whole utterances."""

    def __init__(self, decoder: Decoder[Any], weights: Weights) -> None:
        self._decoder = decoder
        self._weights = weights
        self._scores = GrowingMatrix()

    def accept(self, scores: np.ndarray) -> None:
        self._scores.append(scores)

    def partial(self) -> list[str]:
        if not len(self._scores.rows):
            return []
        result = self._decoder.search(self._scores.rows, self._weights, alternatives=False)
        return self._decoder.best(result, self._weights)

    def finish(self) -> list[TimedWord]:
        if not len(self._scores.rows):
            return []
        return self._decoder.timed(self._decoder.search(self._scores.rows, self._weights), self._weights)
