"""Decoding a whole set, and choosing the weights on one that has references."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from asrpipe.decoding.decoders import Decoded, Decoder
from asrpipe.decoding.grid import Grid, Weights
from asrpipe.errors import InputError, some_of
from asrpipe.progress import Progress, log
from asrpipe.scoring.wer import ErrorCounts, Transcripts, count_errors
from asrpipe.workers import map_in_threads

MAX_WIDENINGS = 3


@dataclass(frozen=True)
class Sweep:
    best: Weights
    counts: dict[Weights, ErrorCounts]
    hypotheses: dict[str, list[str]]  # at the best point


def decode_set(
    decoder: Decoder, scores: Mapping[str, np.ndarray], weights: Weights, points: Sequence[Weights], threads: int
) -> Iterator[tuple[str, list[list[str]]]]:
    """Each utterance with its hypothesis at each point."""

    def decode(key: str) -> Decoded:
        matrix = scores[key]
        try:
            return decoder(matrix, weights, points)
        except InputError as error:
            raise InputError(f"utterance {key}: {error}") from None

    partial = []
    with Progress("decode", len(scores), "utt") as progress:
        for key, decoded in zip(scores, map_in_threads(decode, scores, threads), strict=True):
            if not decoded.complete:
                partial.append(key)
            progress.advance()
            yield key, decoded.hypotheses
    if partial:
        log.warning(
            "%d utterance(s) reached no final state, and got their best partial path; a wider beam may help: %s",
            *(len(partial), some_of(partial)),
        )


def sweep(decoder: Decoder, scores: Mapping[str, np.ndarray], references: Transcripts, grid: Grid, jobs: int) -> Sweep:
    """Search once and try every point on the lattices. While an edge is best, widen the grid and search there."""
    if unknown := [key for key in scores if key not in references]:
        raise InputError(f"the scores are stale: {some_of(unknown)} no longer have text. Run from --stage 1.")
    weights = grid.middle
    for widenings_left in range(MAX_WIDENINGS, -1, -1):
        counts = dict.fromkeys(grid.points, ErrorCounts())
        hypotheses: dict[Weights, dict[str, tuple[str, ...]]] = {point: {} for point in grid.points}
        for key, alternatives in decode_set(decoder, scores, weights, grid.points, jobs):
            # Most points agree, so each different hypothesis is scored, and stored, once.
            scored = cache(lambda words, key=key: (words, count_errors(references[key], words)))
            for point, words in zip(grid.points, alternatives, strict=True):
                hypotheses[point][key], errors = scored(tuple(words))
                counts[point] += errors
        totals = {point: count.errors for point, count in counts.items()}
        weights, wider = grid.best(totals), grid.widened(totals)
        if wider == grid:
            break
        if widenings_left:
            log.info("  LM weight %g with penalty %g is on the grid's edge: widening the grid", *weights)
            grid = wider
        else:
            log.warning("the best point, LM weight %g with penalty %g, is still on the grid's edge", *weights)
    return Sweep(weights, counts, {key: list(words) for key, words in hypotheses[weights].items()})
