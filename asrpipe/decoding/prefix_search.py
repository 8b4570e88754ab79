"""CTC prefix beam search (Hannun et al., 2014).

It works in probabilities, rescaled on each frame, so that merging paths is an addition and needs no logarithm.
A prefix's mass includes its LM factor.
"""

import math
from typing import NamedTuple

import numpy as np

from asrpipe.decoding.vocabulary import (
    BETWEEN_WORDS,
    BOUNDARY,
    LAST_RESORT,
    Vocabulary,
    WordState,
    finish_sentence,
    spell,
)
from asrpipe.jit import as_int, inner_kernel, kernel, with_room

PREFIX = np.dtype(
    [
        *((name, "<i4") for name in ("parent", "unit", "first_child", "next_sibling")),
        ("slot", "<i4"),  # in the beam, or -1
        *((name, "<i4") for name in ("place", "lm_state", "words")),
        ("log_prob", "<f8"),
        ("bonus", "<f8"),  # the log of the LM factor
        ("factor", "<f8"),  # its LM factor over its parent's
    ],
    align=True,
)
# A candidate that extends a prefix by a unit has that unit; one that stays has -1.
ENTRY = np.dtype([("prefix", "<i4"), ("unit", "<i4"), ("trace", "<i8"), ("in_blank", "<f8"), ("in_unit", "<f8")])
TRACE = np.dtype([("before", "<i4"), ("frame", "<i4")])  # when a prefix's last unit came, on its strongest path

SMALLEST = 1e-300  # a frame never rules out the blank, so the beam never empties
WIDEST_BEAM = 600.0  # so that such a last resort is dropped if anything else is left
LARGEST_LOG = 300.0


class PrefixOptions(NamedTuple):
    """A hypothesis scores log P(units) + lm_weight * log P(words) + word_bonus * words."""

    width: int = 100
    beam: float = math.inf  # prefixes this far below the best are dropped too
    unit_floor: float = -math.inf  # a class with a lower log-probability is not heard at all
    top_units: int = 40  # at most this many units extend prefixes on a frame,
    unit_mass: float = 1.0  # and no more than make up this probability
    lm_weight: float = 0.0
    word_bonus: float = 0.0
    blank: int = 0
    score_end: bool = True


class Hypotheses(NamedTuple):
    """Best first."""

    units: np.ndarray  # [hypotheses, longest]
    frames: np.ndarray  # the same shape
    lengths: np.ndarray
    scores: np.ndarray
    acoustic: np.ndarray  # log-probabilities
    lm: np.ndarray


@kernel
def prefix_search(log_probs: np.ndarray, vocabulary: Vocabulary, options: PrefixOptions, count: int) -> Hypotheses:
    """The best `count` hypotheses for float32 [frames, classes]."""
    prefixes, traces = np.zeros(1024, PREFIX), np.zeros(1024, TRACE)
    root = prefixes[0]
    root.parent, root.unit, root.first_child = -1, options.blank, -1
    root.place, root.lm_state = BETWEEN_WORDS, vocabulary.lm.start
    beam, candidates, masses = np.zeros(1, ENTRY), np.zeros(1, ENTRY), np.zeros(1)
    beam[0].in_blank = 1.0
    units, probs = np.empty(log_probs.shape[1], np.int64), np.empty(log_probs.shape[1])
    ends_word = _units_with_a_boundary(vocabulary)
    size, prefix_count, trace_count, log_scale = 1, 1, 1, 0.0
    for frame in range(len(log_probs)):
        unit_count, highest = choose_units(log_probs[frame], options, units, probs)
        most = min(options.width, size * (unit_count + 1))
        if size * (unit_count + 1) > len(candidates) or most > len(beam):
            candidates, beam = with_room(candidates, size * (unit_count + 1)), with_room(beam, most)
            masses = with_room(masses, len(candidates))
        if prefix_count + most > len(prefixes) or trace_count + size + most > len(traces):
            prefixes, traces = with_room(prefixes, prefix_count + most), with_room(traces, trace_count + size + most)
        trace_count = stay(beam, size, candidates, prefixes, traces, trace_count, probs, frame, options)
        found = size
        if unit_count:
            found = extend(beam, size, candidates, prefixes, units[:unit_count], probs, ends_word, vocabulary, options)
        for index in range(size):
            prefixes[beam[index].prefix].slot = -1
        size, best = keep_best(candidates, found, beam, masses, options)
        for index in range(size):
            entry = beam[index]
            if entry.unit >= 0:
                prefix_count = _become_child(entry, prefixes, prefix_count, vocabulary, options)
                traces[trace_count].before, traces[trace_count].frame = entry.trace, frame
                entry.trace, trace_count = trace_count, trace_count + 1
            prefixes[entry.prefix].slot = index
            entry.in_blank, entry.in_unit = entry.in_blank / best, entry.in_unit / best
        log_scale += highest + math.log(best)
    return _read_out(beam[:size], prefixes, traces, log_scale, vocabulary, options, count)


@kernel
def _units_with_a_boundary(vocabulary: Vocabulary) -> np.ndarray:
    first = vocabulary.first_letter
    found = np.zeros(len(first) - 1, np.bool_)
    for unit in range(len(found)):
        for index in range(first[unit], first[unit + 1]):
            found[unit] |= vocabulary.letters[index] == BOUNDARY
    return found


@inner_kernel
def choose_units(row: np.ndarray, options: PrefixOptions, units: np.ndarray, probs: np.ndarray) -> tuple[int, float]:
    """Fill in the units that may extend a prefix, likeliest first, and all probabilities relative to the best."""
    highest = -1e30
    for unit in range(len(row)):
        highest = max(highest, row[unit])
    floor, count = min(options.unit_floor, highest), 0
    for unit in range(len(row)):
        probs[unit] = 0.0
        if row[unit] >= floor:
            probs[unit] = math.exp(row[unit] - highest)
        if probs[unit] > 0 and (count < options.top_units or row[unit] > row[units[count - 1]]):
            count = min(count + 1, options.top_units)
            place = count - 1
            while place and row[units[place - 1]] < row[unit]:
                units[place] = units[place - 1]
                place -= 1
            units[place] = unit
    kept, mass = 0, 0.0
    for place in range(count):
        unit = units[place]
        if unit != options.blank:
            units[kept] = unit
            kept += 1
        if options.unit_mass < 1:
            mass += math.exp(row[unit])
            if mass >= options.unit_mass:
                break
    return kept, highest


@inner_kernel
def stay(
    beam: np.ndarray,
    size: int,
    candidates: np.ndarray,
    prefixes: np.ndarray,
    traces: np.ndarray,
    trace_count: int,
    probs: np.ndarray,
    frame: int,
    options: PrefixOptions,
) -> int:
    """Each prefix's own candidate: by a blank, by its last unit going on, or from its parent in the beam."""
    blank = max(probs[options.blank], SMALLEST)
    for index in range(size):
        entry, candidate = beam[index], candidates[index]
        prefix = prefixes[entry.prefix]
        prob = probs[prefix.unit]
        candidate.prefix, candidate.unit, candidate.trace = entry.prefix, -1, entry.trace
        candidate.in_blank, candidate.in_unit = (entry.in_blank + entry.in_unit) * blank, entry.in_unit * prob
        if prefix.parent >= 0 and prefixes[prefix.parent].slot >= 0:
            parent = beam[prefixes[prefix.parent].slot]
            mass = parent.in_blank + (0.0 if prefixes[prefix.parent].unit == prefix.unit else parent.in_unit)
            arriving = mass * prob * prefix.factor
            if arriving > candidate.in_blank + candidate.in_unit:
                traces[trace_count].before, traces[trace_count].frame = parent.trace, frame
                candidate.trace, trace_count = trace_count, trace_count + 1
            candidate.in_unit += arriving
    return trace_count


@inner_kernel
def extend(
    beam: np.ndarray,
    size: int,
    candidates: np.ndarray,
    prefixes: np.ndarray,
    units: np.ndarray,
    probs: np.ndarray,
    ends_word: np.ndarray,
    vocabulary: Vocabulary,
    options: PrefixOptions,
) -> int:
    """Add the candidates for prefixes that are not in the beam, unless they are sure to be dropped."""
    lowest, highest, ratio = np.inf, 0.0, math.exp(-min(options.beam, WIDEST_BEAM))
    for index in range(size):
        mass = candidates[index].in_blank + candidates[index].in_unit
        lowest, highest = min(lowest, mass), max(highest, mass)
    threshold = max(lowest if size == options.width else 0.0, highest * ratio)
    has_words = options.lm_weight != 0 or options.word_bonus != 0 or vocabulary.unknown_log_prob == -np.inf
    found = size
    for unit in units:
        may_gain = has_words and (ends_word[unit] or options.lm_weight < 0)  # inside a word, promises only fall
        if probs[unit] <= threshold and not may_gain:
            continue
        for index in range(size):
            entry = beam[index]
            prefix = prefixes[entry.prefix]
            mass = (entry.in_blank + (0.0 if prefix.unit == unit else entry.in_unit)) * probs[unit]
            if mass <= threshold and not may_gain:
                continue
            child = _find_child(prefixes, entry.prefix, unit)
            if child >= 0:
                mass *= prefixes[child].factor if prefixes[child].slot < 0 else 0.0
            elif has_words:
                mass *= _extension(prefix, unit, vocabulary, options)[2]
            if mass > threshold:
                candidate = candidates[found]
                candidate.prefix, candidate.unit, candidate.trace = entry.prefix, unit, entry.trace
                candidate.in_blank, candidate.in_unit = 0.0, mass
                threshold, found = max(threshold, mass * ratio), found + 1
    return found


@inner_kernel
def _find_child(prefixes: np.ndarray, parent: int, unit: int) -> int:
    child = prefixes[parent].first_child
    while child >= 0 and prefixes[child].unit != unit:
        child = prefixes[child].next_sibling
    return child


@inner_kernel
def _word_state(prefix: np.record) -> WordState:
    return WordState(as_int(prefix.place), as_int(prefix.lm_state), prefix.log_prob, as_int(prefix.words))


@inner_kernel
def _extension(
    prefix: np.record, unit: int, vocabulary: Vocabulary, options: PrefixOptions
) -> tuple[WordState, float, float]:
    """The word state, bonus and factor of a prefix's child."""
    before = _word_state(prefix)
    state = spell(vocabulary, before, unit)
    if state.place < 0:
        return state, 0.0, 0.0
    bonus = (
        options.lm_weight * (state.log_prob + vocabulary.trie[state.place].promise) + options.word_bonus * state.words
    )
    gain = min(bonus - prefix.bonus, LARGEST_LOG)
    if state.words == before.words and before.place != BETWEEN_WORDS and options.lm_weight > 0:
        gain = min(gain, 0.0)  # leaving the trie must not look like progress
    return state, prefix.bonus + gain, math.exp(gain) if gain else 1.0


@inner_kernel
def _become_child(
    entry: np.record, prefixes: np.ndarray, count: int, vocabulary: Vocabulary, options: PrefixOptions
) -> int:
    """Point a chosen extension at its own prefix. One that was in the beam before keeps its identity."""
    child = _find_child(prefixes, entry.prefix, entry.unit)
    if child < 0:
        child, count = count, count + 1
        parent, new = prefixes[entry.prefix], prefixes[child]
        state, new.bonus, new.factor = _extension(parent, as_int(entry.unit), vocabulary, options)
        new.place, new.lm_state, new.log_prob, new.words = state
        new.parent, new.unit, new.first_child, new.next_sibling = entry.prefix, entry.unit, -1, parent.first_child
        parent.first_child = child
    entry.prefix = child
    return count


@inner_kernel
def keep_best(
    candidates: np.ndarray, found: int, beam: np.ndarray, masses: np.ndarray, options: PrefixOptions
) -> tuple[int, float]:
    """Copy the survivors into the beam. Returns their number and the best mass."""
    best = 0.0
    for index in range(found):
        masses[index] = candidates[index].in_blank + candidates[index].in_unit
        best = max(best, masses[index])
    cutoff, ties = best * math.exp(-min(options.beam, WIDEST_BEAM)), 0
    if found > options.width:
        last, room = _last_place(masses[:found], options.width)
        if last > cutoff:
            cutoff, ties = last, room
    size = 0
    for index in range(found):
        mass = candidates[index].in_blank + candidates[index].in_unit
        if mass == cutoff and ties > 0:
            ties -= 1
        elif not mass > cutoff:
            continue
        beam[size] = candidates[index]
        size += 1
    return size, best


@inner_kernel
def _last_place(masses: np.ndarray, width: int) -> tuple[float, int]:
    """The lowest mass that gets into the beam, and how many candidates with just that mass do."""
    last, room = _nth_highest(masses, width - 1), 0
    for index in range(width):
        room += masses[index] == last
    return last, room


@inner_kernel
def _nth_highest(values: np.ndarray, rank: int) -> float:
    """Hoare's selection, in place."""
    low, high = 0, len(values) - 1
    while low < high:
        pivot, left, right = values[rank], low, high
        while left <= right:
            while values[left] > pivot:
                left += 1
            while values[right] < pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        if right < rank:
            low = left
        if rank < left:
            high = right
    return values[rank]


@kernel
def _read_out(
    beam: np.ndarray,
    prefixes: np.ndarray,
    traces: np.ndarray,
    log_scale: float,
    vocabulary: Vocabulary,
    options: PrefixOptions,
    count: int,
) -> Hypotheses:
    scores, acoustic, lm = np.empty(len(beam)), np.empty(len(beam)), np.empty(len(beam))
    for index, entry in enumerate(beam):
        prefix = prefixes[entry.prefix]
        acoustic[index] = math.log(entry.in_blank + entry.in_unit) + log_scale - prefix.bonus
        lm[index], words, allowed = finish_sentence(vocabulary, _word_state(prefix), options.score_end)
        scores[index] = acoustic[index] + options.lm_weight * lm[index] + options.word_bonus * words
        scores[index] += 0.0 if allowed else LAST_RESORT
    order = np.argsort(-scores)[:count]
    lengths = np.zeros(len(order), np.int32)
    for row, index in enumerate(order):
        node = beam[index].prefix
        while node:
            node, lengths[row] = prefixes[node].parent, lengths[row] + 1
    units, frames = np.zeros((len(order), lengths.max()), np.int32), np.zeros((len(order), lengths.max()), np.int32)
    for row, index in enumerate(order):
        node, trace = beam[index].prefix, beam[index].trace
        for position in range(lengths[row] - 1, -1, -1):
            units[row, position], frames[row, position] = prefixes[node].unit, traces[trace].frame
            node, trace = prefixes[node].parent, traces[trace].before
    return Hypotheses(units, frames, lengths, scores[order], acoustic[order], lm[order])
