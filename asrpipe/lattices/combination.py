"""Combining several systems' lattices of one utterance, as Kaldi's lattice-combine does."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asrpipe.kaldi.tables import write_symbols
from asrpipe.lattices.folder import LatticeSettings
from asrpipe.lattices.lattice import ARC, Lattice, backward_costs, best_path, with_frames_repeated
from asrpipe.lattices.reading import ArcTimes, LatticeLang, in_order
from asrpipe.lattices.weights import Weights
from asrpipe.lattices.word_times import Span, TimedWord


class System(NamedTuple):
    """What one system's lattices mean, and its share of the probability."""

    lang: LatticeLang
    weights: Weights
    frame_shift: float
    share: float


class Combination:
    """A function from the systems' lattices of one utterance to one lattice, and its MBR words.

    The systems may differ in their words, units and frame rates. Their joint words.txt is written into `folder`.
    """

    def __init__(self, systems: Sequence[System], folder: Path) -> None:
        self._systems = systems
        words = ["<eps>", *sorted({word for each in systems for id_, word in each.lang.words.items() if id_})]
        write_symbols(folder / "words.txt", words)
        self._word_ids = {word: number for number, word in enumerate(words)}
        lang = LatticeLang(dict(enumerate(words)), folder, model=None, kaldi_scales=False)
        self.settings = LatticeSettings(lang, Weights(1.0), min(system.frame_shift for system in systems))

    def __call__(self, lattices: Mapping[int, Lattice]) -> tuple[Lattice, list[TimedWord]]:
        """`lattices` are by the number of their system. A word gets its times from the system that favours it most."""
        pairs = [(self._systems[number], lattice) for number, lattice in sorted(lattices.items())]
        costs = [
            system.lang.acoustic_scale(system.weights) * lattice.costs(system.weights) for system, lattice in pairs
        ]
        combined = combine(
            [self._in_joint_terms(*pair) for pair in pairs], costs, [system.share for system, _ in pairs]
        )
        first_arcs = np.cumsum([len(pairs), *(len(lattice.arcs) for _, lattice in pairs)])
        times = [ArcTimes(system.lang, lattice, system.weights) for system, lattice in pairs]

        def span_of(arc: int) -> Span:
            owner = int(np.searchsorted(first_arcs, arc, side="right")) - 1
            ratio = pairs[owner][0].frame_shift / self.settings.frame_shift
            start, end = times[owner].span(arc - int(first_arcs[owner]))
            return round(start * ratio), round(end * ratio)

        lang = self.settings.lang
        slots = [slot for slot in lang.slots(combined, self.settings.weights, mbr=True) if slot.word]
        return combined, lang.timed_slots(slots, in_order([span_of(slot.arc) for slot in slots]))

    def _in_joint_terms(self, system: System, lattice: Lattice) -> Lattice:
        own_ids, places = np.unique(lattice.arcs["word"], return_inverse=True)
        arcs = lattice.arcs.copy()
        arcs["word"] = np.array([id_ and self._word_ids[system.lang.words[id_]] for id_ in own_ids.tolist()])[places]
        if system.frame_shift == self.settings.frame_shift:
            return lattice._replace(arcs=arcs)
        frames = arcs["frames"][best_path(lattice, system.weights)].sum()
        times = np.rint(np.arange(frames + 1) * system.frame_shift / self.settings.frame_shift).astype(np.int64)
        return with_frames_repeated(lattice._replace(arcs=arcs), np.diff(times))


def combine(lattices: Sequence[Lattice], costs: Sequence[np.ndarray], shares: Sequence[float]) -> Lattice:
    """A lattice with all their paths, in which those of each system have its share of the probability.

    The lattices must have one table of words. `costs` has each one's arc costs, as negative log-probabilities. They
    become the graph costs, so the result is for an LM weight of 1.
    """
    entries = np.zeros(len(lattices), ARC)
    end = 1 + sum(lattice.num_nodes - 1 for lattice in lattices)
    parts = []
    first_node, first_label = 1, 0
    for entry, lattice, own_costs, share in zip(entries, lattices, costs, shares, strict=True):
        arcs = lattice.arcs.copy()
        to_end = backward_costs(arcs, own_costs, lattice.num_nodes, True)
        arcs["graph"] = own_costs + to_end[arcs["target"]] - to_end[arcs["source"]]  # small, so float32 loses nothing
        arcs["acoustic"] = 0
        arcs["source"] += first_node
        arcs["target"] = np.where(arcs["target"] == lattice.num_nodes - 1, end, arcs["target"] + first_node)
        arcs["first_label"] += first_label
        parts.append(arcs)
        entry["target"], entry["graph"] = first_node, -math.log(share / sum(shares))
        first_node += lattice.num_nodes - 1
        first_label += len(lattice.labels)
    labels = np.concatenate([lattice.labels for lattice in lattices])
    return Lattice(np.concatenate([entries, *parts]), labels, end + 1)
