"""Forced alignment: the decoder's graph search, run on the graph of one transcript."""

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asrpipe.alignment.training_graph import (
    HmmExpander,
    PhoneGraph,
    PhoneNode,
    Pronunciations,
    ctc_fst,
    make_phone_graph,
)
from asrpipe.decoding.graph import Graph, read_only
from asrpipe.decoding.graph_search import GraphSearch, SearchOptions
from asrpipe.kaldi.fst import Fst
from asrpipe.lang.arc_list import BLANK_LABEL
from asrpipe.lang.classes import Classes, FrameClasses
from asrpipe.lang.units import Units
from asrpipe.lattices.lattice import Lattice, best_path
from asrpipe.lattices.weights import Weights

BEAMS = (20.0, 80.0, 1000.0)  # each is tried if the one before reaches no final state
NO_BEAM = math.inf  # the search is then exact
FILLER_BEAM = 40.0  # it must hold a path that has just paid for a gap
MIN_ACTIVE = 20
HMM_ACOUSTIC_SCALE = 0.1
SEARCH_CAPACITY = 1 << 16

Scorer = Callable[[np.ndarray], np.ndarray]
"""A function from some class ids to their scores, [frames, those classes]. A GMM need not compute the others."""


class Unalignable(Exception):
    """An utterance cannot be aligned. The message names no utterance, so that failures can be grouped by it."""


class TrainingGraph(NamedTuple):
    """A transcript compiled for the search. The FST's output labels are indices into `nodes`."""

    nodes: list[PhoneNode]
    fst: Fst


class Alignment(NamedTuple):
    """The best path through a transcript's graph, by frame and by phone."""

    labels: np.ndarray  # [frames] a transition-id, or a CTC unit + 1
    phones: list[PhoneNode]
    starts: np.ndarray  # [phones] the first frame of each
    ends: np.ndarray  # [phones] the frame after its last


class Aligner:
    """A forced aligner for the classes of a hybrid or a CTC model.

    With `scores` of shape [frames, classes]:

        alignment = aligner.align(aligner.compile(words), lambda classes: scores[:, classes])
    """

    def __init__(self, classes: Classes) -> None:
        self.classes = classes
        self._expand: Callable[[PhoneGraph], Fst]
        self._silence: int | None
        if isinstance(classes, FrameClasses):
            self._units = classes.hmms.spelling
            self._silence = classes.hmms.silence
            self._expand = HmmExpander(classes.hmms)
            self._class_of_label = classes.columns
            self._acoustic_scale = HMM_ACOUSTIC_SCALE
        else:
            self._units = classes
            self._silence = None
            self._expand = ctc_fst
            self._class_of_label = np.array([0, *range(len(classes.symbols))])  # label 0, epsilon, is never read
            self._acoustic_scale = 1.0

    def pronunciations(self, word: str) -> Pronunciations:
        """Return the word's own pronunciations, as ids of phones or units. There may be none."""
        if isinstance(self.classes, FrameClasses):
            return self.classes.hmms.pronunciations(word)
        return {
            tuple(self._units.numbers[symbol] for symbol in symbols): probability
            for symbols, probability in self._units.pronunciations(word).items()
        }

    def require_pronunciations(self, word: str) -> Pronunciations:
        """Return the word's pronunciations, or else those of the lexicon's <unk>, or else raise Unalignable."""
        for candidate in self._units.lookup_order(word):
            if pronunciations := self.pronunciations(candidate):
                return pronunciations
        raise Unalignable("a word has no pronunciation")

    def compile(self, words: Sequence[str]) -> TrainingGraph:
        """Build the graph of a transcript. Raises Unalignable if a word has no pronunciation."""
        return self.compile_pronunciations([self.require_pronunciations(word) for word in words])

    def compile_pronunciations(self, words: Sequence[Pronunciations]) -> TrainingGraph:
        phone_graph = make_phone_graph(words, self._silence)
        return TrainingGraph(phone_graph.nodes, self._expand(phone_graph))

    def align(self, graph: TrainingGraph, scorer: Scorer) -> Alignment:
        """Find the best path through the graph. Raises Unalignable if no path ends in a final state."""
        # Only the classes that occur in the graph are scored.
        used_classes = np.unique(self._class_of_label[graph.fst.arcs["input"]])
        column_of_label = np.searchsorted(used_classes, self._class_of_label)
        column_of_label[column_of_label == len(used_classes)] = 0  # unused labels too must be in range
        return self._search(graph, scorer(used_classes), column_of_label, self._acoustic_scale, BEAMS)

    @property
    def filler_label(self) -> int:
        """The first label that is not the model's own."""
        return len(self._class_of_label)

    def align_with_filler(
        self, graph: TrainingGraph, scores: np.ndarray, filler: np.ndarray, acoustic_scale: float
    ) -> Alignment:
        """Like `align`, for a graph in which `filler_label` reads the scores `filler`, and is part of no phone."""
        column_of_label = np.append(self._class_of_label, scores.shape[1])
        search = partial(self._search, graph, np.column_stack([scores, filler]), column_of_label, acoustic_scale)
        alignment = search([FILLER_BEAM, NO_BEAM])
        # While the right path waits in a gap, one that matches words from further on can outrun any beam.
        return search([NO_BEAM]) if self.filler_label in alignment.labels else alignment

    def _search(
        self, graph: TrainingGraph, scores: np.ndarray, columns: np.ndarray, scale: float, beams: Sequence[float]
    ) -> Alignment:
        if len(scores):
            search = GraphSearch(Graph(read_only(graph.fst), columns.astype(np.uint32), {}, Path()), SEARCH_CAPACITY)
            for beam in beams:
                options = SearchOptions(beam, min_active=MIN_ACTIVE, acoustic_scale=scale)
                if beam == NO_BEAM:
                    options = options._replace(max_active=sys.maxsize)
                lattice, is_complete = search(scores, options)
                if is_complete:
                    path = best_path(lattice, Weights(1 / scale))
                    return self._path_to_alignment(lattice, path[lattice.arcs["frames"][path] > 0], graph.nodes)
        raise Unalignable("the audio is too short for the transcript, or does not match it")

    def _path_to_alignment(self, lattice: Lattice, path: np.ndarray, nodes: list[PhoneNode]) -> Alignment:
        """Cut a path, which has one arc for each frame, into phones."""
        labels = lattice.labels_of(path)
        entered_nodes = lattice.arcs["word"][path]  # the arcs' output labels: 0 within a phone
        starts = np.flatnonzero(entered_nodes)
        is_in_phone = labels != self.filler_label
        if isinstance(self.classes, Units):  # a CTC unit ends where its blanks begin
            is_in_phone &= labels != BLANK_LABEL
        ends = starts + np.add.reduceat(is_in_phone, starts) if len(starts) else starts
        return Alignment(labels, [nodes[number] for number in entered_nodes[starts]], starts, ends)
