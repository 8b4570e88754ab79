"""How well word confidences tell right words from wrong ones."""

import math
from collections.abc import Sequence

LEAST_PROBABILITY = 1e-7  # as in sclite


def normalised_cross_entropy(words: Sequence[tuple[float, bool]]) -> float | None:
    """NIST's measure, from each word's confidence and whether it is right.

    It is 1 for perfect confidences, and 0 for ones that say no more than the share of right words. It is None if that
    share is 0 or 1, or if the confidences are no probabilities.
    """
    num_right = sum(is_right for _, is_right in words)
    if num_right in (0, len(words)) or not all(0 <= confidence <= 1 for confidence, _ in words):
        return None
    share = num_right / len(words)
    entropy = -len(words) * (share * math.log(share) + (1 - share) * math.log(1 - share))
    probabilities = [confidence if is_right else 1 - confidence for confidence, is_right in words]
    return 1 + sum(math.log(max(probability, LEAST_PROBABILITY)) for probability in probabilities) / entropy
