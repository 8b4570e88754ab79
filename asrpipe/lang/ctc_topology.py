"""T ∘ LG: the CTC topology, applied to a word graph in space that is linear in the number of units.

T removes repeats and blanks, so it must remember the label of the last frame. It is never built, because it has an arc
for each pair of units. A state of the result is a *context*: a state of LG, with a label that can have been read last.
A context loops on that label, may read a blank, and has the arcs of its LG state except the one with that label, since
a repeated unit needs a blank in between.

That alone is still quadratic at a *hub*: a state of LG that many units enter and many leave, such as the one that the
LM backs off to. The contexts of a hub therefore share its arcs, which they reach in blocks through epsilon arcs.
"""

from typing import NamedTuple

import numpy as np

from asrpipe.kaldi.fst import Fst, make_arcs, make_fst
from asrpipe.lang.arc_list import BLANK_LABEL, EPSILON

BLOCK_ARCS = 64  # larger blocks make the graph larger, and smaller ones give the search more states to visit


class _Contexts:
    """The pairs (state of LG, last label) that some path reaches. They are numbered by state, and then by label."""

    def __init__(self, lg: Fst) -> None:
        self._num_labels = max(BLANK_LABEL, int(lg.arcs["input"].max())) + 1
        unit_arcs = lg.arcs[lg.arcs["input"] != EPSILON]
        self._keys = self._pack(np.arange(len(lg.states)), BLANK_LABEL)
        reached = self._pack(unit_arcs["target"], unit_arcs["input"])
        while len(new := np.setdiff1d(reached, self._keys)):  # the last label carries over epsilon arcs
            self._keys = np.sort(np.concatenate([self._keys, new]))
            states, labels = np.divmod(new, self._num_labels)
            origins, arcs = _leading_arcs(lg, states, lg.states["input_epsilons"][states])
            reached = self._pack(arcs["target"], labels[origins])
        self.states, self.labels = np.divmod(self._keys, self._num_labels)

    def __len__(self) -> int:
        return len(self._keys)

    def number(self, states: np.ndarray | int, labels: np.ndarray | int) -> np.ndarray:
        return np.searchsorted(self._keys, self._pack(states, labels))

    def _pack(self, states: np.ndarray | int, labels: np.ndarray | int) -> np.ndarray:
        return np.asarray(states, np.int64) * self._num_labels + labels


class _Builder:
    """An FST under construction."""

    def __init__(self, num_states: int) -> None:
        self._num_states = num_states
        self._sources: list[np.ndarray] = []
        self._arcs: list[np.ndarray] = []

    def add_arcs(self, sources: np.ndarray | int, arcs: np.ndarray) -> None:
        self._sources.append(np.full(len(arcs), sources, np.int32))
        self._arcs.append(arcs)

    def share(self, arcs: np.ndarray) -> np.ndarray:
        """Give these arcs to a new state. Return an array with one epsilon arc to it, which can stand for them all."""
        state = self._num_states
        self._num_states += 1
        self.add_arcs(state, arcs)
        return make_arcs(EPSILON, EPSILON, 0, state)

    def finish(self, start: int, final_costs: np.ndarray) -> Fst:
        """Return the FST, with its arcs sorted by input label. The states that `share` made are not final."""
        sources, arcs = np.concatenate(self._sources), np.concatenate(self._arcs)
        self._sources.clear()  # to free their memory
        self._arcs.clear()
        _sort_by_label(sources, arcs)
        final_costs = np.pad(final_costs, (0, self._num_states - len(final_costs)), constant_values=np.inf)
        return make_fst(start, final_costs, sources, arcs)


class _SharedArcs(NamedTuple):
    """Short arrays of arcs that each lead, directly or over epsilon arcs, to many arcs of one state."""

    every: np.ndarray
    all_but: list[np.ndarray]  # for each of the arcs, the way to all the others


def apply_ctc_topology(lg: Fst, disambig_labels: range) -> Fst:
    """Return T ∘ LG without the disambiguation symbols. No state of LG may have two arcs for one unit."""
    lg = _without_disambig(lg, disambig_labels)
    contexts = _Contexts(lg)
    builder = _Builder(len(contexts))
    _add_repeats_and_blanks(builder, contexts)

    # At a hub, only the context after a blank gets a copy of the units' arcs.
    num_arcs, num_epsilons = lg.states["arcs"], lg.states["input_epsilons"]
    is_hub = (np.bincount(contexts.states) > BLOCK_ARCS) & (num_arcs - num_epsilons > BLOCK_ARCS)
    shares_arcs = is_hub[contexts.states] & (contexts.labels != BLANK_LABEL)
    _copy_arcs(builder, lg, contexts, np.where(shares_arcs, num_epsilons[contexts.states], num_arcs[contexts.states]))
    for hub in np.flatnonzero(is_hub).tolist():
        _share_unit_arcs(builder, lg, contexts, hub)

    return builder.finish(int(contexts.number(lg.start, BLANK_LABEL)), lg.states["final"][contexts.states])


def _without_disambig(lg: Fst, disambig_labels: range) -> Fst:
    """Turn the disambiguation symbols into epsilons, and sort each state's arcs by label, so that those come first."""
    arcs = lg.arcs.copy()
    arcs["input"][arcs["input"] >= disambig_labels.start] = EPSILON
    sources = np.repeat(np.arange(len(lg.states)), lg.states["arcs"])
    _sort_by_label(sources, arcs)
    return make_fst(lg.start, lg.states["final"], sources, arcs)


def _sort_by_label(sources: np.ndarray, arcs: np.ndarray) -> None:
    """Sort both arrays in place, by the arcs' input labels."""
    order = np.argsort(arcs["input"], kind="stable")
    sources[:] = sources[order]
    arcs[:] = arcs[order]


def _leading_arcs(fst: Fst, states: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Take the first `counts[i]` arcs of each `states[i]`. Return the i of each arc, and the arcs."""
    origins = np.repeat(np.arange(len(states), dtype=np.int32), counts)
    first_taken = np.cumsum(counts, dtype=np.int64) - counts
    offsets = fst.states["first_arc"][states] - first_taken
    return origins, fst.arcs[np.arange(len(origins)) + offsets[origins]]


def _add_repeats_and_blanks(builder: _Builder, contexts: _Contexts) -> None:
    """Let each context loop on its label, and let one that follows a unit read a blank."""
    numbers = np.arange(len(contexts))
    builder.add_arcs(numbers, make_arcs(contexts.labels, EPSILON, 0, numbers))
    follows_unit = contexts.labels != BLANK_LABEL
    after_blank = contexts.number(contexts.states[follows_unit], BLANK_LABEL)
    builder.add_arcs(numbers[follows_unit], make_arcs(BLANK_LABEL, EPSILON, 0, after_blank))


def _copy_arcs(builder: _Builder, lg: Fst, contexts: _Contexts, counts: np.ndarray) -> None:
    """Give each context n the first `counts[n]` arcs of its LG state, except one that repeats its label."""
    sources, arcs = _leading_arcs(lg, contexts.states, counts)
    last_labels = contexts.labels[sources]
    next_labels = np.where(arcs["input"] == EPSILON, last_labels, arcs["input"])
    arcs["target"] = contexts.number(arcs["target"], next_labels)
    is_allowed = arcs["input"] != last_labels
    builder.add_arcs(sources[is_allowed], arcs[is_allowed])


def _share_unit_arcs(builder: _Builder, lg: Fst, contexts: _Contexts, hub: int) -> None:
    """Let each context of the hub that follows a unit reach the arcs of all the other units."""
    state = lg.states[hub]
    arcs = lg.arcs[state["first_arc"] :][state["input_epsilons"] : state["arcs"]].copy()
    arcs["target"] = contexts.number(arcs["target"], arcs["input"])
    shared = _share_in_blocks(builder, arcs)
    arcs_after_label = dict(zip(arcs["input"].tolist(), shared.all_but, strict=True))
    for context in range(contexts.number(hub, BLANK_LABEL) + 1, contexts.number(hub + 1, BLANK_LABEL)):
        builder.add_arcs(context, arcs_after_label.get(contexts.labels[context], shared.every))


def _share_in_blocks(builder: _Builder, arcs: np.ndarray) -> _SharedArcs:
    """Cut the arcs into blocks. All arcs but one are then the rest of its block, and all blocks but one."""
    if len(arcs) <= BLOCK_ARCS:
        return _SharedArcs(builder.share(arcs), _leave_one_out(arcs))
    blocks = np.split(arcs, range(BLOCK_ARCS, len(arcs), BLOCK_ARCS))
    shared_blocks = _share_in_blocks(builder, np.concatenate([builder.share(block) for block in blocks]))
    all_but = []
    for block, other_blocks in zip(blocks, shared_blocks.all_but, strict=True):
        to_other_blocks = builder.share(other_blocks)
        all_but += [np.concatenate([rest, to_other_blocks]) for rest in _leave_one_out(block)]
    return _SharedArcs(shared_blocks.every, all_but)


def _leave_one_out(arcs: np.ndarray) -> list[np.ndarray]:
    return [np.delete(arcs, index) for index in range(len(arcs))]
