"""The hybrid decoding graph, by the steps of Kaldi's mkgraph.sh. Its input labels are transition-ids."""

from collections.abc import Sequence
from pathlib import Path

import kaldifst
import numpy as np

from asrpipe.files import write_text
from asrpipe.kaldi.fst import Fst, make_arcs, make_fst, read_fst, write_fst
from asrpipe.kaldi.transition_model import TransitionModel
from asrpipe.lang.hmms import Hmms, Move
from asrpipe.lang.ngram import NgramModel
from asrpipe.lang.overlap import words_for_units
from asrpipe.lang.word_graph import build_word_graph, editable, optimise, save
from asrpipe.progress import log


def build_hclg(hmms: Hmms, lm: NgramModel, lm_name: str, folder: Path) -> None:
    """Write HCLG.fst, words.txt and the pronunciations. Transitions cost nothing, as their probabilities are even."""
    tree, path = hmms.require_tree(), folder / "HCLG.fst"
    words = words_for_units(lm, hmms.spelling, lm_name, hmms.pronunciations)
    phones = max(hmms.model.topology)
    lg, marks = build_word_graph(words, hmms.pronunciations, phones, lm, lm_name, path, hmms.silence)
    clg, windows = kaldifst.compose_context(list(marks), tree.width, tree.centre, lg)
    kaldifst.arcsort(clg, "ilabel")
    hclg = kaldifst.compose(editable(_hmm_fst(hmms, windows), "olabel", path), clg)
    optimise(hclg)
    save(hclg, path)
    write_fst(path, graph := _with_self_loops(read_fst(path), hmms.model))
    write_text(folder / "num_pdfs", f"{hmms.model.num_pdfs}\n")
    log.info("  the graph has %d states", len(graph.states))


def _hmm_fst(hmms: Hmms, windows: Sequence[Sequence[int]]) -> Fst:
    """H without self-loops. Output label n is `windows[n]`; disambiguation labels come after the transition-ids."""
    rows: list[tuple[int, int, int, int]] = []
    entries: dict[tuple[Move, ...], list[tuple[int, int]]] = {}  # windows with the same HMM share its states
    states, mark = 1, len(hmms.model.pdfs)
    for label, window in enumerate(windows[1:], 1):
        if len(window) == 1 and window[0] <= 0:
            rows.append((0, mark, label, 0))
            mark += 1
            continue
        if (moves := hmms.moves(tuple(window))) not in entries:
            arcs = [(move.source, move.id, 0 if move.target is None else states + move.target) for move in moves]
            rows += [(states + source, transition, 0, target) for source, transition, target in arcs]
            entries[moves] = [(transition, target) for source, transition, target in arcs if source == 0]
            states += moves[-1].source + 1
        rows += [(0, transition, label, target) for transition, target in entries[moves]]
    sources, inputs, outputs, targets = np.array(rows).T
    return make_fst(0, np.where(np.arange(states) == 0, 0, np.inf), sources, make_arcs(inputs, outputs, 0, targets))


def _with_self_loops(fst: Fst, model: TransitionModel) -> Fst:
    """Each arc's loop goes on its target. Where the arcs into a state differ, each kind gets a state in front of it."""
    arcs, count = fst.arcs.copy(), len(fst.states)
    arcs["input"] *= arcs["input"] < len(model.pdfs)  # disambiguation is over
    loop_of_state = np.zeros(model.states.max() + 1, np.int64)
    loop_of_state[model.states[model.is_self_loop]] = np.flatnonzero(model.is_self_loop)
    arrivals = arcs["target"].astype(np.int64) * len(model.pdfs) + loop_of_state[model.states[arcs["input"]]]
    kinds, kind_of_arc = np.unique(np.append(arrivals, fst.start * len(model.pdfs)), return_inverse=True)
    targets, loops = np.divmod(kinds, len(model.pdfs))
    in_front = (np.bincount(targets)[targets] > 1) & (loops > 0)
    homes = np.where(in_front, count + np.cumsum(in_front) - 1, targets)
    arcs["target"] = homes[kind_of_arc[:-1]]
    sources = [np.repeat(np.arange(count), fst.states["arcs"]), homes[in_front], homes[loops > 0]]
    added = [make_arcs(0, 0, 0, targets[in_front]), make_arcs(loops[loops > 0], 0, 0, homes[loops > 0])]
    finals = np.append(fst.states["final"], np.full(in_front.sum(), np.inf))
    return make_fst(fst.start, finals, np.concatenate(sources), np.concatenate([arcs, *added]))
