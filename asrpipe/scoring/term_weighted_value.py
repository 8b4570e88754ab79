"""NIST's measure of keyword search: 1 less the mean of P(miss) + 999.9 P(false alarm).

The mean is over the keywords that were said. There is one chance for a false alarm in each second of speech.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

FALSE_ALARM_COST = 999.9
TOLERANCE = 0.5  # in seconds, by which the middle of a hit may lie outside what was said


class ReferenceOccurrence(NamedTuple):
    """A keyword in a reference. If that has no times, it spans its whole utterance."""

    keyword: str
    utterance: str
    start: float = 0.0
    end: float = math.inf


class Hit(NamedTuple):
    """A keyword that a search has found, with its times in seconds."""

    keyword: str
    utterance: str
    start: float
    end: float
    score: float


class TermWeightedValue(NamedTuple):
    """The value of the hits that were accepted, and that of the best threshold for all keywords."""

    actual: float
    maximum: float
    best_threshold: float
    keywords: int  # that were said
    correct: int
    false_alarms: int
    misses: int


def decide(hits: Sequence[Hit], seconds: float) -> list[bool]:
    """Accept each hit whose expected gain is above its expected cost (Miller et al., 2007). That favours rare words."""
    expected: dict[str, float] = defaultdict(float)
    for hit in hits:
        expected[hit.keyword] += hit.score
    counts = (expected[hit.keyword] for hit in hits)
    thresholds = (FALSE_ALARM_COST * count / (seconds + (FALSE_ALARM_COST - 1) * count) for count in counts)
    return [hit.score >= threshold for hit, threshold in zip(hits, thresholds, strict=True)]


def term_weighted_value(
    hits: Sequence[Hit], accepted: Sequence[bool], said: Sequence[ReferenceOccurrence], seconds: float
) -> TermWeightedValue:
    """At least one keyword must have been said."""
    counts = Counter(each.keyword for each in said)
    ranked = sorted((pair for pair in zip(hits, accepted, strict=True) if counts[pair[0].keyword]), key=_by_score)
    is_right = _match([hit for hit, _ in ranked], said)
    actual = total = maximum = 0.0
    best_threshold = math.inf
    for rank, ((hit, is_accepted), right) in enumerate(zip(ranked, is_right, strict=True)):
        count = counts[hit.keyword]
        gain = (1 / count if right else -FALSE_ALARM_COST / max(seconds - count, 1)) / len(counts)
        actual += gain * is_accepted
        total += gain
        if total > maximum and (rank + 1 == len(ranked) or ranked[rank + 1][0].score < hit.score):
            maximum, best_threshold = total, hit.score
    outcomes = Counter(right for (_, is_accepted), right in zip(ranked, is_right, strict=True) if is_accepted)
    correct = outcomes[True]
    return TermWeightedValue(
        actual, maximum, best_threshold, len(counts), correct, outcomes[False], len(said) - correct
    )


def _by_score(pair: tuple[Hit, bool]) -> float:
    return -pair[0].score


def _match(hits: Iterable[Hit], said: Sequence[ReferenceOccurrence]) -> list[bool]:
    """Each hit in turn takes the nearest of the occurrences that are left, if one is near enough."""
    left = defaultdict(list)
    for each in said:
        left[each.keyword, each.utterance].append(each)
    is_right = []
    for hit in hits:
        candidates, middle = left[hit.keyword, hit.utterance], (hit.start + hit.end) / 2
        distances = [max(each.start - middle, middle - each.end) for each in candidates]
        is_right.append(bool(distances) and min(distances) <= TOLERANCE)
        if is_right[-1]:
            del candidates[distances.index(min(distances))]
    return is_right
