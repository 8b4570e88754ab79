"""The graph search as a decoder, for CTC's TLG and for a Kaldi model's HCLG."""

import math
import threading
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from asrpipe.decoding import lattice_search
from asrpipe.decoding.decoder import Alternative, Decoder
from asrpipe.decoding.graph import Graph
from asrpipe.decoding.grid import Weights
from asrpipe.decoding.lattice import Lattice, best_path, words_of
from asrpipe.decoding.lattice_file import lattice_entry
from asrpipe.decoding.rescoring import Rescorer
from asrpipe.decoding.scores import check_scores
from asrpipe.decoding.search import GraphSearch, SearchOptions
from asrpipe.decoding.word_times import Span, TimedWord, UnitSpans, WordAligner, ctc_spans
from asrpipe.errors import InputError
from asrpipe.kaldi.transition_model import TransitionModel

BLANK_LABEL = 1


class Searched(NamedTuple):
    lattice: Lattice
    frames: np.ndarray  # the input frame that each searched frame was, and then the input's length
    has_alternatives: bool


class Blanks(NamedTuple):
    """How CTC's column 0 is treated."""

    penalty: float = 0.0
    skip_above: float | None = None  # a probability


class GraphDecoder(Decoder[Searched]):
    """With `kaldi_scales`, the acoustic costs are scaled and beams are in graph costs; else the other way round."""

    def __init__(
        self,
        graph: Graph,
        pruning: SearchOptions,
        model: TransitionModel | None = None,
        kaldi_scales: bool = False,
        blanks: Blanks | None = None,
        rescorer: Rescorer | None = None,
    ) -> None:
        self.graph, self.pruning, self.model, self.kaldi_scales = graph, pruning, model, kaldi_scales
        self.blanks, self.rescorer = blanks or Blanks(), rescorer
        self._searches = threading.local()

    def _acoustic_scale(self, weights: Weights) -> float:
        return 1 / weights.lm_weight if self.kaldi_scales else 1.0

    def search(self, scores: np.ndarray, weights: Weights, alternatives: bool = True) -> Searched:
        if self.model and len(scores) and scores.shape[1] != self.graph.width:
            raise InputError(
                f"the scores have {scores.shape[1]} columns, but the model has {self.graph.width} pdfs. "
                "Use the model that these scores are for."
            )
        if not hasattr(self._searches, "mine"):
            self._searches.mine = GraphSearch(self.graph)
        scale = self._acoustic_scale(weights)
        options = self.pruning._replace(
            lattice_beam=self.pruning.lattice_beam if alternatives or self.rescorer else 0.0,
            acoustic_scale=scale,
            graph_scale=scale * weights.lm_weight,
            word_penalty=float(weights.word_penalty),
        )
        searched, frames = _treat_blanks(scores, self.blanks)
        lattice = self._searches.mine(searched, options)
        lattice = self.rescorer(lattice) if self.rescorer else lattice
        return Searched(lattice, np.append(frames, len(scores)), options.lattice_beam > 0)

    def best(self, found: Searched, weights: Weights) -> list[str]:
        return words_of(best_path(found.lattice, weights), self.graph)

    def timed(self, found: Searched, weights: Weights) -> list[TimedWord]:
        lattice, path = found.lattice, best_path(found.lattice, weights)
        labelled = path[path["word"] > 0]
        words, at = labelled["word"].tolist(), lattice.frames[labelled["source"]].tolist()
        inputs = path["input"][path["input"] > 0]
        spans = self._aligner(words, self._unit_spans(inputs), self.graph.pause_label)
        spans = spans or list(zip(at, [*at[1:], len(inputs)], strict=False))  # from label to label, then
        confidences = self._confidences(lattice, weights, words, at, spans) if found.has_alternatives else None
        return [
            TimedWord(
                self.graph.words[word],
                int(found.frames[start]),
                int(found.frames[end]),
                confidences[number] if confidences else None,
            )
            for number, (word, (start, end)) in enumerate(zip(words, spans, strict=True))
        ]

    @cached_property
    def _aligner(self) -> WordAligner:
        return WordAligner(self.graph.path.parent)

    def _unit_spans(self, inputs: np.ndarray) -> UnitSpans:
        if not self.model:
            return ctc_spans(inputs, BLANK_LABEL)
        starts = self.model.phone_starts(inputs)
        return UnitSpans(self.model.phones[inputs[starts]], starts, np.append(starts[1:], len(inputs)))

    def _confidences(
        self, lattice: Lattice, weights: Weights, words: list[int], at: list[int], spans: list[Span]
    ) -> list[float]:
        """The probability of the paths that have the same word at about the same time."""
        edges, posteriors = lattice_search.word_posteriors(lattice, weights, self._acoustic_scale(weights))
        frames = lattice.frames[edges["source"]]
        confidences = []
        for number, (word, (_, end)) in enumerate(zip(words, spans, strict=True)):
            # Another path's label may come anywhere from the last word's label to this word's end.
            earliest = at[number - 1] + 1 if number else 0
            latest = max(end, at[number] + 1)
            if number and words[number - 1] == word:
                earliest = (at[number - 1] + at[number]) // 2 + 1
            if words[number + 1 : number + 2] == [word]:
                latest = (at[number] + at[number + 1]) // 2 + 1
            near = slice(*np.searchsorted(frames, [min(earliest, at[number]), latest]))
            confidences.append(min(1.0, float(posteriors[near][edges["word"][near] == word].sum())))
        return confidences

    def n_best(self, found: Searched, weights: Weights, count: int) -> list[Alternative]:
        sentences = lattice_search.n_best(found.lattice, weights, count)
        return [Alternative([self.graph.words[word] for word in words], *costs) for words, *costs in sentences]

    @cached_property
    def _word_numbers(self) -> dict[str, int]:
        return {word: number for number, word in self.graph.words.items()}

    def oracle_errors(self, found: Searched, reference: Sequence[str]) -> int | None:
        numbers = np.array([self._word_numbers.get(word, -1) for word in reference], np.int32)
        edges, finals = found.lattice.edges, found.lattice.finals
        return lattice_search.oracle_errors(edges, finals, numbers) if found.has_alternatives else None

    def lattice_entry(self, key: str, found: Searched) -> bytes:
        return lattice_entry(key, found.lattice) if found.has_alternatives else b""

    def is_complete(self, found: Searched) -> bool:
        return found.lattice.complete


def _treat_blanks(scores: np.ndarray, blanks: Blanks) -> tuple[np.ndarray, np.ndarray]:
    """The scores to search, and which frames they are. Of a run of sure blanks one stays, to part equal units."""
    frames = np.arange(len(scores))
    if blanks.skip_above and scores.size:
        check_scores(scores)
        normaliser = np.logaddexp.reduce(scores, axis=1)  # so that raw logits serve as well
        sure = scores[:, 0] > normaliser + math.log(blanks.skip_above)
        frames = frames[~(sure & np.append(False, sure[:-1]))]
        scores = scores[frames]
    if blanks.penalty and scores.size:
        scores = scores.copy()
        scores[:, 0] -= blanks.penalty
    return scores, frames
