"""The CTC decoding graph T ∘ min(det(L ∘ G)). Its input label n reads score column n - 1."""

from pathlib import Path

import kaldifst
import numpy as np

from asrpipe.kaldi.fst import Fst, make_arcs, make_fst
from asrpipe.kaldi.tables import write_symbols
from asrpipe.lang.ngram import NgramModel
from asrpipe.lang.overlap import words_for_units
from asrpipe.lang.units import Units
from asrpipe.lang.word_graph import build_word_graph, editable, save
from asrpipe.progress import log


def build_graph(units: Units, lm: NgramModel, lm_name: str, folder: Path) -> None:
    """Write TLG.fst, words.txt, tokens.txt, and the pronunciations that give word times."""

    def pronounce(word: str) -> dict[tuple[int, ...], float]:
        return {tuple(units.numbers[s] + 1 for s in symbols): p for symbols, p in units.pronunciations(word).items()}

    path, classes = folder / "TLG.fst", len(units.symbols)
    lg, marks = build_word_graph(words_for_units(lm, units, lm_name), pronounce, classes, lm, lm_name, path)
    tlg = kaldifst.compose(editable(_ctc_fst(classes, len(marks)), "olabel", path), lg)
    kaldifst.arcsort(tlg, "ilabel")
    save(tlg, path)
    write_symbols(folder / "tokens.txt", ["<eps>", *units.symbols])
    log.info("  the graph has %d states", tlg.num_states)


def _ctc_fst(classes: int, disambiguators: int) -> Fst:
    """T. The state is the last frame's class; a class is put out when it is neither that nor the blank."""
    last, heard = np.divmod(np.arange(classes * classes), classes)
    frame_arcs = make_arcs(heard + 1, np.where((heard == last) | (heard == 0), 0, heard + 1), 0, heard)
    states, marks = np.divmod(np.arange(classes * disambiguators), disambiguators)
    silent_loops = make_arcs(0, classes + 1 + marks, 0, states)
    return make_fst(0, np.zeros(classes), np.concatenate([last, states]), np.concatenate([frame_arcs, silent_loops]))
