"""The inner loops of the graph search: Viterbi beam search with Kaldi's pruning.

`token_of_state` maps a graph state to its token on the newest frame. It is never cleared: an entry counts only if it
points into that frame, at a token of that very state.

Indices are cast to unsigned integers, since numba checks every signed index for being negative.
"""

from typing import NamedTuple

import numpy as np

from asrpipe.decoding.trellis import Trellis
from asrpipe.jit import kernel, prefetch
from asrpipe.kaldi.fst import Fst

BEAM_DELTA = 0.5  # as in Kaldi: the slack on the beam when max_active or min_active sets it
HISTOGRAM_BINS = 256
PREFETCH_DISTANCE = 6  # in tokens
SCORES_PER_CACHE_LINE = 16
OUT_OF_ROOM = -1  # returned in the place of a token count


class SearchOptions(NamedTuple):
    """The pruning and the scales of a graph search.

    A path costs acoustic_scale * -score + graph_scale * (graph weights + word_penalty * words).

    With `look_ahead`, a path must also stay within the beam if its newest score lasts for so many frames more. That is
    the temporal approximation of acoustic look-ahead (Nolden et al., 2011). It only prunes, and changes no cost.
    """

    beam: float = 16.0
    max_active: int = 7000
    min_active: int = 200
    lattice_beam: float = 0.0
    acoustic_scale: float = 1.0
    graph_scale: float = 1.0
    word_penalty: float = 0.0
    look_ahead: float = 0.0


@kernel
def advance(
    fst: Fst,
    columns: np.ndarray,
    scores: np.ndarray,
    options: SearchOptions,
    trellis: Trellis,
    token_of_state: np.ndarray,
    frames_done: int,
) -> tuple[int, bool]:
    """Add frames to a trellis that has `frames_done`. Returns how many it has then, and whether it ran out of room.

    `scores` is [frames, columns], and `columns` has the column that each input label reads.
    """
    frames = trellis.frames
    for t in range(frames_done, len(scores) + 1):
        if t == 0:
            frames[0].first_token = 0
            frames[0].first_link = 0
            trellis.tokens[0].state = fst.start
            trellis.tokens[0].cost = 0.0
            token_of_state[fst.start] = 0
            token_count = 1
            link_count = 0
            cutoff = np.float32(np.inf)
        else:
            token_count, link_count, cutoff = _expand_emitting(
                fst, columns, scores[t - 1], options, trellis, token_of_state, t
            )
        if token_count == frames[t].first_token:
            return t, False  # every path has died
        frames[t].first_epsilon_link = link_count
        if token_count != OUT_OF_ROOM:
            token_count, link_count = _expand_epsilons(fst, options, trellis, token_of_state, t, token_count, cutoff)
        if token_count == OUT_OF_ROOM:
            return t, True
        frames[t + 1].first_token = token_count
        frames[t + 1].first_link = link_count
    return len(scores) + 1, False


@kernel
def _expand_emitting(
    fst: Fst,
    columns: np.ndarray,
    frame_scores: np.ndarray,
    options: SearchOptions,
    trellis: Trellis,
    token_of_state: np.ndarray,
    t: int,
) -> tuple[int, int, np.float32]:
    """Start frame t by following the emitting arcs from frame t - 1, like Kaldi's ProcessEmitting.

    Returns the trellis's token count or OUT_OF_ROOM, its link count, and the cost cutoff for the new frame.
    """
    _, states, arcs = fst
    tokens, links, frames = trellis
    acoustic_scale = np.float32(options.acoustic_scale)
    graph_scale = np.float32(options.graph_scale)
    word_penalty = np.float32(options.word_penalty)
    lattice_beam = np.float32(options.lattice_beam)
    look_ahead_scale = np.float32(options.look_ahead) * acoustic_scale
    first_token = frames[t].first_token
    token_count = first_token
    link_count = frames[t].first_link

    for column in range(0, len(frame_scores), SCORES_PER_CACHE_LINE):
        prefetch(frame_scores, column)
    survivors, adaptive_beam = _choose_survivors(tokens, frames[t - 1].first_token, first_token, options)
    best_cost = tokens[survivors[0]].cost
    cutoff = np.float32(np.inf)
    cutoff_ahead = np.float32(np.inf)
    for position, source in enumerate(survivors):
        # A large graph misses the cache at every step, so a token's state and then its arcs are fetched in advance.
        if position + 2 * PREFETCH_DISTANCE < len(survivors):
            far_token = survivors[np.uint64(position + 2 * PREFETCH_DISTANCE)]
            prefetch(states, tokens[far_token].state)
            near_token = survivors[np.uint64(position + PREFETCH_DISTANCE)]
            prefetch(arcs, states[tokens[near_token].state].first_arc)

        state = states[tokens[source].state]
        source_cost = tokens[source].cost - best_cost
        if link_count + state.arcs > len(links) or token_count + state.arcs > len(tokens):
            return OUT_OF_ROOM, 0, cutoff
        first_arc = np.uint64(state.first_arc)
        for arc_index in range(first_arc, first_arc + np.uint64(state.arcs)):
            arc = arcs[arc_index]
            if arc.input == 0:
                continue
            weight = arc.weight + word_penalty if arc.output else arc.weight
            score = frame_scores[columns[np.uint32(arc.input)]]
            cost = source_cost + graph_scale * weight - acoustic_scale * score
            cost_ahead = cost - look_ahead_scale * score
            if not (cost < cutoff) & (cost_ahead < cutoff_ahead):
                continue
            cutoff = min(cutoff, cost + adaptive_beam)
            cutoff_ahead = min(cutoff_ahead, cost_ahead + adaptive_beam)

            target_state = np.uint32(arc.target)
            target = token_of_state[target_state]
            has_token = first_token <= target < token_count and tokens[target].state == target_state
            if not has_token:
                target = np.uint32(token_count)
                token_count += 1
                token_of_state[target_state] = target
                tokens[target].state = target_state
                tokens[target].cost = cost
                prefetch(states, target_state)
            elif cost < tokens[target].cost:
                tokens[target].cost = cost
            elif cost >= tokens[target].cost + lattice_beam:
                continue

            link = links[np.uint64(link_count)]
            link.source = source
            link.target = target
            link.arc = arc_index
            link.cost = cost
            link_count += 1
    return token_count, link_count, cutoff


@kernel
def _expand_epsilons(
    fst: Fst,
    options: SearchOptions,
    trellis: Trellis,
    token_of_state: np.ndarray,
    t: int,
    token_count: int,
    cutoff: np.float32,
) -> tuple[int, int]:
    """Finish frame t by following the epsilon arcs from its tokens, like Kaldi's ProcessNonemitting.

    Returns the trellis's token count or OUT_OF_ROOM, and its link count.
    """
    _, states, arcs = fst
    tokens, links, frames = trellis
    graph_scale = np.float32(options.graph_scale)
    word_penalty = np.float32(options.word_penalty)
    lattice_beam = np.float32(options.lattice_beam)
    first_token = frames[t].first_token
    link_count = frames[t].first_epsilon_link

    # First the tokens that emitting arcs made are visited. Then the new links serve as the queue.
    next_token = first_token
    emitted_end = token_count
    next_link = link_count
    while next_token < emitted_end or next_link < link_count:
        if next_token < emitted_end:
            source = np.uint32(next_token)
            next_token += 1
        else:
            queued = links[next_link]
            next_link += 1
            source = queued.target
            if queued.cost != tokens[source].cost:
                continue  # this is not the best link into the token

        source_cost = tokens[source].cost
        if source_cost >= cutoff:
            continue
        state = states[tokens[source].state]
        if state.input_epsilons == 0:
            continue
        if link_count + state.arcs > len(links) or token_count + state.arcs > len(tokens):
            return OUT_OF_ROOM, 0
        epsilons_left = np.int64(state.input_epsilons)
        first_arc = np.uint64(state.first_arc)
        for arc_index in range(first_arc, first_arc + np.uint64(state.arcs)):
            if epsilons_left == 0:
                break
            arc = arcs[arc_index]
            if arc.input != 0:
                continue
            epsilons_left -= 1
            weight = arc.weight + word_penalty if arc.output else arc.weight
            cost = source_cost + graph_scale * weight
            if not cost < cutoff:
                continue

            target_state = np.uint32(arc.target)
            target = token_of_state[target_state]
            has_token = first_token <= target < token_count and tokens[target].state == target_state
            if not has_token:
                target = np.uint32(token_count)
                token_count += 1
                token_of_state[target_state] = target
                tokens[target].state = target_state
                tokens[target].cost = cost
            elif cost < tokens[target].cost:
                tokens[target].cost = cost
            elif cost >= tokens[target].cost + lattice_beam:
                continue
            elif cost == tokens[target].cost:
                cost = np.nextafter(cost, np.float32(np.inf))  # a tie must not look like an improvement to the queue

            link = links[np.uint64(link_count)]
            link.source = source
            link.target = target
            link.arc = arc_index
            link.cost = cost
            link_count += 1
    return token_count, link_count


@kernel
def _choose_survivors(
    tokens: np.ndarray, start: int, end: int, options: SearchOptions
) -> tuple[np.ndarray, np.float32]:
    """Prune tokens[start:end] by the beam, max_active and min_active, like Kaldi's GetCutoff.

    Returns the indices of the survivors, with the best one in front, and the beam that they amount to.
    """
    costs = np.empty(end - start, np.float32)
    best = 0
    best_cost = np.float32(np.inf)
    for i in range(len(costs)):
        costs[i] = tokens[np.uint64(start + i)].cost
        if costs[i] < best_cost:
            best = i
            best_cost = costs[i]

    beam = np.float32(options.beam)
    cutoff = best_cost + beam
    within_beam = 0
    for i in range(len(costs)):
        if costs[i] <= cutoff:
            within_beam += 1
    too_many = within_beam > options.max_active
    too_few = within_beam <= options.min_active
    if too_many or too_few:
        rank = options.max_active if too_many else min(options.min_active, options.max_active)
        cutoff = nth_lowest(costs, rank, best_cost) if rank < len(costs) else np.float32(np.inf)
        beam = np.float32(cutoff - best_cost + BEAM_DELTA)

    survivors = np.empty(len(costs) + 1, np.uint32)
    survivors[0] = start + best
    count = 1
    for i in range(len(costs)):
        # Every token is written and only survivors are counted, which avoids a branch that cannot be predicted.
        survivors[np.uint64(count)] = start + i
        count += (costs[i] <= cutoff) & (i != best)
    return survivors[:count], beam


@kernel
def nth_lowest(costs: np.ndarray, rank: int, lowest: np.float32) -> np.float32:
    """The value of np.sort(costs)[rank], given that `lowest` is costs.min().

    A histogram finds the bin that holds it, and only that bin is searched again.
    """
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
        histogram = np.zeros(HISTOGRAM_BINS, np.int32)
        for i in range(len(costs)):
            histogram[bins[i]] += 1

        chosen_bin = 0
        while rank >= histogram[chosen_bin]:
            rank -= histogram[chosen_bin]
            chosen_bin += 1

        costs_in_bin = np.empty(histogram[chosen_bin], np.float32)
        count = 0
        lowest = highest
        for i in range(len(costs)):
            if bins[i] == chosen_bin:
                costs_in_bin[count] = costs[i]
                lowest = min(lowest, costs[i])
                count += 1
        costs = costs_in_bin
