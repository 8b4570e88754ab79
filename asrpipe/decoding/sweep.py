"""Choosing the LM weight and word penalty on a set that has references, from the results of a single search."""

import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

from asrpipe.decoding.decoder import Decoder
from asrpipe.decoding.grid import Grid, Weights
from asrpipe.progress import Progress, log
from asrpipe.scoring.wer import ErrorCounts, Transcripts, count_errors
from asrpipe.workers import map_in_threads

MAX_WIDENINGS = 6

Searches = Iterable[tuple[str, Any]]  # utterance ids, each with what `Decoder.search` returned for it
Normalise = Callable[[Iterable[str]], list[str]]  # turns a hypothesis's words into those that are scored


class Spool:
    """A sequence of search results in a temporary file, which can be read many times without filling the memory."""

    def __init__(self, searches: Searches, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self.keys = []
        for key, result in searches:
            pickle.dump(result, self._file, pickle.HIGHEST_PROTOCOL)
            self.keys.append(key)

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        self._file.seek(0)
        return ((key, pickle.load(self._file)) for key in self.keys)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()


class SweepResult(NamedTuple):
    """The chosen point, and the error counts at every point that was tried."""

    best: Weights
    counts: dict[Weights, ErrorCounts]


def sweep(
    decoder: Decoder[Any], spool: Spool, references: Transcripts, grid: Grid, threads: int, normalise: Normalise = list
) -> SweepResult:
    """Try every point, and widen the grid while the best one lies on an edge."""
    counts: dict[Weights, ErrorCounts] = {}
    default = grid.middle  # of the configured grid: widening does not move it
    for _ in range(MAX_WIDENINGS + 1):
        untried = [point for point in grid.points if point not in counts]
        counts |= _score_points(decoder, spool, references, untried, threads, normalise)
        errors = {point: count.errors + grid.caution_penalty(point, default) for point, count in counts.items()}
        best = grid.best(errors)
        wider = grid.widened(errors)
        if wider == grid:
            return SweepResult(best, counts)
        grid = wider
    log.warning("the best point, LM weight %g with penalty %g, is still on the edge of the widened grid", *best)
    return SweepResult(best, counts)


def _score_points(
    decoder: Decoder[Any],
    spool: Spool,
    references: Transcripts,
    points: list[Weights],
    threads: int,
    normalise: Normalise,
) -> dict[Weights, ErrorCounts]:
    """The errors of the whole set at each point. An utterance that was not decoded counts as an empty hypothesis."""

    def score_utterance(search: tuple[str, Any]) -> list[ErrorCounts]:
        key, result = search
        hypotheses = [tuple(decoder.best(result, point)) for point in points]
        # Most points agree, so each distinct hypothesis is scored only once.
        scored = {words: count_errors(references[key], normalise(words)) for words in set(hypotheses)}
        return [scored[words] for words in hypotheses]

    undecoded = references.keys() - set(spool.keys)
    undecoded_errors = sum((count_errors(references[key], ()) for key in undecoded), ErrorCounts())
    totals = [undecoded_errors] * len(points)
    with Progress("sweep", len(spool.keys), "utt") as progress:
        with_reference = ((key, result) for key, result in spool if key in references)
        for counts in map_in_threads(score_utterance, with_reference, threads):
            totals = [total + count for total, count in zip(totals, counts, strict=True)]
            progress.advance()
    return dict(zip(points, totals, strict=True))
