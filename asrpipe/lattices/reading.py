"""From the numbers in a lattice to words with their times and confidences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from asrpipe.kaldi.graph_dir import ALIGN_LEXICON, read_align_lexicon
from asrpipe.kaldi.tables import read_symbols
from asrpipe.kaldi.transition_model import TransitionModel
from asrpipe.lang.arc_list import BLANK_LABEL
from asrpipe.lang.classes import Classes, FrameClasses
from asrpipe.lang.pieces import continues, join_pieces
from asrpipe.lang.units import WORD_END
from asrpipe.lattices.calibration import bounded
from asrpipe.lattices.lattice import BestPaths, Lattice, best_path, reversed_arcs
from asrpipe.lattices.mbr import Slot, confusion_network
from asrpipe.lattices.weights import Weights
from asrpipe.lattices.word_times import Span, TimedWord, UnitSpans, WordAligner, ctc_spans, join_timed_pieces


@dataclass(frozen=True)
class LatticeLang:
    """What the lattices of one graph mean.

    With `kaldi_scales`, a path's probability comes from its graph cost and its acoustic cost over the LM weight.
    Otherwise, as for CTC, it comes from its acoustic cost and its graph cost times the LM weight.
    """

    words: Mapping[int, str]
    folder: Path  # with the graph's pronunciations and tokens, if it has them
    model: TransitionModel | None  # for an HCLG
    kaldi_scales: bool

    @classmethod
    def of_graph(cls, folder: Path, classes: Classes) -> Self:
        """For the graph of one of our own models."""
        model = classes.hmms.model if isinstance(classes, FrameClasses) else None
        return cls(read_symbols(folder / "words.txt"), folder, model, kaldi_scales=model is not None)

    def acoustic_scale(self, weights: Weights) -> float:
        return 1 / weights.lm_weight if self.kaldi_scales else 1.0

    @cached_property
    def has_pieces(self) -> bool:
        """Whether the LM is over pieces of words. The lattices then hold those, and not words."""
        return any(map(continues, self.words.values()))

    def text_of(self, word_ids: Sequence[int]) -> list[str]:
        return join_pieces([self.words[word] for word in word_ids])

    def slots(self, lattice: Lattice, weights: Weights, mbr: bool) -> list[Slot]:
        return confusion_network(lattice, weights, self.acoustic_scale(weights), mbr)

    def best(self, lattice: Lattice, weights: Weights, mbr: bool = False) -> list[str]:
        """The words of the best path, or with `mbr` those with the fewest expected errors."""
        if mbr:
            return self.text_of([slot.word for slot in self.slots(lattice, weights, mbr) if slot.word])
        return self.text_of(lattice.words_of(best_path(lattice, weights)))

    def timed(self, lattice: Lattice, weights: Weights, mbr: bool = False) -> list[TimedWord]:
        """The same words, with their frames and their posteriors in the confusion network."""
        slots = [slot for slot in self.slots(lattice, weights, mbr) if slot.word]
        times = ArcTimes(self, lattice, weights)
        spans = times.of_best_path
        if mbr and [slot.word for slot in slots] != lattice.words_of(best_path(lattice, weights)):
            spans = in_order([times.span(slot.arc) for slot in slots])
        return self.timed_slots(slots, spans)

    def timed_slots(self, slots: Sequence[Slot], spans: Sequence[Span]) -> list[TimedWord]:
        words = zip(slots, spans, strict=True)
        return join_timed_pieces(
            [TimedWord(self.words[slot.word], *span, bounded(slot.confidence)) for slot, span in words]
        )

    def slot_text(self, slot: Slot) -> str:
        """As in Kaldi's sausage statistics, but with the words themselves: `[ ONE 0.9 <eps> 0.1 ]`."""
        rivals = sorted(slot.posteriors.items(), key=lambda rival: -rival[1])
        return " ".join(["[", *(f"{self.words[word] if word else '<eps>'} {p:.4g}" for word, p in rivals), "]"])

    @property
    def has_exact_times(self) -> bool:
        is_for_ctc = (self.folder / "tokens.txt").exists()
        return (self.folder / ALIGN_LEXICON).exists() and (is_for_ctc or self.model is not None)

    def word_spans(self, lattice: Lattice, path: np.ndarray) -> list[Span]:
        """The frames of each word on a path. Without pronunciations, a word lasts from its arc to the next word's."""
        labels = lattice.labels_of(path)
        units = self._unit_spans(labels)
        if spans := self._aligner(lattice.words_of(path), units, self._pause_label):
            return spans
        arcs = lattice.arcs[path]
        starts = (np.cumsum(arcs["frames"]) - arcs["frames"])[arcs["word"] > 0].tolist()
        if starts and len(units.starts):  # determinization has given the first word all the blanks before it
            starts[0] = min([int(units.starts[0]), *starts[1:2]])
        return list(zip(starts, [*starts[1:], len(labels)], strict=False))

    def _unit_spans(self, labels: np.ndarray) -> UnitSpans:
        if not self.model:
            return ctc_spans(labels, BLANK_LABEL)
        starts = self.model.phone_starts(labels)
        return UnitSpans(self.model.phones[labels[starts]], starts, np.append(starts[1:], len(labels)))

    @cached_property
    def _aligner(self) -> WordAligner:
        return WordAligner(read_align_lexicon(self.folder))

    @cached_property
    def _pause_label(self) -> int | None:
        """The input label that ends each word, where the units are characters."""
        tokens = self.folder / "tokens.txt"
        symbols = read_symbols(tokens) if tokens.exists() else {}
        return next((label for label, symbol in symbols.items() if symbol == WORD_END), None)


class ArcTimes:
    """The frames of the word on any arc of one lattice, as the best path through that arc has them.

    The arcs themselves do not tell, since a graph puts a word's label wherever the word becomes certain.
    """

    def __init__(self, lang: LatticeLang, lattice: Lattice, weights: Weights) -> None:
        self._lang = lang
        self._lattice = lattice
        self._costs = lattice.costs(weights)
        self._from_start = BestPaths(lattice, self._costs)
        self._spans: dict[int, Span] = {}
        self.of_best_path = self._align(self._from_start.to(lattice.num_nodes - 1))

    def span(self, arc: int) -> Span:
        if arc not in self._spans:
            to_end, old_numbers = self._to_end
            source, target = self._lattice.arcs[["source", "target"]][arc]
            rest = old_numbers[to_end.to(self._lattice.num_nodes - 1 - target)[::-1]]
            self._align(np.concatenate([self._from_start.to(source), [arc], rest]))
        return self._spans[arc]

    @cached_property
    def _to_end(self) -> tuple[BestPaths, np.ndarray]:
        backwards, old_numbers = reversed_arcs(self._lattice)
        return BestPaths(backwards, self._costs[old_numbers]), old_numbers

    def _align(self, path: np.ndarray) -> list[Span]:
        spans = self._lang.word_spans(self._lattice, path)
        for arc, span in zip(path[self._lattice.arcs["word"][path] > 0].tolist(), spans, strict=True):
            self._spans.setdefault(arc, span)
        return spans


def in_order(spans: list[Span]) -> list[Span]:
    """Words from different paths may overlap. Each then gives up half of what they share."""
    ordered: list[Span] = []
    for start, end in spans:
        if ordered and start < ordered[-1][1]:
            earlier_start, earlier_end = ordered[-1]
            start = max((start + earlier_end) // 2, earlier_start)
            ordered[-1] = (earlier_start, start)
        ordered.append((start, max(start, end)))
    return ordered
