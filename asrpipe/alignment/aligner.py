"""Forced alignment: the graph search, on a transcript's own graph."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asrpipe.alignment.transcript import BLANK_LABEL, Node, Variants, ctc_graph, hmm_grapher, make_transcript
from asrpipe.decoding.graph import Graph, read_only
from asrpipe.decoding.grid import Weights
from asrpipe.decoding.lattice import best_path
from asrpipe.decoding.search import GraphSearch, SearchOptions
from asrpipe.kaldi.fst import Fst
from asrpipe.lang.classes import Classes, FrameClasses
from asrpipe.lang.lexicon import UNKNOWN_WORDS
from asrpipe.lang.units import Units

BEAMS = (20.0, 80.0, 1000.0)  # each is tried if the one before reaches no end
HMM_ACOUSTIC_SCALE = 0.1
SEARCH_CAPACITY = 1 << 16

Scorer = Callable[[np.ndarray], np.ndarray]
"""From the numbers of some classes to their scores, [frames, classes]. Gaussians need compute no others."""


class Unalignable(Exception):
    """Its text is the reason, which many utterances may share."""


class Compiled(NamedTuple):
    nodes: list[Node]
    fst: Fst


class Alignment(NamedTuple):
    labels: np.ndarray  # for each frame: a transition-id, or a CTC class + 1
    nodes: list[Node]  # the phones that were said
    starts: np.ndarray
    ends: np.ndarray


class Aligner:
    def __init__(self, classes: Classes) -> None:
        self.classes = classes
        if isinstance(classes, FrameClasses):
            self._graph, self._columns, self._scale = hmm_grapher(classes.hmms), classes.columns, HMM_ACOUSTIC_SCALE
        else:
            self._graph, self._columns, self._scale = ctc_graph, np.arange(-1, len(classes.symbols)).clip(0), 1.0

    def pronunciations(self, word: str) -> Variants:
        if not isinstance(units := self.classes, Units):
            return units.hmms.pronunciations(word)
        return {tuple(map(units.numbers.__getitem__, said)): p for said, p in units.pronunciations(word).items()}

    def variants(self, word: str) -> Variants:
        """For an unknown word, those of <unk> if the lexicon has it."""
        spelling = self.classes if isinstance(self.classes, Units) else self.classes.hmms.spelling
        candidates = (word, *UNKNOWN_WORDS) if spelling.kind == "phone" else (word,)
        if not (found := next(filter(None, map(self.pronunciations, candidates)), None)):
            raise Unalignable("a word has no pronunciation")
        return found

    def compile(self, words: Sequence[str]) -> Compiled:
        silence = self.classes.hmms.silence if isinstance(self.classes, FrameClasses) else 0
        transcript = make_transcript(list(map(self.variants, words)), silence)
        return Compiled(transcript.nodes, self._graph(transcript))

    def align(self, compiled: Compiled, scorer: Scorer) -> Alignment:
        needed = np.unique(self._columns[compiled.fst.arcs["input"]])
        graph = Graph(read_only(compiled.fst), np.searchsorted(needed, self._columns).astype(np.uint32), {}, Path())
        graph.columns[graph.columns == len(needed)] = 0
        search, scores = GraphSearch(graph, SEARCH_CAPACITY), scorer(needed)
        for beam in BEAMS if len(scores) else ():
            lattice = search(scores, SearchOptions(beam, min_active=20, acoustic_scale=self._scale))
            if lattice.complete:
                return self._describe(best_path(lattice, Weights(1 / self._scale)), compiled.nodes)
        raise Unalignable("the audio is too short for the transcript, or does not match it")

    def _describe(self, path: np.ndarray, nodes: list[Node]) -> Alignment:
        starts = np.flatnonzero(path["word"])
        ends = np.append(starts[1:], len(path))[: len(starts)]
        if isinstance(self.classes, Units) and len(starts):  # a unit ends where its blanks begin
            ends = starts + np.add.reduceat(path["input"] != BLANK_LABEL, starts)
        return Alignment(path["input"].copy(), [nodes[number] for number in path["word"][starts]], starts, ends)
