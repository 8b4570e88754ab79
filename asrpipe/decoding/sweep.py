"""Choosing the weights on a set that has references, from what one search found."""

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

Searches = Iterable[tuple[str, Any]]
Normalise = Callable[[Iterable[str]], list[str]]


class Spool:
    """Search results that wait in a nameless file, to be read many times without filling the memory."""

    def __init__(self, searches: Searches, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self.keys = []
        for key, found in searches:
            pickle.dump(found, self._file, pickle.HIGHEST_PROTOCOL)
            self.keys.append(key)

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        self._file.seek(0)
        return ((key, pickle.load(self._file)) for key in self.keys)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()


class Sweep(NamedTuple):
    best: Weights
    counts: dict[Weights, ErrorCounts]


def sweep(
    decoder: Decoder[Any], spool: Spool, references: Transcripts, grid: Grid, threads: int, normalise: Normalise = list
) -> Sweep:
    """Try every point, and widen the grid while an edge is best."""
    counts: dict[Weights, ErrorCounts] = {}
    usual = grid.middle
    for _ in range(MAX_WIDENINGS + 1):
        new = [point for point in grid.points if point not in counts]
        counts |= _count(decoder, spool, references, new, threads, normalise)
        errors = {point: count.errors + grid.handicap(point, usual) for point, count in counts.items()}
        best, wider = grid.best(errors), grid.widened(errors)
        if wider == grid:
            return Sweep(best, counts)
        grid = wider
    log.warning("the best point, LM weight %g with penalty %g, is still on the edge of the widened grid", *best)
    return Sweep(best, counts)


def _count(
    decoder: Decoder[Any],
    spool: Spool,
    references: Transcripts,
    points: list[Weights],
    threads: int,
    normalise: Normalise,
) -> dict[Weights, ErrorCounts]:
    def at_every_point(search: tuple[str, Any]) -> list[ErrorCounts]:
        key, found = search
        hypotheses = [tuple(decoder.best(found, point)) for point in points]
        scored = {
            words: count_errors(references[key], normalise(words)) for words in set(hypotheses)
        }  # most points agree
        return [scored[words] for words in hypotheses]

    undecoded = references.keys() - set(spool.keys)
    totals = [sum((count_errors(references[key], ()) for key in undecoded), ErrorCounts())] * len(points)
    with Progress("sweep", len(spool.keys), "utt") as progress:
        for counts in map_in_threads(at_every_point, (item for item in spool if item[0] in references), threads):
            totals = [total + count for total, count in zip(totals, counts, strict=True)]
            progress.advance()
    return dict(zip(points, totals, strict=True))
