"""Where a long recording and its transcript surely agree, found by chaining short exact matches, called seeds.

It takes about linear time, and however much of either is missing from the other, the rest still matches.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asrpipe.alignment.sounds import HeardSounds

SEED_BITS = 28  # a match is as many sounds as hold this much information: about six phones
MAX_SEED_LENGTH = 12
MAX_PLACES = 20  # that a seed is tried at, if the transcript repeats it
MAX_STEP = 60  # the most sounds between two matches of one run
MIN_RUN_SEEDS = 3  # a run must match the length of so many seeds. Shorter ones may be chance


class Anchor(NamedTuple):
    """A word of the transcript, by its index, and about the frame on which it begins."""

    frame: int
    word: int


def find_anchors(heard: HeardSounds, words: Sequence[Sequence[int]]) -> list[Anchor]:
    """`words` has the sounds of each word. The anchors are in order, both in time and in the text."""
    written = [sound for word in words for sound in word]
    if not written:
        return []
    length = _seed_length(written)
    chain = _longest_chain(_matches(heard.sounds.tolist(), written, length))
    starts = np.cumsum([0, *map(len, words)])
    word_at = {int(start): index for index, start in enumerate(starts[:-1])}
    return [
        Anchor(int(heard.frames[heard_at]), word_at[written_at])
        for run in _runs(chain)
        if _sounds_matched(run, length) >= MIN_RUN_SEEDS * length
        for heard_at, written_at in run
        if written_at in word_at
    ]


def _seed_length(written: list[int]) -> int:
    shares = np.unique(written, return_counts=True)[1] / len(written)
    bits_per_sound = -(shares * np.log2(shares)).sum()
    return math.ceil(SEED_BITS / max(bits_per_sound, SEED_BITS / MAX_SEED_LENGTH))


def _matches(heard: list[int], written: list[int], length: int) -> list[tuple[int, int]]:
    """The pairs of positions at which both have the same `length` sounds, sorted by the first and then backwards."""
    places = defaultdict(list)
    for position in range(len(written) - length + 1):
        places[tuple(written[position : position + length])].append(position)
    matches = []
    for position in range(len(heard) - length + 1):
        candidates = places.get(tuple(heard[position : position + length]), [])
        nearest = bisect_left(candidates, position * len(written) / len(heard))
        first = max(0, min(nearest - MAX_PLACES // 2, len(candidates) - MAX_PLACES))
        matches += [(position, place) for place in reversed(candidates[first : first + MAX_PLACES])]
    return matches


def _longest_chain(matches: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The most matches that go forward on both sides, by patience sorting."""
    ends: list[int] = []  # for each length, the earliest place in the text at which such a chain ends
    last_matches: list[int] = []  # and the index of its last match
    predecessors = []
    for index, (_, place) in enumerate(matches):
        length = bisect_left(ends, place)
        predecessors.append(last_matches[length - 1] if length else -1)
        ends[length : length + 1] = [place]
        last_matches[length : length + 1] = [index]
    chain = []
    index = last_matches[-1] if last_matches else -1
    while index >= 0:
        chain.append(matches[index])
        index = predecessors[index]
    return chain[::-1]


def _runs(chain: list[tuple[int, int]]) -> list[list[tuple[int, int]]]:
    """Cut the chain wherever one side goes much further than the other, or both go far without a match."""
    runs: list[list[tuple[int, int]]] = []
    for match in chain:
        if runs:
            heard_step, written_step = (now - before for now, before in zip(match, runs[-1][-1], strict=True))
            if heard_step <= MAX_STEP and abs(heard_step - written_step) <= 3 + heard_step / 3:
                runs[-1].append(match)
                continue
        runs.append([match])
    return runs


def _sounds_matched(run: list[tuple[int, int]], length: int) -> int:
    steps = np.diff([heard_at for heard_at, _ in run])
    return length + int(steps.clip(max=length).sum())
