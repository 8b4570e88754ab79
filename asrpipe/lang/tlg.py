"""The CTC decoding graph TLG = T ∘ min(det(L ∘ G)).

Label 0 is epsilon, so unit n has the label n + 1: input label n reads score column n - 1.
"""

from pathlib import Path

import kaldifst
import numpy as np

from asrpipe.kaldi.fst import Fst, make_arcs, make_fst
from asrpipe.kaldi.tables import write_symbols
from asrpipe.lang.arc_list import EPSILON
from asrpipe.lang.fst_ops import to_kaldifst, write_const_fst
from asrpipe.lang.ngram import NgramModel
from asrpipe.lang.overlap import words_for_units
from asrpipe.lang.units import Units
from asrpipe.lang.word_graph import build_word_graph
from asrpipe.progress import log

_BLANK_UNIT = 0


def build_tlg(units: Units, lm: NgramModel, lm_name: str, folder: Path) -> None:
    """Write TLG.fst, words.txt, tokens.txt, and the pronunciations that give word times."""

    def pronounce(word: str) -> dict[tuple[int, ...], float]:
        return {
            tuple(units.numbers[symbol] + 1 for symbol in symbols): probability
            for symbols, probability in units.pronunciations(word).items()
        }

    path = folder / "TLG.fst"
    num_units = len(units.symbols)
    words = words_for_units(lm, units, lm_name)
    lg, disambig_labels = build_word_graph(words, pronounce, num_units, lm, lm_name, path)
    topology = to_kaldifst(_ctc_topology(num_units, disambig_labels), "olabel", scratch=path)
    tlg = kaldifst.compose(topology, lg)
    kaldifst.arcsort(tlg, "ilabel")
    write_const_fst(path, tlg)
    write_symbols(folder / "tokens.txt", ["<eps>", *units.symbols])
    log.info("  the graph has %d states", tlg.num_states)


def _ctc_topology(num_units: int, disambig_labels: range) -> Fst:
    """Return T, which removes repeats and blanks. Its state is the previous frame's unit, and every state is final."""
    # There is an arc for each pair of units.
    previous, current = np.divmod(np.arange(num_units * num_units), num_units)
    labels = current + 1
    is_removed = (current == previous) | (current == _BLANK_UNIT)
    frame_arcs = make_arcs(labels, np.where(is_removed, EPSILON, labels), 0, current)

    # In each state, a self-loop supplies each disambiguation symbol of LG without reading a frame.
    loop_states = np.repeat(np.arange(num_units), len(disambig_labels))
    disambig_loops = make_arcs(EPSILON, np.tile(disambig_labels, num_units), 0, loop_states)

    final_costs = np.zeros(num_units)
    sources = np.concatenate([previous, loop_states])
    return make_fst(_BLANK_UNIT, final_costs, sources, np.concatenate([frame_arcs, disambig_loops]))
