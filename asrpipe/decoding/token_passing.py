"""The inner loops of the graph search: Viterbi beam search with Kaldi's pruning.

`slots` maps a graph state to its token on the newest frame. It is never cleared: an entry counts only if it
points into that frame, at a token of that very state.
"""

from typing import NamedTuple

import numpy as np

from asrpipe.decoding.trellis import Trellis
from asrpipe.jit import kernel, prefetch
from asrpipe.kaldi.fst import Fst

BEAM_DELTA = 0.5  # as in Kaldi: the slack on the beam when max_active or min_active sets it
HISTOGRAM_BINS = 256
LOOK_AHEAD = 6


class SearchOptions(NamedTuple):
    """A path costs acoustic_scale * -score + graph_scale * (graph weights + word_penalty * words)."""

    beam: float = 16.0
    max_active: int = 7000
    min_active: int = 200
    lattice_beam: float = 0.0
    acoustic_scale: float = 1.0
    graph_scale: float = 1.0
    word_penalty: float = 0.0


@kernel
def advance(
    fst: Fst,
    columns: np.ndarray,
    scores: np.ndarray,
    options: SearchOptions,
    trellis: Trellis,
    slots: np.ndarray,
    done: int,
) -> tuple[int, bool]:
    """Add frames to the `done` that the trellis has. Returns how many it has then, and whether it ran out of room."""
    frames = trellis.frames
    for t in range(done, len(scores) + 1):
        if t == 0:
            trellis.tokens[0].state, trellis.tokens[0].cost = fst.start, 0.0
            slots[fst.start] = frames[0].tokens = frames[0].links = 0
            token_count, link_count, cutoff = 1, 0, np.float32(np.inf)
        else:
            token_count, link_count, cutoff = expand_emitting(fst, columns, scores[t - 1], options, trellis, slots, t)
        if token_count == frames[t].tokens:
            return t, False  # every path has ended
        frames[t].epsilon_links = link_count
        if token_count >= 0:
            token_count, link_count = expand_epsilons(fst, options, trellis, slots, t, token_count, cutoff)
        if token_count < 0:
            return t, True
        frames[t + 1].tokens, frames[t + 1].links = token_count, link_count
    return len(scores) + 1, False


@kernel
def expand_emitting(
    fst: Fst,
    columns: np.ndarray,
    scores: np.ndarray,
    options: SearchOptions,
    trellis: Trellis,
    slots: np.ndarray,
    t: int,
) -> tuple[int, int, np.float32]:
    """Start frame t from frame t - 1. Returns the token count (-1 if out of room), the link count and the cutoff."""
    states, arcs, tokens, links = fst.states, fst.arcs, trellis.tokens, trellis.links
    previous, first = trellis.frames[t - 1].tokens, trellis.frames[t].tokens
    token_count, link_count = first, trellis.frames[t].links
    acoustic_scale, graph_scale = np.float32(options.acoustic_scale), np.float32(options.graph_scale)
    penalty, lattice_beam = np.float32(options.word_penalty), np.float32(options.lattice_beam)
    for column in range(0, len(scores), 16):  # a cache line at a time
        prefetch(scores, column)
    survivors, beam = choose_survivors(tokens, previous, first, options)
    best_cost = tokens[survivors[0]].cost
    cutoff = np.float32(np.inf)
    for position, source in enumerate(survivors):
        # A large graph misses the cache at every step, so each step is asked for a few tokens ahead.
        if position + 2 * LOOK_AHEAD < len(survivors):
            prefetch(states, tokens[survivors[np.uint64(position + 2 * LOOK_AHEAD)]].state)
            prefetch(arcs, states[tokens[survivors[np.uint64(position + LOOK_AHEAD)]].state].first_arc)
        state, base = states[tokens[source].state], tokens[source].cost - best_cost
        if link_count + state.arcs > len(links) or token_count + state.arcs > len(tokens):
            return -1, 0, cutoff
        for index in range(np.uint64(state.first_arc), np.uint64(state.first_arc) + np.uint64(state.arcs)):
            arc = arcs[index]
            if arc.input == 0:
                continue
            weight = arc.weight + penalty if arc.output else arc.weight
            cost = base + graph_scale * weight - acoustic_scale * scores[columns[np.uint32(arc.input)]]
            if not cost < cutoff:
                continue
            cutoff = min(cutoff, cost + beam)
            target_state = np.uint32(arc.target)
            target = slots[target_state]
            if not (first <= target < token_count and tokens[target].state == target_state):
                slots[target_state] = target = np.uint32(token_count)
                tokens[target].state, tokens[target].cost = target_state, cost
                token_count += 1
                prefetch(states, target_state)
            elif cost < tokens[target].cost:
                tokens[target].cost = cost
            elif cost >= tokens[target].cost + lattice_beam:
                continue
            link = links[np.uint64(link_count)]
            link.source, link.target, link.arc, link.cost = source, target, index, cost
            link_count += 1
    return token_count, link_count, cutoff


@kernel
def expand_epsilons(
    fst: Fst, options: SearchOptions, trellis: Trellis, slots: np.ndarray, t: int, token_count: int, cutoff: np.float32
) -> tuple[int, int]:
    """Finish frame t with all that its tokens reach without a frame of audio."""
    states, arcs, tokens, links = fst.states, fst.arcs, trellis.tokens, trellis.links
    first, link_count = trellis.frames[t].tokens, trellis.frames[t].epsilon_links
    graph_scale = np.float32(options.graph_scale)
    penalty, lattice_beam = np.float32(options.word_penalty), np.float32(options.lattice_beam)
    # The new links are the queue: after the frame's own tokens, visit the target of each link that is still its best.
    seeds, next_link, position = token_count, link_count, first
    while position < seeds or next_link < link_count:
        if position < seeds:
            source = np.uint32(position)
            position += 1
        else:
            source = links[next_link].target
            next_link += 1
            if links[next_link - 1].cost != tokens[source].cost:
                continue
        base = tokens[source].cost
        if base >= cutoff or states[tokens[source].state].input_epsilons == 0:
            continue
        state = states[tokens[source].state]
        if link_count + state.arcs > len(links) or token_count + state.arcs > len(tokens):
            return -1, 0
        remaining = np.int64(state.input_epsilons)
        for index in range(np.uint64(state.first_arc), np.uint64(state.first_arc) + np.uint64(state.arcs)):
            arc = arcs[index]
            if remaining == 0:
                break
            if arc.input != 0:
                continue
            remaining -= 1
            cost = base + graph_scale * (arc.weight + penalty if arc.output else arc.weight)
            if not cost < cutoff:
                continue
            target_state = np.uint32(arc.target)
            target = slots[target_state]
            if not (first <= target < token_count and tokens[target].state == target_state):
                slots[target_state] = target = np.uint32(token_count)
                tokens[target].state, tokens[target].cost = target_state, cost
                token_count += 1
            elif cost < tokens[target].cost:
                tokens[target].cost = cost
            elif cost >= tokens[target].cost + lattice_beam:
                continue
            elif cost == tokens[target].cost:
                cost = np.nextafter(cost, np.float32(np.inf))  # a tie must not look like an improvement to the queue
            link = links[np.uint64(link_count)]
            link.source, link.target, link.arc, link.cost = source, target, index, cost
            link_count += 1
    return token_count, link_count


@kernel
def choose_survivors(tokens: np.ndarray, start: int, end: int, options: SearchOptions) -> tuple[np.ndarray, np.float32]:
    """The tokens that go on, the best first, and the beam that they amount to."""
    costs = np.empty(end - start, np.float32)
    best, lowest = 0, np.float32(np.inf)
    for i in range(len(costs)):
        costs[i] = tokens[np.uint64(start + i)].cost
        if costs[i] < lowest:
            best, lowest = i, costs[i]
    beam = np.float32(options.beam)
    cutoff = lowest + beam
    within = 0
    for i in range(len(costs)):
        within += costs[i] <= cutoff
    if within > options.max_active or within <= options.min_active:
        rank = options.max_active if within > options.max_active else min(options.min_active, options.max_active)
        cutoff = nth_lowest(costs, rank, lowest) if rank < len(costs) else np.float32(np.inf)
        beam = np.float32(cutoff - lowest + BEAM_DELTA)
    survivors = np.empty(len(costs) + 1, np.uint32)
    survivors[0] = start + best
    count = 1
    for i in range(len(costs)):
        survivors[np.uint64(count)] = start + i
        count += (costs[i] <= cutoff) & (i != best)
    return survivors[:count], beam


@kernel
def nth_lowest(costs: np.ndarray, rank: int, lowest: np.float32) -> np.float32:
    """np.sort(costs)[rank]. A histogram finds the bin that holds it, and only that bin is searched again."""
    while True:
        highest = lowest
        for i in range(len(costs)):
            highest = max(highest, costs[i])
        if highest == lowest:
            return lowest
        scale = (HISTOGRAM_BINS - 1) / (np.float64(highest) - lowest)
        bins = np.empty(len(costs), np.uint8)
        for i in range(len(costs)):
            bins[i] = np.int32((np.float64(costs[i]) - lowest) * scale)
        counts = np.zeros(HISTOGRAM_BINS, np.int32)
        for i in range(len(costs)):
            counts[bins[i]] += 1
        chosen = 0
        while rank >= counts[chosen]:
            rank -= counts[chosen]
            chosen += 1
        inside = np.empty(counts[chosen], np.float32)
        count, lowest = 0, highest
        for i in range(len(costs)):
            if bins[i] == chosen:
                inside[count] = costs[i]
                lowest = min(lowest, costs[i])
                count += 1
        costs = inside
