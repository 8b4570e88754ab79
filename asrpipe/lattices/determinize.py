"""Pruned determinization, which keeps each sequence of words once, with its best alignment (Povey et al., 2012).

A node of the result is a *subset*: all the places in the input that one sequence of words leads to. Each place is an
*element*, with the costs and labels by which its best path differs from what the arcs so far have taken over.
"""

import heapq

import numpy as np

from asrpipe.jit import as_int, ensure_capacity, inner_kernel, kernel
from asrpipe.lattices.lattice import ARC, Lattice, backward_costs, spans
from asrpipe.lattices.weights import Weights
from asrpipe.progress import log

MEMORY_LIMIT = 50 << 20  # in bytes, as in Kaldi
MEMORY_PER_INPUT_BYTE = 5  # for a larger input, so that an hour is not pruned harder than its minutes would be
NARROWEST_BEAM = 0.1  # after this, only the best path is kept
COST_STEPS = 1024  # subsets whose costs differ by less than the inverse are one, as in Kaldi
_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)
_END = -1  # the target of a final arc, until the number of nodes is known

_ELEMENT = np.dtype(
    [("node", "<i4"), ("first_label", "<i4"), ("frames", "<i4"), ("graph", "<f8"), ("acoustic", "<f8")], align=True
)
_SUBSET = np.dtype([("first", "<i4"), ("end", "<i4"), ("from_start", "<f8"), ("number", "<i4")], align=True)
# The best path to a node of the input in the current visit: the element that it leaves, and its last arc.
_VISIT = np.dtype(
    [("visit", "<i4"), ("element", "<i4"), ("arc", "<i4"), ("frames", "<i4"), ("graph", "<f8"), ("acoustic", "<f8")],
    align=True,
)


def determinize(lattice: Lattice, weights: Weights, beam: float, memory_limit: int = MEMORY_LIMIT) -> Lattice:
    """Keep at least the word sequences that cost at most `beam` more than the best, if they fit into the memory."""
    costs = lattice.costs(weights)
    to_end = backward_costs(lattice.arcs, costs, lattice.num_nodes, False)
    limit = max(memory_limit, MEMORY_PER_INPUT_BYTE * lattice.arcs.nbytes)
    lm_weight, first_arcs = float(weights.lm_weight), lattice.first_arcs()
    narrowed = float(beam)
    while True:
        arcs, labels, num_nodes = _determinize(
            lattice.arcs, lattice.labels, first_arcs, costs, to_end, lm_weight, narrowed, limit
        )
        if num_nodes:
            break
        narrowed, limit = (narrowed / 2, limit) if narrowed > NARROWEST_BEAM else (-1.0, 1 << 62)
    if narrowed < beam:
        log.info("  a lattice would blow up in determinization, so its beam is cut to %.0f%%", _percent(narrowed, beam))
    labels = labels[spans(arcs["first_label"], arcs["frames"])]
    arcs["first_label"] = np.cumsum(arcs["frames"]) - arcs["frames"]
    return Lattice(arcs, labels, num_nodes)


def _percent(narrowed: float, beam: float) -> float:
    return 100 * narrowed / beam if narrowed > 0 else 0


@kernel
def _determinize(
    arcs: np.ndarray,
    labels: np.ndarray,
    first_arcs: np.ndarray,
    costs: np.ndarray,
    to_end: np.ndarray,
    lm_weight: float,
    beam: float,
    memory_limit: int,
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the arcs, the labels that they point into, and the number of nodes, which is 0 if memory ran out."""
    visits = np.zeros(len(to_end), _VISIT)
    is_exit = _exits(arcs, len(to_end))
    new_arcs, pool = np.empty(0, ARC), np.empty(0, np.int32)
    visits[0].visit = visit = 1
    visits[0].arc = -1
    elements, pool, num_elements, pool_size = _close(
        arcs, labels, first_arcs, is_exit, visits, visit, 0, 0, lm_weight, np.zeros(1, _ELEMENT), 1, pool, 0
    )
    subsets = np.zeros(1, _SUBSET)
    subsets[0].first, subsets[0].end = 1, num_elements
    subset_of_hash = {np.uint64(0): 0}
    # A subset's lowest node is above that of each subset before it on a path, so this order is topological.
    queue = [(0, 0)]
    num_arcs = num_nodes = 0
    while queue:
        source = heapq.heappop(queue)[1]
        subsets[source].number = num_nodes
        num_nodes += 1
        moves = _moves(arcs, first_arcs, costs, to_end, elements, subsets[source], lm_weight)
        least = min([move[1] for move in moves])
        cutoff = max(to_end[0] + beam - subsets[source].from_start, least)
        end = 0
        while end < len(moves):
            first = end
            word, excess, element, first_arc = moves[first]
            while end < len(moves) and moves[end][0] == word:
                end += 1
            if excess > cutoff:
                continue
            if beam < 0:
                cutoff = -np.inf  # even a tie is too much
            new_arcs = ensure_capacity(new_arcs, num_arcs + 1)
            arc = new_arcs[num_arcs]
            num_arcs += 1
            arc.source, arc.word = source, word
            if word == 0:
                _take_over(arc, elements[element], elements[element].frames)
                arc.target = _END
                continue

            visit += 1
            low, high = len(visits), 0
            for _, _, element, index in moves[first:end]:
                _relax(visits, visit, elements[element], element, arcs[index], index, lm_weight)
                low, high = min(low, arcs[index].target), max(high, arcs[index].target)
            elements, pool, elements_end, pool_end = _close(
                arcs, labels, first_arcs, is_exit, visits, visit, low, high, lm_weight, elements, num_elements, pool,
                pool_size,
            )  # fmt: skip
            key = _normalise(elements[num_elements:elements_end], pool, lm_weight, arc)
            penalty = costs[first_arc] - _cost(arcs[first_arc], lm_weight)
            from_start = subsets[source].from_start + _cost(arc, lm_weight) + penalty
            if key in subset_of_hash:
                arc.target = subset_of_hash[key]
                subsets[arc.target].from_start = min(subsets[arc.target].from_start, from_start)
                pool_size += arc.frames
                continue
            arc.target = len(subset_of_hash)
            subset_of_hash[key] = as_int(arc.target)
            subsets = ensure_capacity(subsets, len(subset_of_hash))
            subset = subsets[arc.target]
            subset.first, subset.end, subset.from_start = num_elements, elements_end, from_start
            heapq.heappush(queue, (as_int(elements[num_elements].node), as_int(arc.target)))
            num_elements, pool_size = elements_end, pool_end
        if elements.nbytes + pool.nbytes + new_arcs.nbytes + 3 * subsets.nbytes > memory_limit:
            return new_arcs[:0], pool, 0

    for arc in new_arcs[:num_arcs]:
        arc.source = subsets[arc.source].number
        arc.target = num_nodes if arc.target == _END else subsets[arc.target].number
    return new_arcs[:num_arcs].copy(), pool, num_nodes + 1


@kernel
def _exits(arcs: np.ndarray, num_nodes: int) -> np.ndarray:
    """Which nodes have an arc with a word, or are the end. The others tell no subset from another."""
    is_exit = np.zeros(num_nodes, np.bool_)
    is_exit[-1] = True
    for arc in arcs:
        is_exit[arc.source] |= arc.word > 0
    return is_exit


@inner_kernel
def _cost(record: np.void, lm_weight: float) -> float:
    return record["acoustic"] + lm_weight * record["graph"]


@kernel
def _moves(
    arcs: np.ndarray,
    first_arcs: np.ndarray,
    costs: np.ndarray,
    to_end: np.ndarray,
    elements: np.ndarray,
    subset: np.void,
    lm_weight: float,
) -> list[tuple[int, float, int, int]]:
    """The ways out of a subset, sorted, as (word, the least cost to the end, element, arc). Word 0 ends the path."""
    moves = []
    for element in range(subset["first"], subset["end"]):
        node, cost = elements[element].node, _cost(elements[element], lm_weight)
        if node == len(to_end) - 1:
            moves.append((0, cost, element, 0))
        for index in range(first_arcs[node], first_arcs[node + 1]):
            if arcs[index].word:
                moves.append(
                    (as_int(arcs[index].word), cost + costs[index] + to_end[arcs[index].target], element, index)
                )
    moves.sort()
    return moves


@inner_kernel
def _relax(
    visits: np.ndarray, visit: int, before: np.void, element: int, arc: np.void, index: int, lm_weight: float
) -> None:
    """Note the path that takes this arc after `before`, if it is the best to the arc's target so far."""
    graph, acoustic = before["graph"] + arc["graph"], before["acoustic"] + arc["acoustic"]
    target = visits[arc["target"]]
    if target.visit != visit or acoustic + lm_weight * graph < _cost(target, lm_weight):
        target.visit, target.element, target.arc = visit, element, index
        target.graph, target.acoustic, target.frames = graph, acoustic, before["frames"] + arc["frames"]


@kernel
def _close(
    arcs: np.ndarray,
    labels: np.ndarray,
    first_arcs: np.ndarray,
    is_exit: np.ndarray,
    visits: np.ndarray,
    visit: int,
    node: int,
    high: int,
    lm_weight: float,
    elements: np.ndarray,
    num_elements: int,
    pool: np.ndarray,
    pool_size: int,
) -> tuple[np.ndarray, np.ndarray, int, int]:
    """Follow the arcs without words from the visited nodes, which lie from `node` to `high`.

    Each exit that is reached is added to the elements, and its labels to the pool. Returns both, and their sizes.
    """
    while node <= high:
        reached = visits[node]
        if reached.visit == visit:
            for index in range(first_arcs[node], first_arcs[node + 1]):
                if not arcs[index].word:
                    _relax(visits, visit, reached, as_int(reached.element), arcs[index], index, lm_weight)
                    high = max(high, arcs[index].target)
            if is_exit[node]:
                elements = ensure_capacity(elements, num_elements + 1)
                pool = ensure_capacity(pool, pool_size + reached.frames)
                element = elements[num_elements]
                element.node, element.first_label, element.frames = node, pool_size, reached.frames
                element.graph, element.acoustic = reached.graph, reached.acoustic
                _write_labels(arcs, labels, visits, elements[reached.element], element, pool)
                num_elements += 1
                pool_size += reached.frames
        node += 1
    return elements, pool, num_elements, pool_size


@inner_kernel
def _write_labels(
    arcs: np.ndarray, labels: np.ndarray, visits: np.ndarray, origin: np.void, element: np.void, pool: np.ndarray
) -> None:
    """Give a new element the labels of the one that it comes from, and then those of its path from there."""
    for offset in range(origin["frames"]):
        pool[element["first_label"] + offset] = pool[origin["first_label"] + offset]
    position = element["first_label"] + element["frames"]
    index = visits[element["node"]].arc
    while index >= 0:
        arc = arcs[index]
        position -= arc.frames
        for offset in range(arc.frames):
            pool[position + offset] = labels[arc.first_label + offset]
        index = -1 if arc.word else visits[arc.source].arc


@inner_kernel
def _take_over(arc: np.void, element: np.void, frames: int) -> None:
    arc["graph"], arc["acoustic"] = element["graph"], element["acoustic"]
    arc["first_label"], arc["frames"] = element["first_label"], frames


@inner_kernel
def _normalise(subset: np.ndarray, pool: np.ndarray, lm_weight: float, arc: np.void) -> np.uint64:
    """Move the best costs and the labels that all elements begin with onto the arc. Return a hash of what is left."""
    first = best = subset[0]
    shared = first.frames
    for element in subset:
        if _cost(element, lm_weight) < _cost(best, lm_weight):
            best = element
        same = 0
        while same < min(shared, element.frames) and pool[element.first_label + same] == pool[first.first_label + same]:
            same += 1
        shared = same
    graph, acoustic = best.graph, best.acoustic
    _take_over(arc, best, shared)
    arc["first_label"] = first.first_label  # these stay in the pool even if the subset is not new

    key = np.uint64(1)
    for element in subset:
        element.graph -= graph
        element.acoustic -= acoustic
        element.first_label += shared
        element.frames -= shared
        key = _hashed(_hashed(key, element.node), element.frames)
        key = _hashed(_hashed(key, round(element.graph * COST_STEPS)), round(element.acoustic * COST_STEPS))
        for position in range(element.first_label, element.first_label + element.frames):
            key = _hashed(key, pool[position])
    return key


@inner_kernel
def _hashed(key: np.uint64, value: int) -> np.uint64:
    key = (key + np.uint64(value)) * _HASH_FACTOR
    return key ^ (key >> np.uint64(32))
