"""Recognising only what a grammar allows, and nothing where something else is said."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from asrpipe.config.decoders import GraphDecoderConfig
from asrpipe.decoding.decoder import OnlineSearch
from asrpipe.decoding.graph_builder import build_grammar_graph
from asrpipe.decoding.graph_decoder import GraphDecoder
from asrpipe.errors import InputError, some_of
from asrpipe.files import read_raw_lines
from asrpipe.lang.arc_list import fst_from_arcs
from asrpipe.lang.classes import Classes, FrameClasses
from asrpipe.lang.hmms import without_position
from asrpipe.lang.word_graph import Grammar
from asrpipe.lattices.lattice import best_path
from asrpipe.lattices.weights import Weights
from asrpipe.lattices.word_times import TimedWord
from asrpipe.phrases.acceptor import END, START, Acceptor, AcceptorBuilder
from asrpipe.phrases.chains import chains_of
from asrpipe.phrases.jsgf import is_jsgf, read_jsgf
from asrpipe.phrases.pronouncer import Pronouncer
from asrpipe.phrases.search import ScoreKeepingSearch
from asrpipe.phrases.word_list import Phrase
from asrpipe.progress import log

SEARCH = GraphDecoderConfig(beam=30, lattice_beam=6)
# A frame's misfit is how far the score of its phone is below the best. These two are on the LM's scale, in nats.
USUAL_MISFIT_PER_SECOND = 20.0
MAX_MISFIT = 8.0  # of any stretch of frames, beyond the usual


def read_grammar(grammar: Any) -> Acceptor:
    """`grammar` is a list of phrases, or the path of a file with JSGF or with a phrase on each line."""
    name = "the grammar"
    if isinstance(grammar, str | os.PathLike):
        name, lines = str(grammar), [line.rstrip("\n") for line in read_raw_lines(Path(grammar))]
        if is_jsgf(text := "\n".join(lines)):
            return read_jsgf(text, name)
    else:
        lines = list(grammar) if isinstance(grammar, Iterable) else [grammar]
    if not all(isinstance(line, str) for line in lines):
        raise InputError(f"grammar must be a list of phrases, or the path of a file. It is {grammar!r}.")
    builder = AcceptorBuilder(name)
    for words in map(str.split, lines):
        if words and not words[0].startswith("#"):
            builder.add(START, words, END)
    return builder.finish()


class GrammarDecoder:
    """A grammar's own small graph for one model. The `phrases` give pronunciations for its words."""

    def __init__(
        self,
        acceptor: Acceptor,
        phrases: Sequence[Phrase],
        pronouncer: Pronouncer,
        lm_weight: float,
        frame_shift: float,
    ) -> None:
        given = {phrase.text: phrase.pronunciation for phrase in phrases}
        words = sorted({word for _, word, _ in acceptor.arcs})
        classes = pronouncer.classes_with({word: pronouncer(word, given.get(word, "")) for word in words})
        if unknown := [word for word in words if not chains_of(word, classes)]:
            message = "the model cannot spell or pronounce %d word(s) of the grammar, so their phrases are left out: %s"
            log.warning(message, len(unknown), some_of(unknown, 20))
        self._folder = TemporaryDirectory(ignore_cleanup_errors=True)  # the graph is mapped from there
        folder = Path(self._folder.name)
        build_grammar_graph(classes, _as_fst(acceptor, sorted(set(words) - set(unknown))), folder)
        self.decoder = GraphDecoder.from_config(SEARCH, folder, classes)
        self.weights = Weights(lm_weight)
        self._phone_of_column = _phones_of_columns(classes)
        self._usual_misfit = USUAL_MISFIT_PER_SECOND * frame_shift

    def start_search(self) -> OnlineSearch:
        return _GrammarSearch(self)

    def misfit(self, scores: np.ndarray, labels: np.ndarray) -> float:
        """The misfit of the worst stretch of a path."""
        phones = self._phone_of_column[self.decoder.graph.columns[labels]]
        own_scores = np.where(self._phone_of_column == phones[:, None], scores, -np.inf).max(axis=1)
        misfits = self.decoder.lang.acoustic_scale(self.weights) * (scores.max(axis=1) - own_scores)
        sums = np.cumsum([0, *(misfits - self._usual_misfit)])
        return float((sums - np.minimum.accumulate(sums)).max())


class _GrammarSearch(ScoreKeepingSearch):
    """One segment's search, which gives no words unless a whole sentence of the grammar fits."""

    def __init__(self, grammar: GrammarDecoder) -> None:
        self._grammar = grammar
        self._graph_search = grammar.decoder.start_search(grammar.weights)
        super().__init__(self._graph_search)

    def finish(self) -> list[TimedWord]:
        grammar, result = self._grammar, self._graph_search.result()
        if not (result.complete and len(self._scores.rows)):
            return []
        labels = result.lattice.labels_of(best_path(result.lattice, grammar.weights))
        if grammar.misfit(self._scores.rows, labels) > MAX_MISFIT:
            return []
        return grammar.decoder.timed(result, grammar.weights)


def _as_fst(acceptor: Acceptor, words: list[str]) -> Grammar:
    labels = {word: label for label, word in enumerate(words, 1)}
    arcs = [
        (source, labels[word], labels[word], 0.0, target) for source, word, target in acceptor.arcs if word in labels
    ]
    if not arcs:
        raise InputError("the model can spell or pronounce no word of the grammar. Write it in the model's script.")
    return Grammar("the grammar", words, fst_from_arcs(arcs, acceptor.num_states, 0, list(acceptor.finals)))


def _phones_of_columns(classes: Classes) -> np.ndarray:
    """A number for each column, which is the same for all the states and contexts of one phone."""
    numbers = np.arange(len(classes.symbols))
    if isinstance(classes, FrameClasses):
        names = [without_position(classes.hmms.phones[phone]) for phone in classes.hmms.model.phones[1:].tolist()]
        numbers[classes.columns[1:]] = np.unique(names, return_inverse=True)[1]
    return numbers
