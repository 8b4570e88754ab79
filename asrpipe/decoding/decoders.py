"""The decoders that a config can name, behind one interface."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asrpipe.config.decoders import DecoderConfig
from asrpipe.decoding.greedy import greedy_labels
from asrpipe.decoding.grid import Weights
from asrpipe.decoding.scores import check_scores
from asrpipe.errors import InputError
from asrpipe.kaldi.tables import read_symbols
from asrpipe.lang.units import Units


class Decoded(NamedTuple):
    hypotheses: list[list[str]]  # one for each point that was asked for
    complete: bool = True


class Decoder(ABC):
    """Safe to call from several threads."""

    unit = "word"

    @abstractmethod
    def __call__(self, scores: np.ndarray, weights: Weights, points: Sequence[Weights]) -> Decoded:
        """Search [frames, classes] of log-probabilities with `weights`, and give the best words at each point."""


class GreedyDecoder(Decoder):
    def __init__(self, units: Units) -> None:
        self.units = units
        self.unit = "phone" if units.kind == "phone" else "word"

    def __call__(self, scores: np.ndarray, weights: Weights, points: Sequence[Weights]) -> Decoded:
        check_scores(scores)
        return Decoded([self.units.read_out(greedy_labels(scores))] * len(points))


class GraphDecoder(Decoder):
    def __init__(self, folder: Path, config: DecoderConfig, units: Units) -> None:
        from asrpipe.decoding.graph import load_graph  # numba is slow to import, and greedy decoding needs none

        self.config = config
        self.graph = load_graph(folder)
        self._searches = threading.local()
        check_graph_units(folder, self.graph.width, units)

    def __call__(self, scores: np.ndarray, weights: Weights, points: Sequence[Weights]) -> Decoded:
        from asrpipe.decoding.lattice import best_path, words_of
        from asrpipe.decoding.search import GraphSearch, SearchOptions

        config = self.config
        if not hasattr(self._searches, "mine"):
            self._searches.mine = GraphSearch(self.graph)
        if config.blank_penalty and scores.size:
            scores = scores.copy()
            scores[:, 0] -= config.blank_penalty
        lattice_beam = 0.0 if list(points) == [weights] else config.lattice_beam
        options = SearchOptions(config.beam, config.max_active, config.min_active, lattice_beam, 1.0, *weights)
        lattice = self._searches.mine(scores, options)
        return Decoded([words_of(best_path(lattice, point), self.graph) for point in points], lattice.complete)


def check_graph_units(folder: Path, width: int, units: Units) -> None:
    fits = width <= len(units.symbols)
    if (folder / "tokens.txt").exists():
        tokens = read_symbols(folder / "tokens.txt")
        fits &= all(tokens.get(label) == symbol for label, symbol in enumerate(units.symbols[1:], 2))
    if not fits:
        raise InputError(
            f"{folder}: this graph reads {width} classes that are not the model's {len(units.symbols)} units. "
            "Use a graph that was built for this model."
        )


def make_decoder(config: DecoderConfig, graph: Path | None, units: Units) -> Decoder:
    return GraphDecoder(graph, config, units) if graph else GreedyDecoder(units)
