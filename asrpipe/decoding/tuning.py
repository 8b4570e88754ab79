"""Choosing the LM weight and word penalty on a set that has references."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from asrpipe.decoding.grid import Grid
from asrpipe.lattices.weights import Weights
from asrpipe.progress import log
from asrpipe.scoring.wer import WER, ErrorCounts, Measure, Transcripts, count_errors

MAX_WIDENINGS = 6


class SweepResult(NamedTuple):
    """The chosen point, and the error counts at every point that was tried."""

    best: Weights
    counts: dict[Weights, ErrorCounts]
    measure: Measure = WER


def sweep(
    grid: Grid,
    errors_at: Callable[[Sequence[Weights]], Sequence[ErrorCounts]],
    references: Transcripts,
    decoded_keys: Collection[str],
) -> SweepResult:
    """Try every point, and widen the grid while the best one lies on an edge.

    `errors_at` counts the errors of the decoded utterances at some points. The others count as empty hypotheses.
    """
    undecoded = references.keys() - set(decoded_keys)
    deletions = sum((count_errors(references[key], ()) for key in undecoded), ErrorCounts())
    counts: dict[Weights, ErrorCounts] = {}
    default = grid.middle  # of the configured grid: widening does not move it
    for _ in range(MAX_WIDENINGS + 1):
        untried = [point for point in grid.points if point not in counts]
        counts |= {point: count + deletions for point, count in zip(untried, errors_at(untried), strict=True)}
        errors = {point: count.errors + grid.caution_penalty(point, default) for point, count in counts.items()}
        best = grid.best(errors)
        wider = grid.widened(errors)
        if wider == grid:
            return SweepResult(best, counts)
        grid = wider
    log.warning("the best point, LM weight %g with penalty %g, is still on the edge of the widened grid", *best)
    return SweepResult(best, counts)
