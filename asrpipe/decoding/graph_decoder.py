"""The graph search as a decoder, for CTC's TLG and for a Kaldi model's HCLG."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from asrpipe.config.decoders import GraphDecoderConfig
from asrpipe.decoding.decoder import CLASS_LM, LM, RESCORE_LM, Decoder, NbestEntry, Normalise, OnlineSearch
from asrpipe.decoding.graph import Graph
from asrpipe.decoding.graph_fit import load_graph_for
from asrpipe.decoding.graph_search import GraphSearch, SearchOptions
from asrpipe.decoding.scores import check_scores
from asrpipe.errors import InputError
from asrpipe.kaldi.transition_model import TransitionModel
from asrpipe.lang.class_lm import ClassLm
from asrpipe.lang.classes import Classes, FrameClasses
from asrpipe.lang.lm_store import open_lm
from asrpipe.lattices.archive import lattice_entry
from asrpipe.lattices.determinize import determinize
from asrpipe.lattices.lattice import Lattice, best_path, with_frames_repeated
from asrpipe.lattices.n_best import n_best
from asrpipe.lattices.neural_lm import NeuralRescorer
from asrpipe.lattices.oracle import oracle_errors
from asrpipe.lattices.reading import LatticeLang
from asrpipe.lattices.rescoring import Rescorer
from asrpipe.lattices.weights import Weights
from asrpipe.lattices.word_times import TimedWord

Rescoring = Callable[[Lattice, Weights], Lattice]


class SearchedLattice(NamedTuple):
    """The result of a graph search: a determinized lattice, and the weights that it was searched at."""

    lattice: Lattice
    weights: Weights
    complete: bool
    has_alternatives: bool


class BlankOptions(NamedTuple):
    """How the scores of CTC's blank, in column 0, are treated."""

    penalty: float = 0.0
    skip_above: float | None = None  # a probability


class GraphDecoder(Decoder[SearchedLattice]):
    """Viterbi beam search through a graph, which keeps a lattice. `model` is the transition model of an HCLG.

    With `kaldi_scales`, the acoustic costs are scaled down by the LM weight, so beams are in units of graph costs.
    Otherwise the graph costs are scaled up, and beams are in units of acoustic costs.
    """

    def __init__(
        self,
        graph: Graph,
        pruning: SearchOptions,
        model: TransitionModel | None = None,
        kaldi_scales: bool = False,
        blanks: BlankOptions | None = None,
        rescorings: Sequence[Rescoring] = (),
        mbr: bool = False,
    ) -> None:
        self.graph = graph
        self.pruning = pruning
        self.lang = LatticeLang(graph.words, graph.path.parent, model, kaldi_scales)
        self.blanks = blanks or BlankOptions()
        self.rescorings = rescorings
        self.mbr = mbr
        self._idle_searches: list[GraphSearch] = []  # their memory serves one utterance after another

    @classmethod
    def from_config(cls, config: GraphDecoderConfig, folder: Path | None, classes: Classes) -> Self:
        assert folder
        graph = load_graph_for(folder, classes)
        pruning = SearchOptions(config.beam, config.max_active, config.min_active, config.lattice_beam)
        model = None
        if isinstance(classes, FrameClasses):  # in CTC's scores, one frame says little about the next
            model = classes.hmms.model
            pruning = pruning._replace(look_ahead=config.look_ahead / classes.hmms.subsampling)
        blanks = BlankOptions(config.blank_penalty, config.skip_blanks)
        rescorings: list[Rescoring] = []
        if config.rescore_lm or (folder / RESCORE_LM).is_dir():
            class_lm = ClassLm.open(folder / CLASS_LM) if (folder / CLASS_LM).is_dir() else None
            rescorings.append(Rescorer(graph.words, open_lm(folder / LM), open_lm(folder / RESCORE_LM), class_lm))
        if config.neural_lm:
            rescorings.append(NeuralRescorer(graph.words, config.neural_lm, config.neural_share, config.neural_nbest))
        return cls(graph, pruning, model, model is not None, blanks, rescorings, config.mbr)

    def search(self, scores: np.ndarray, weights: Weights, alternatives: bool = True) -> SearchedLattice:
        """It prunes as Kaldi does, without look-ahead, since its lattice must serve for other weights too."""
        search = self._start(self.pruning._replace(look_ahead=0.0), weights, alternatives)
        search.accept(scores)
        return search.result()

    def start_search(self, weights: Weights, alternatives: bool = True) -> "_OnlineGraphSearch":
        return self._start(self.pruning, weights, alternatives)

    def _start(self, pruning: SearchOptions, weights: Weights, alternatives: bool) -> "_OnlineGraphSearch":
        scale = self.lang.acoustic_scale(weights)
        options = pruning._replace(
            lattice_beam=pruning.lattice_beam if alternatives or self.rescorings or self.mbr else 0.0,
            acoustic_scale=scale,
            graph_scale=scale * weights.lm_weight,
            word_penalty=float(weights.word_penalty),
        )
        return _OnlineGraphSearch(self, options, weights, self._idle_searches)

    def best(self, result: SearchedLattice, weights: Weights) -> list[str]:
        return self.lang.best(result.lattice, weights, self.mbr)

    def timed(self, result: SearchedLattice, weights: Weights) -> list[TimedWord]:
        words = self.lang.timed(result.lattice, weights, self.mbr)
        return words if result.has_alternatives else [word._replace(confidence=None) for word in words]

    def n_best(self, result: SearchedLattice, weights: Weights, count: int) -> list[NbestEntry]:
        return n_best_entries(self.lang, result.lattice, weights, count)

    def oracle_errors(
        self, result: SearchedLattice, reference: Sequence[str], normalise: Normalise = list
    ) -> int | None:
        if not result.has_alternatives or self.lang.has_pieces:
            return None
        return oracle_errors(result.lattice, reference, lambda word: normalise([self.lang.words[word]]), result.weights)

    def lattice_entry(self, key: str, result: SearchedLattice) -> bytes:
        return lattice_entry(key, result.lattice) if result.has_alternatives else b""

    def is_complete(self, result: SearchedLattice) -> bool:
        return result.complete


def n_best_entries(lang: LatticeLang, lattice: Lattice, weights: Weights, count: int) -> list[NbestEntry]:
    entries = []
    for path in n_best(lattice, weights, count):
        graph, acoustic = (float(lattice.arcs[cost][path].sum(dtype=float)) for cost in ("graph", "acoustic"))
        entries.append(NbestEntry(lang.text_of(lattice.words_of(path)), graph, acoustic))
    return entries


class _OnlineGraphSearch(OnlineSearch):
    """One utterance's search. It borrows a GraphSearch from the `idle` ones, and gives it back at its end."""

    def __init__(
        self, decoder: GraphDecoder, options: SearchOptions, weights: Weights, idle: list[GraphSearch]
    ) -> None:
        self._decoder = decoder
        self._weights = weights
        self._beam = options.lattice_beam / options.acoustic_scale  # in the units of the lattice's costs
        self._idle = idle
        try:
            self._search = idle.pop()
        except IndexError:  # a test of the list beforehand could be outdated by another thread
            self._search = GraphSearch(decoder.graph)
        self._search.begin(options)
        self._is_searched: list[bool] = []  # for each frame so far
        self._last_was_blank = False

    def accept(self, scores: np.ndarray) -> None:
        decoder = self._decoder
        if decoder.lang.model and len(scores) and scores.shape[1] != decoder.graph.width:
            raise InputError(
                f"the scores have {scores.shape[1]} columns, but the model has {decoder.graph.width} pdfs. "
                "Use the model that these scores are for."
            )
        scores = self._without_skipped_blanks(scores)
        if decoder.blanks.penalty and scores.size:
            scores = scores.copy()
            scores[:, 0] -= decoder.blanks.penalty
        self._search.accept(scores)

    def _without_skipped_blanks(self, scores: np.ndarray) -> np.ndarray:
        """The first of each run of blanks stays, to separate the units around it."""
        skip_above = self._decoder.blanks.skip_above
        if not (skip_above and scores.size):
            self._is_searched += [True] * len(scores)
            return scores
        check_scores(scores)
        normaliser = np.logaddexp.reduce(scores, axis=1)  # so that raw logits serve as well
        is_blank = scores[:, 0] > normaliser + math.log(skip_above)
        is_searched = ~(is_blank & np.append(self._last_was_blank, is_blank[:-1]))
        self._last_was_blank = is_blank[-1]
        self._is_searched += is_searched.tolist()
        return scores[is_searched]

    def partial(self) -> list[str]:
        return self._decoder.lang.text_of(self._search.words_so_far())

    def result(self) -> SearchedLattice:
        self._steps, is_complete = self._search.finish()
        self._idle.append(self._search)
        lattice = determinize(self._steps, self._weights, self._beam)
        if not all(self._is_searched):
            lattice = with_frames_repeated(lattice, np.diff(np.flatnonzero([*self._is_searched, True])))
        for rescore in self._decoder.rescorings:
            lattice = rescore(lattice, self._weights)
        return SearchedLattice(lattice, self._weights, is_complete, has_alternatives=self._beam > 0)

    def finish(self) -> list[TimedWord]:
        return self._decoder.timed(self.result(), self._weights)

    def path_costs(self) -> np.ndarray:
        """They are those of the search itself, in which a word's LM cost lies within that word."""
        path = best_path(self._steps, self._weights)
        frames = self._steps.arcs["frames"][path]
        searched = np.flatnonzero(self._is_searched)
        times = searched[np.minimum(np.cumsum(frames) - frames, len(searched) - 1)]
        return np.bincount(times, self._steps.costs(self._weights)[path], len(self._is_searched))
