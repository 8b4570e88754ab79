"""The graph search as a decoder, for CTC's TLG and for a Kaldi model's HCLG."""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from asrpipe.config.decoders import GraphDecoderConfig
from asrpipe.decoding import lattice_search
from asrpipe.decoding.decoder import LM, RESCORE_LM, Decoder, NbestEntry, Normalise, OnlineSearch
from asrpipe.decoding.graph import Graph
from asrpipe.decoding.graph_fit import load_graph_for
from asrpipe.decoding.graph_search import GraphSearch, SearchOptions
from asrpipe.decoding.grid import Weights
from asrpipe.decoding.lattice import Lattice, best_path, words_of
from asrpipe.decoding.lattice_file import lattice_entry
from asrpipe.decoding.relabelling import relabel
from asrpipe.decoding.rescoring import Rescorer
from asrpipe.decoding.scores import check_scores
from asrpipe.decoding.word_times import Span, TimedWord, UnitSpans, WordAligner, ctc_spans, join_timed_pieces
from asrpipe.errors import InputError
from asrpipe.kaldi.transition_model import TransitionModel
from asrpipe.lang.classes import Classes, FrameClasses
from asrpipe.lang.lm_store import open_lm
from asrpipe.lang.pieces import continues, join_pieces

BLANK_LABEL = 1


class SearchedLattice(NamedTuple):
    """The result of a graph search."""

    lattice: Lattice
    frames: np.ndarray  # the input frame that each searched frame was, and then the input's length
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
        rescorer: Rescorer | None = None,
    ) -> None:
        self.graph = graph
        self.pruning = pruning
        self.model = model
        self.kaldi_scales = kaldi_scales
        self.blanks = blanks or BlankOptions()
        self.rescorer = rescorer
        self._idle_searches: list[GraphSearch] = []  # their memory serves one utterance after another

    @classmethod
    def from_config(cls, config: GraphDecoderConfig, folder: Path | None, classes: Classes) -> Self:
        assert folder
        graph = load_graph_for(folder, classes)
        model = classes.hmms.model if isinstance(classes, FrameClasses) else None
        pruning = SearchOptions(config.beam, config.max_active, config.min_active, config.lattice_beam)
        blanks = BlankOptions(config.blank_penalty, config.skip_blanks)
        rescorer = None
        if config.rescore_lm:
            rescorer = Rescorer(graph.words, open_lm(folder / LM), open_lm(folder / RESCORE_LM))
        return cls(graph, pruning, model, kaldi_scales=model is not None, blanks=blanks, rescorer=rescorer)

    def _acoustic_scale(self, weights: Weights) -> float:
        return 1 / weights.lm_weight if self.kaldi_scales else 1.0

    def search(self, scores: np.ndarray, weights: Weights, alternatives: bool = True) -> SearchedLattice:
        search = self.start_search(weights, alternatives)
        search.accept(scores)
        return search.result()

    def start_search(self, weights: Weights, alternatives: bool = True) -> "_OnlineGraphSearch":
        scale = self._acoustic_scale(weights)
        options = self.pruning._replace(
            lattice_beam=self.pruning.lattice_beam if alternatives or self.rescorer else 0.0,
            acoustic_scale=scale,
            graph_scale=scale * weights.lm_weight,
            word_penalty=float(weights.word_penalty),
        )
        return _OnlineGraphSearch(self, options, weights, self._idle_searches)

    def best(self, result: SearchedLattice, weights: Weights) -> list[str]:
        return join_pieces(words_of(best_path(result.lattice, weights), self.graph))

    def timed(self, result: SearchedLattice, weights: Weights) -> list[TimedWord]:
        lattice = result.lattice
        path = best_path(lattice, weights)
        word_edges = path[path["word"] > 0]
        words = word_edges["word"].tolist()
        label_frames = lattice.frames[word_edges["source"]].tolist()
        inputs = path["input"][path["input"] > 0]
        spans = self._aligner(words, self._unit_spans(inputs), self.graph.pause_label)
        if not spans:  # without pronunciations, a word lasts from its label to the next word's
            spans = list(zip(label_frames, [*label_frames[1:], len(inputs)], strict=False))
        confidences = None
        if result.has_alternatives:
            confidences = self._confidences(lattice, weights, words, label_frames, spans)
        timed_words = [
            TimedWord(
                self.graph.words[word],
                int(result.frames[start]),
                int(result.frames[end]),
                confidences[number] if confidences else None,
            )
            for number, (word, (start, end)) in enumerate(zip(words, spans, strict=True))
        ]
        return join_timed_pieces(timed_words)

    @cached_property
    def _has_pieces(self) -> bool:
        """Whether the LM is over pieces of words. The lattices then hold those, and not words."""
        return any(map(continues, self.graph.words.values()))

    @cached_property
    def _aligner(self) -> WordAligner:
        return WordAligner(self.graph.path.parent)

    def _unit_spans(self, inputs: np.ndarray) -> UnitSpans:
        if not self.model:
            return ctc_spans(inputs, BLANK_LABEL)
        starts = self.model.phone_starts(inputs)
        return UnitSpans(self.model.phones[inputs[starts]], starts, np.append(starts[1:], len(inputs)))

    def _confidences(
        self, lattice: Lattice, weights: Weights, words: list[int], label_frames: list[int], spans: list[Span]
    ) -> list[float]:
        """The probability of the paths that have the same word at about the same time."""
        edges, posteriors = lattice_search.word_posteriors(lattice, weights, self._acoustic_scale(weights))
        frames = lattice.frames[edges["source"]]
        confidences = []
        for number, (word, (_, end)) in enumerate(zip(words, spans, strict=True)):
            # Another path's label may come anywhere from the last word's label to this word's end.
            earliest = label_frames[number - 1] + 1 if number else 0
            latest = max(end, label_frames[number] + 1)
            if number and words[number - 1] == word:
                earliest = (label_frames[number - 1] + label_frames[number]) // 2 + 1
            if words[number + 1 : number + 2] == [word]:
                latest = (label_frames[number] + label_frames[number + 1]) // 2 + 1
            near = slice(*np.searchsorted(frames, [min(earliest, label_frames[number]), latest]))
            confidences.append(min(1.0, float(posteriors[near][edges["word"][near] == word].sum())))
        return confidences

    def n_best(self, result: SearchedLattice, weights: Weights, count: int) -> list[NbestEntry]:
        sentences = lattice_search.n_best(result.lattice, weights, count)
        return [
            NbestEntry(join_pieces([self.graph.words[word] for word in words]), *costs) for words, *costs in sentences
        ]

    def oracle_errors(
        self, result: SearchedLattice, reference: Sequence[str], normalise: Normalise = list
    ) -> int | None:
        if not result.has_alternatives or self._has_pieces:
            return None
        # The lattice's words are normalised as any hypothesis is. All that the reference lacks can share one id.
        ids = {word: number for number, word in enumerate(dict.fromkeys(reference), 1)}
        replacements = {
            word: [ids.get(part, len(ids) + 1) for part in normalise([self.graph.words[word]])]
            for word in np.unique(result.lattice.edges["word"]).tolist()
            if word
        }
        lattice = relabel(result.lattice, replacements)
        reference_ids = np.array([ids[word] for word in reference], np.int32)
        return lattice_search.oracle_errors(lattice.edges, lattice.finals, reference_ids)

    def lattice_entry(self, key: str, result: SearchedLattice) -> bytes:
        return lattice_entry(key, result.lattice) if result.has_alternatives else b""

    def is_complete(self, result: SearchedLattice) -> bool:
        return result.lattice.complete


class _OnlineGraphSearch(OnlineSearch):
    """One utterance's search. It borrows a GraphSearch from the `idle` ones, and gives it back at its end."""

    def __init__(
        self, decoder: GraphDecoder, options: SearchOptions, weights: Weights, idle: list[GraphSearch]
    ) -> None:
        self._decoder = decoder
        self._weights = weights
        self._has_alternatives = options.lattice_beam > 0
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
        if decoder.model and len(scores) and scores.shape[1] != decoder.graph.width:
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
        return join_pieces([self._decoder.graph.words[word] for word in self._search.words_so_far()])

    def result(self) -> SearchedLattice:
        lattice = self._search.finish()
        self._idle.append(self._search)
        if self._decoder.rescorer:
            lattice = self._decoder.rescorer(lattice)
        frames = np.flatnonzero([*self._is_searched, True])
        return SearchedLattice(lattice, frames, self._has_alternatives)

    def finish(self) -> list[TimedWord]:
        return self._decoder.timed(self.result(), self._weights)
