"""Decoding the utterances of a set on several threads."""

import gzip
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from asrpipe.decoding.decode_folder import LATTICES, DecodedUtterance
from asrpipe.decoding.decoder import Decoder, NbestEntry, Normalise
from asrpipe.errors import InputError
from asrpipe.lattices.weights import Weights
from asrpipe.progress import Progress
from asrpipe.scoring.transcripts import as_characters, characters_of
from asrpipe.scoring.wer import ErrorCounts, Transcripts, count_errors
from asrpipe.workers import map_in_threads

Matrices = Iterable[tuple[str, np.ndarray]]  # utterance ids with their scores
Searches = Iterable[tuple[str, Any]]  # utterance ids with what `Decoder.search` returned for them


@dataclass(frozen=True)
class SetDecoder:
    """Applies a decoder to many utterances, in their order. The work is done as its results are consumed."""

    decoder: Decoder[Any]
    threads: int
    references: Transcripts
    n_best: int = 0
    write_lattices: bool = True
    size: int | None = None  # of the set, for the progress bar
    normalise: Normalise = list  # for scoring; the files have the decoder's own words

    def decode(self, matrices: Matrices, weights: Weights) -> Iterator[DecodedUtterance]:
        """Search and describe in one pass."""
        return self._map("decode", lambda item: self._describe(self._search(item, weights), weights), matrices)

    def search(self, matrices: Matrices, weights: Weights) -> Searches:
        return self._map("search", lambda item: self._search(item, weights), matrices)

    def describe(self, searches: Searches, weights: Weights) -> Iterator[DecodedUtterance]:
        """What each search adds to the decode folder, at these weights."""
        return self._map("decode", lambda search: self._describe(search, weights), searches)

    def count_errors(self, searches: Searches, points: Sequence[Weights]) -> list[ErrorCounts]:
        """The errors at each point, summed over the searches that have a reference."""

        def at_every_point(search: tuple[str, Any]) -> list[ErrorCounts]:
            key, result = search
            hypotheses = [tuple(self.decoder.best(result, point)) for point in points]
            # Most points agree, so each distinct hypothesis is scored only once.
            errors = {words: count_errors(self.references[key], self.normalise(words)) for words in set(hypotheses)}
            return [errors[words] for words in hypotheses]

        totals = [ErrorCounts()] * len(points)
        with_reference = (search for search in searches if search[0] in self.references)
        for counts in self._map("sweep", at_every_point, with_reference):
            totals = [total + count for total, count in zip(totals, counts, strict=True)]
        return totals

    def counting_characters(self) -> Self:
        """This decoder, with `count_errors` counting characters in place of words."""
        return replace(
            self,
            references=as_characters(self.references),
            normalise=lambda words: characters_of(self.normalise(words)),
        )

    def _map(self, title: str, function: Any, items: Iterable[Any]) -> Iterator[Any]:
        with Progress(title, self.size, "utt") as progress:
            for result in map_in_threads(function, items, self.threads):
                progress.advance()
                yield result

    def _search(self, item: tuple[str, np.ndarray], weights: Weights) -> tuple[str, Any]:
        key, scores = item
        try:
            return key, self.decoder.search(scores, weights)
        except InputError as error:
            raise InputError(f"utterance {key}: {error}") from None

    def _describe(self, search: tuple[str, Any], weights: Weights) -> DecodedUtterance:
        key, result = search
        timed_words = self.decoder.timed(result, weights)
        lines = n_best_lines(key, self.decoder.n_best(result, weights, self.n_best) if self.n_best else [])
        entries = {name: "".join(f"{line}\n" for line in rows).encode() for name, rows in lines.items()}
        if self.write_lattices and (lattice := self.decoder.lattice_entry(key, result)):
            entries[LATTICES] = gzip.compress(lattice, 1, mtime=0)  # gzip members may be joined
        oracle_errors = None
        if key in self.references:
            oracle_errors = self.decoder.oracle_errors(result, self.references[key], self.normalise)
        return DecodedUtterance(key, timed_words, self.decoder.is_complete(result), oracle_errors, entries)


def n_best_lines(key: str, entries: list[NbestEntry]) -> dict[str, list[str]]:
    """What an utterance adds to each of the three files of an N-best list."""
    ranked = {f"{key}-{rank}": entry for rank, entry in enumerate(entries, 1)}
    if not ranked:
        return {}
    return {
        "nbest.txt": [" ".join([name, *entry.words]) for name, entry in ranked.items()],
        "nbest.graph_cost.txt": [f"{name} {entry.graph:.7g}" for name, entry in ranked.items()],
        "nbest.acoustic_cost.txt": [f"{name} {entry.acoustic:.7g}" for name, entry in ranked.items()],
    }
