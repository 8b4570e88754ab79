"""CTC prefix beam search (Hannun et al., 2014).

It works in probabilities, rescaled on each frame, so that merging paths is an addition and needs no logarithm.
A prefix's mass is the probability of all its paths so far, times its LM factor.

On each frame, every prefix in the beam gives one candidate that keeps it as it is, and others that extend it by a
unit. The best candidates are the next beam. Arrays are allocated ahead, so each goes with a count of what is in use.
"""

import math
from typing import NamedTuple

import numpy as np

from asrpipe.decoding.vocabulary import (
    FORBIDDEN,
    LOG_ZERO,
    TRIE_ROOT,
    WORD_BOUNDARY,
    Vocabulary,
    WordState,
    append_unit,
    finish_sentence,
)
from asrpipe.jit import as_int, ensure_capacity, inner_kernel, kernel
from asrpipe.lattices.weights import Weights

# A node of the tree of all prefixes that have been in the beam. Node 0 is the empty prefix, and -1 is no node.
PREFIX = np.dtype(
    [
        ("parent", "<i4"),
        ("unit", "<i4"),  # its last one
        ("first_child", "<i4"),
        ("next_sibling", "<i4"),
        ("beam_index", "<i4"),  # -1 while it is not in the beam
        ("trie_node", "<i4"),  # this field and the next three are its WordState
        ("lm_state", "<i4"),
        ("word_count", "<i4"),
        ("log_prob", "<f8"),
        ("log_lm_factor", "<f8"),
        ("lm_ratio", "<f8"),  # its LM factor over its parent's
    ],
    align=True,
)
# A member of the beam, or a candidate for it.
ENTRY = np.dtype(
    [
        ("prefix", "<i4"),
        ("unit", "<i4"),  # the unit that a candidate extends `prefix` by, or -1 for none
        ("trace", "<i8"),
        ("blank_mass", "<f8"),  # of the paths that end in a blank
        ("nonblank_mass", "<f8"),  # of those that end in the last unit
    ]
)
# The frame on which a prefix's last unit came on its strongest path, and the trace of the unit before.
TRACE = np.dtype([("previous", "<i4"), ("frame", "<i4")])

INITIAL_CAPACITY = 1024  # prefixes and traces
MIN_BLANK_PROB = 1e-300  # a frame never rules out the blank, so the beam never empties
MAX_BEAM = 600.0  # less than -log(MIN_BLANK_PROB), so that such a last resort is dropped if anything else is left
MAX_LOG_LM_RATIO = 300.0  # keeps masses from overflowing
MIN_PEAK_LOG_PROB = -1e30  # finite, so that it can be subtracted on a frame where every class has -inf


class PrefixOptions(NamedTuple):
    """The pruning and the weights of a prefix search.

    A hypothesis scores log P(units) + lm_weight * log P(words) + word_bonus * words.
    """

    width: int = 100  # the most prefixes in the beam
    beam: float = math.inf  # prefixes this far below the best are dropped too
    unit_floor: float = -math.inf  # a class with a lower log-probability counts as impossible
    top_units: int = 40  # at most this many units extend prefixes on a frame,
    unit_mass: float = 1.0  # and no more than make up this probability
    lm_weight: float = 0.0
    word_bonus: float = 0.0
    blank: int = 0
    score_end: bool = True  # whether the LM scores </s>

    def with_weights(self, weights: Weights) -> "PrefixOptions":
        """These options at a point of the grid, whose word penalty is a cost that the LM weight scales."""
        lm_weight = float(weights.lm_weight)
        return self._replace(lm_weight=lm_weight, word_bonus=-lm_weight * weights.word_penalty)


class PrefixNBest(NamedTuple):
    """The N-best list of a prefix search, best first. Rows are padded with 0."""

    units: np.ndarray  # [hypotheses, longest]
    frames: np.ndarray  # [hypotheses, longest]: the frame of each unit
    lengths: np.ndarray  # [hypotheses]
    scores: np.ndarray  # [hypotheses]
    acoustic: np.ndarray  # [hypotheses]: log P(units)
    lm: np.ndarray  # [hypotheses]: log P(words)


class PrefixState(NamedTuple):
    """A search after some frames."""

    prefixes: np.ndarray  # PREFIX
    prefix_count: int
    traces: np.ndarray  # TRACE
    trace_count: int
    beam: np.ndarray  # ENTRY
    beam_size: int
    log_scale: float  # the log of all that the masses have been divided by
    frames: int


def prefix_search(log_probs: np.ndarray, vocabulary: Vocabulary, options: PrefixOptions, count: int) -> PrefixNBest:
    """The best `count` hypotheses for `log_probs`, which is float32 [frames, classes]."""
    state = advance_prefixes(initial_prefixes(vocabulary, options), log_probs, vocabulary, options)
    return best_hypotheses(state, vocabulary, options, count)


def initial_prefixes(vocabulary: Vocabulary, options: PrefixOptions) -> PrefixState:
    """The state before the first frame, with the empty prefix alone in the beam."""
    prefixes = np.zeros(INITIAL_CAPACITY, PREFIX)
    root = prefixes[0]
    root["parent"] = -1
    root["unit"] = options.blank
    root["first_child"] = -1
    root["trie_node"] = TRIE_ROOT
    root["lm_state"] = vocabulary.lm.start
    beam = np.zeros(1, ENTRY)
    beam["blank_mass"] = 1.0
    traces = np.zeros(INITIAL_CAPACITY, TRACE)
    return PrefixState(prefixes, 1, traces, 1, beam, 1, log_scale=0.0, frames=0)


@kernel
def advance_prefixes(
    state: PrefixState, log_probs: np.ndarray, vocabulary: Vocabulary, options: PrefixOptions
) -> PrefixState:
    """The state after further frames. The arrays of the earlier state are used up."""
    prefixes, prefix_count, traces, trace_count, beam, beam_size, log_scale, first_frame = state
    candidates = np.zeros(1, ENTRY)
    scratch = np.zeros(len(candidates))
    units = np.empty(log_probs.shape[1], np.int64)
    probs = np.empty(log_probs.shape[1])
    ends_word = _units_with_a_boundary(vocabulary)

    for frame in range(first_frame, first_frame + len(log_probs)):
        unit_count, peak_log_prob = _choose_units(log_probs[frame - first_frame], options, units, probs)

        max_candidates = beam_size * (unit_count + 1)
        max_survivors = min(options.width, max_candidates)
        if max_candidates > len(candidates) or max_survivors > len(beam):
            candidates = ensure_capacity(candidates, max_candidates)
            beam = ensure_capacity(beam, max_survivors)
            scratch = ensure_capacity(scratch, len(candidates))
        max_prefixes = prefix_count + max_survivors
        max_traces = trace_count + beam_size + max_survivors
        if max_prefixes > len(prefixes) or max_traces > len(traces):
            prefixes = ensure_capacity(prefixes, max_prefixes)
            traces = ensure_capacity(traces, max_traces)

        trace_count = _carry_over(beam, beam_size, candidates, prefixes, traces, trace_count, probs, frame, options)
        candidate_count = beam_size
        if unit_count:
            candidate_count = _add_extensions(
                beam, beam_size, candidates, prefixes, units[:unit_count], probs, ends_word, vocabulary, options
            )

        for index in range(beam_size):
            prefixes[beam[index].prefix].beam_index = -1
        beam_size, best_mass = _keep_best(candidates, candidate_count, beam, scratch, options)
        for index in range(beam_size):
            entry = beam[index]
            if entry.unit >= 0:
                prefix_count = _move_to_child(entry, prefixes, prefix_count, vocabulary, options)
                traces[trace_count].previous = entry.trace
                traces[trace_count].frame = frame
                entry.trace = trace_count
                trace_count += 1
            prefixes[entry.prefix].beam_index = index
            entry.blank_mass /= best_mass
            entry.nonblank_mass /= best_mass
        log_scale += peak_log_prob + math.log(best_mass)
    frames = first_frame + len(log_probs)
    return PrefixState(prefixes, prefix_count, traces, trace_count, beam, beam_size, log_scale, frames)


@kernel
def _units_with_a_boundary(vocabulary: Vocabulary) -> np.ndarray:
    """For each unit, whether its spelling has a word boundary."""
    first_letter = vocabulary.first_letter
    has_boundary = np.zeros(len(first_letter) - 1, np.bool_)
    for unit in range(len(has_boundary)):
        for index in range(first_letter[unit], first_letter[unit + 1]):
            if vocabulary.letters[index] == WORD_BOUNDARY:
                has_boundary[unit] = True
    return has_boundary


@inner_kernel
def _choose_units(
    log_probs: np.ndarray, options: PrefixOptions, units: np.ndarray, probs: np.ndarray
) -> tuple[int, float]:
    """Prune one frame's [classes]. Returns the number of units that may extend a prefix, and the peak log-probability.

    `units` is filled with those units, likeliest first, and `probs` with every class's probability over the peak.
    """
    peak = MIN_PEAK_LOG_PROB
    for unit in range(len(log_probs)):
        peak = max(peak, log_probs[unit])
    floor = min(options.unit_floor, peak)

    top_count = 0
    for unit in range(len(log_probs)):
        log_prob = log_probs[unit]
        probs[unit] = math.exp(log_prob - peak) if log_prob >= floor else 0.0
        if probs[unit] > 0 and (top_count < options.top_units or log_prob > log_probs[units[top_count - 1]]):
            # This is a step of insertion sort. If the list is full, its last unit drops out.
            top_count = min(top_count + 1, options.top_units)
            rank = top_count - 1
            while rank > 0 and log_probs[units[rank - 1]] < log_prob:
                units[rank] = units[rank - 1]
                rank -= 1
            units[rank] = unit

    # The blank counts towards top_units and unit_mass, but extends no prefix.
    unit_count = 0
    total_prob = 0.0
    for rank in range(top_count):
        unit = units[rank]
        if unit != options.blank:
            units[unit_count] = unit
            unit_count += 1
        if options.unit_mass < 1:
            total_prob += math.exp(log_probs[unit])
            if total_prob >= options.unit_mass:
                break
    return unit_count, peak


@inner_kernel
def _mass(entry: np.record) -> float:
    return entry.blank_mass + entry.nonblank_mass


@inner_kernel
def _mass_before(entry: np.record, last_unit: int, new_unit: int) -> float:
    """The mass of the paths that `new_unit` can extend. A unit repeats only after a blank."""
    return entry.blank_mass + (0.0 if new_unit == last_unit else entry.nonblank_mass)


@inner_kernel
def _carry_over(
    beam: np.ndarray,
    beam_size: int,
    candidates: np.ndarray,
    prefixes: np.ndarray,
    traces: np.ndarray,
    trace_count: int,
    probs: np.ndarray,
    frame: int,
    options: PrefixOptions,
) -> int:
    """Fill candidates[:beam_size] with the prefixes that are in the beam. Returns the new trace count.

    A path stays in its prefix by a blank or by the last unit going on. Others arrive from a parent in the beam.
    """
    blank_prob = max(probs[options.blank], MIN_BLANK_PROB)
    for index in range(beam_size):
        entry = beam[index]
        prefix = prefixes[entry.prefix]
        unit_prob = probs[prefix.unit]

        candidate = candidates[index]
        candidate.prefix = entry.prefix
        candidate.unit = -1
        candidate.trace = entry.trace
        candidate.blank_mass = _mass(entry) * blank_prob
        candidate.nonblank_mass = entry.nonblank_mass * unit_prob

        if prefix.parent >= 0 and prefixes[prefix.parent].beam_index >= 0:
            parent = prefixes[prefix.parent]
            parent_entry = beam[parent.beam_index]
            arriving = _mass_before(parent_entry, parent.unit, prefix.unit) * unit_prob * prefix.lm_ratio
            if arriving > _mass(candidate):
                traces[trace_count].previous = parent_entry.trace
                traces[trace_count].frame = frame
                candidate.trace = trace_count
                trace_count += 1
            candidate.nonblank_mass += arriving
    return trace_count


@inner_kernel
def _add_extensions(
    beam: np.ndarray,
    beam_size: int,
    candidates: np.ndarray,
    prefixes: np.ndarray,
    units: np.ndarray,
    probs: np.ndarray,
    ends_word: np.ndarray,
    vocabulary: Vocabulary,
    options: PrefixOptions,
) -> int:
    """Add candidates for prefixes that are not in the beam, unless pruning must drop them. Returns the new count."""
    lowest = np.inf
    highest = 0.0
    for index in range(beam_size):
        mass = _mass(candidates[index])
        lowest = min(lowest, mass)
        highest = max(highest, mass)
    beam_ratio = _beam_ratio(options)
    mass_to_beat = lowest if beam_size == options.width else 0.0
    threshold = max(mass_to_beat, highest * beam_ratio)

    words_matter = options.lm_weight != 0 or options.word_bonus != 0 or vocabulary.unknown_log_prob == -np.inf
    candidate_count = beam_size
    for unit in units:
        # Within a word the LM look-ahead only falls, so the mass before the LM factor is an upper bound.
        lm_may_gain = words_matter and (ends_word[unit] or options.lm_weight < 0)
        if probs[unit] <= threshold and not lm_may_gain:
            continue
        for index in range(beam_size):
            entry = beam[index]
            prefix = prefixes[entry.prefix]
            mass = _mass_before(entry, prefix.unit, unit) * probs[unit]
            if mass <= threshold and not lm_may_gain:
                continue
            child = _find_child(prefixes, entry.prefix, unit)
            if child >= 0:
                if prefixes[child].beam_index >= 0:
                    continue  # _carry_over has counted these paths
                mass *= prefixes[child].lm_ratio
            elif words_matter:
                _, _, lm_ratio = _score_child(prefix, unit, vocabulary, options)
                mass *= lm_ratio
            if mass > threshold:
                candidate = candidates[candidate_count]
                candidate.prefix = entry.prefix
                candidate.unit = unit
                candidate.trace = entry.trace
                candidate.blank_mass = 0.0
                candidate.nonblank_mass = mass
                candidate_count += 1
                threshold = max(threshold, mass * beam_ratio)
    return candidate_count


@inner_kernel
def _beam_ratio(options: PrefixOptions) -> float:
    """The share of the best mass that a candidate must exceed."""
    return math.exp(-min(options.beam, MAX_BEAM))


@inner_kernel
def _find_child(prefixes: np.ndarray, parent: int, unit: int) -> int:
    """The prefix that extends `parent` by the unit, or -1 if the tree does not have it."""
    child = prefixes[parent].first_child
    while child >= 0 and prefixes[child].unit != unit:
        child = prefixes[child].next_sibling
    return child


@inner_kernel
def _word_state(prefix: np.record) -> WordState:
    return WordState(as_int(prefix.trie_node), as_int(prefix.lm_state), prefix.log_prob, as_int(prefix.word_count))


@inner_kernel
def _score_child(
    parent: np.record, unit: int, vocabulary: Vocabulary, options: PrefixOptions
) -> tuple[WordState, float, float]:
    """The word state, `log_lm_factor` and `lm_ratio` of the prefix that extends `parent` by the unit."""
    before = _word_state(parent)
    after = append_unit(vocabulary, before, unit)
    if after.trie_node == FORBIDDEN:
        return after, 0.0, 0.0
    expected_log_prob = after.log_prob + vocabulary.trie[after.trie_node].lookahead
    log_lm_factor = options.lm_weight * expected_log_prob + options.word_bonus * after.word_count
    log_ratio = min(log_lm_factor - parent.log_lm_factor, MAX_LOG_LM_RATIO)
    within_word = after.word_count == before.word_count and before.trie_node != TRIE_ROOT
    if within_word and options.lm_weight > 0:
        log_ratio = min(log_ratio, 0.0)  # leaving the trie must not look like progress
    lm_ratio = math.exp(log_ratio) if log_ratio else 1.0
    return after, parent.log_lm_factor + log_ratio, lm_ratio


@inner_kernel
def _move_to_child(
    entry: np.record, prefixes: np.ndarray, prefix_count: int, vocabulary: Vocabulary, options: PrefixOptions
) -> int:
    """Point a surviving extension at its own node of the tree, adding that if it is new. Returns the prefix count."""
    child_index = _find_child(prefixes, entry.prefix, entry.unit)
    if child_index < 0:
        child_index = prefix_count
        prefix_count += 1
        parent = prefixes[entry.prefix]
        child = prefixes[child_index]
        state, child.log_lm_factor, child.lm_ratio = _score_child(parent, as_int(entry.unit), vocabulary, options)
        child.trie_node, child.lm_state, child.log_prob, child.word_count = state
        child.parent = entry.prefix
        child.unit = entry.unit
        child.first_child = -1
        child.next_sibling = parent.first_child
        parent.first_child = child_index
    entry.prefix = child_index
    return prefix_count


@inner_kernel
def _keep_best(
    candidates: np.ndarray, candidate_count: int, beam: np.ndarray, masses: np.ndarray, options: PrefixOptions
) -> tuple[int, float]:
    """Copy the survivors into the beam. Returns their number and the best mass. `masses` is scratch space."""
    best_mass = 0.0
    for index in range(candidate_count):
        masses[index] = _mass(candidates[index])
        best_mass = max(best_mass, masses[index])

    cutoff = best_mass * _beam_ratio(options)
    ties_allowed = 0  # how many candidates with exactly the cutoff survive
    if candidate_count > options.width:
        width_cutoff, width_ties = _width_cutoff(masses[:candidate_count], options.width)
        if width_cutoff > cutoff:
            cutoff = width_cutoff
            ties_allowed = width_ties

    beam_size = 0
    for index in range(candidate_count):
        mass = _mass(candidates[index])  # `masses` may have been reordered
        if mass == cutoff and ties_allowed > 0:
            ties_allowed -= 1
        elif not mass > cutoff:
            continue
        beam[beam_size] = candidates[index]
        beam_size += 1
    return beam_size, best_mass


@inner_kernel
def _width_cutoff(masses: np.ndarray, width: int) -> tuple[float, int]:
    """The lowest of the `width` highest masses, and how many of those are equal to it. This reorders `masses`."""
    cutoff = _nth_highest(masses, width - 1)
    ties = 0
    for index in range(width):
        if masses[index] == cutoff:
            ties += 1
    return cutoff, ties


@inner_kernel
def _nth_highest(values: np.ndarray, rank: int) -> float:
    """The value of this rank, counted from 0, by Hoare's quickselect. It moves the higher values in front of it."""
    low = 0
    high = len(values) - 1
    while low < high:
        pivot = values[rank]
        left = low
        right = high
        while left <= right:
            while values[left] > pivot:
                left += 1
            while values[right] < pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left += 1
                right -= 1
        if right < rank:
            low = left
        if rank < left:
            high = right
    return values[rank]


@kernel
def best_hypotheses(state: PrefixState, vocabulary: Vocabulary, options: PrefixOptions, count: int) -> PrefixNBest:
    """Score the beam as finished sentences, and trace the best `count` back to their units and frames."""
    prefixes, traces, log_scale = state.prefixes, state.traces, state.log_scale
    beam = state.beam[: state.beam_size]
    scores = np.empty(len(beam))
    acoustic = np.empty(len(beam))
    lm = np.empty(len(beam))
    for index, entry in enumerate(beam):
        prefix = prefixes[entry.prefix]
        acoustic[index] = math.log(_mass(entry)) + log_scale - prefix.log_lm_factor
        lm[index], word_count, is_allowed = finish_sentence(vocabulary, _word_state(prefix), options.score_end)
        scores[index] = acoustic[index] + options.lm_weight * lm[index] + options.word_bonus * word_count
        scores[index] += 0.0 if is_allowed else LOG_ZERO
    order = np.argsort(-scores)[:count]

    lengths = np.zeros(len(order), np.int32)
    for row, index in enumerate(order):
        node = beam[index].prefix
        while node != 0:
            node = prefixes[node].parent
            lengths[row] += 1

    units = np.zeros((len(order), lengths.max()), np.int32)
    frames = np.zeros((len(order), lengths.max()), np.int32)
    for row, index in enumerate(order):
        node = beam[index].prefix
        trace = beam[index].trace
        for position in range(lengths[row] - 1, -1, -1):
            units[row, position] = prefixes[node].unit
            frames[row, position] = traces[trace].frame
            node = prefixes[node].parent
            trace = traces[trace].previous
    return PrefixNBest(units, frames, lengths, scores[order], acoustic[order], lm[order])
