"""The hybrid decoding graph HCLG, built by the steps of Kaldi's mkgraph.sh. Its input labels are transition-ids."""

from collections.abc import Sequence
from pathlib import Path

import kaldifst
import numpy as np

from asrpipe.errors import InputError
from asrpipe.files import write_text
from asrpipe.kaldi.fst import Fst, make_arcs, make_fst, write_fst
from asrpipe.kaldi.graph_dir import read_align_lexicon
from asrpipe.kaldi.transition_model import TransitionModel
from asrpipe.lang.arc_list import EPSILON, Arc, fst_from_arcs
from asrpipe.lang.fst_ops import determinise_and_minimise, from_kaldifst, to_kaldifst
from asrpipe.lang.hmms import Hmms, Transition
from asrpipe.lang.word_graph import Grammar, build_word_graph

MAX_TRIPHONES = 10_000_000  # across word boundaries; each takes about 500 bytes while the graph is built
_BETWEEN_PHONES = 0  # the state of H where every HMM begins and ends


def build_hclg(hmms: Hmms, grammar: Grammar, folder: Path) -> Fst:
    """Write HCLG.fst, words.txt, num_pdfs, and the pronunciations that give word times.

    HMM transitions cost nothing, as their probabilities are uniform.
    """
    tree = hmms.require_tree()
    path = folder / "HCLG.fst"
    max_phone = max(hmms.model.topology)
    lg, disambig_labels = build_word_graph(grammar, hmms.pronunciations, max_phone, path, hmms.silence)

    if tree.width == 3:
        _check_num_triphones(folder)
    clg, windows = kaldifst.compose_context(list(disambig_labels), tree.width, tree.centre, lg)
    kaldifst.arcsort(clg, "ilabel")
    hclg = kaldifst.compose(to_kaldifst(_hmm_fst(hmms, windows), "olabel", scratch=path), clg)
    determinise_and_minimise(hclg)

    graph = _add_self_loops(from_kaldifst(hclg, scratch=path), hmms.model)
    write_fst(path, graph)
    write_text(folder / "num_pdfs", f"{hmms.model.num_pdfs}\n")
    return graph


def _check_num_triphones(folder: Path) -> None:
    """Refuse the pronunciations in the graph's folder if they meet in too many ways. Any word can follow any other."""
    words = [tuple(phones) for variants in read_align_lexicon(folder).values() for phones in variants]
    first_phones = len({phones[0] for phones in words})
    last_phones = len({phones[-1] for phones in words})
    first_pairs = len({phones[:2] for phones in words if len(phones) > 1})
    last_pairs = len({phones[-2:] for phones in words if len(phones) > 1})
    single_phones = len({phones for phones in words if len(phones) == 1})
    triphones = last_phones * first_pairs + last_pairs * first_phones + last_phones * single_phones * first_phones
    if triphones > MAX_TRIPHONES:
        raise InputError(
            f"the LM's words meet in {triphones:,} different triphones, and an HCLG can have at most "
            f"{MAX_TRIPHONES:,}. Use a CTC model, such as the config 'ctc', or a lang.lexicon with fewer phones."
        )


def _hmm_fst(hmms: Hmms, windows: Sequence[Sequence[int]]) -> Fst:
    """Return H without self-loops, which turns transition-ids into context-dependent phones.

    `windows` is Kaldi's ilabel_info: for each input label of CLG, a window of phones or a disambiguation symbol. The
    disambiguation symbols get input labels after the last transition-id.
    """
    arcs: list[Arc] = []
    num_states = 1
    next_disambig_label = len(hmms.model.pdfs)
    # Windows with the same HMM share its states, and have only their own arcs into it: (transition-id, target).
    entries_of_hmm: dict[tuple[Transition, ...], list[tuple[int, int]]] = {}
    for label, window in enumerate(windows[1:], 1):
        is_disambig = len(window) == 1 and window[0] <= 0
        if is_disambig:
            arcs.append((_BETWEEN_PHONES, next_disambig_label, label, 0.0, _BETWEEN_PHONES))
            next_disambig_label += 1
            continue
        hmm = hmms.moves(tuple(window))
        if hmm not in entries_of_hmm:
            entries_of_hmm[hmm] = []
            first_state = num_states
            num_states += hmm[-1].source + 1
            for transition in hmm:
                target = _BETWEEN_PHONES if transition.target is None else first_state + transition.target
                arcs.append((first_state + transition.source, transition.id, EPSILON, 0.0, target))
                if transition.source == 0:
                    entries_of_hmm[hmm].append((transition.id, target))
        for transition_id, target in entries_of_hmm[hmm]:
            arcs.append((_BETWEEN_PHONES, transition_id, label, 0.0, target))
    return fst_from_arcs(arcs, num_states, start=_BETWEEN_PHONES, final_states=[_BETWEEN_PHONES])


def _add_self_loops(fst: Fst, model: TransitionModel) -> Fst:
    """Remove the disambiguation symbols, and add the HMMs' self-loops.

    The self-loop that belongs to an arc's transition-id goes on the arc's target. If the arcs into a state need
    different loops, each loop gets a new state of its own, with an epsilon arc to the old one.
    """
    num_ids = len(model.pdfs)
    num_states = len(fst.states)
    arcs = fst.arcs.copy()
    arcs["input"][arcs["input"] >= num_ids] = EPSILON

    loop_of_transition_state = np.zeros(model.states.max() + 1, np.int64)  # 0 where there is none
    loop_of_transition_state[model.states[model.is_self_loop]] = np.flatnonzero(model.is_self_loop)
    loop_of_id = loop_of_transition_state[model.states]

    # An arrival is a distinct pair (target, loop), packed into one integer. The start counts as one without a loop.
    arc_keys = arcs["target"].astype(np.int64) * num_ids + loop_of_id[arcs["input"]]
    arrival_keys, arrival_of_arc = np.unique(np.append(arc_keys, fst.start * num_ids), return_inverse=True)
    targets, loops = np.divmod(arrival_keys, num_ids)  # [arrivals]
    has_loop = loops > 0
    shares_target = np.bincount(targets)[targets] > 1
    needs_new_state = has_loop & shares_target
    new_states = num_states + np.arange(needs_new_state.sum())
    state_of_arrival = targets.copy()
    state_of_arrival[needs_new_state] = new_states

    arcs["target"] = state_of_arrival[arrival_of_arc[:-1]]
    arc_sources = np.repeat(np.arange(num_states), fst.states["arcs"])
    epsilon_arcs = make_arcs(EPSILON, EPSILON, 0, targets[needs_new_state])
    loop_states = state_of_arrival[has_loop]
    self_loops = make_arcs(loops[has_loop], EPSILON, 0, loop_states)

    final_costs = np.append(fst.states["final"], np.full(len(new_states), np.inf))
    sources = np.concatenate([arc_sources, new_states, loop_states])
    return make_fst(fst.start, final_costs, sources, np.concatenate([arcs, epsilon_arcs, self_loops]))
