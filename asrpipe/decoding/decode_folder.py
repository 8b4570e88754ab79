"""Decoding a set into a Kaldi-style folder."""

import gzip
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from asrpipe.decoding.decoder import Decoder
from asrpipe.decoding.grid import Grid, Weights
from asrpipe.decoding.sweep import Normalise, Searches, Spool, sweep
from asrpipe.decoding.word_times import ctm_line
from asrpipe.errors import InputError, some_of
from asrpipe.files import published_path, write_text
from asrpipe.kaldi.tables import write_text_table
from asrpipe.progress import Progress, log
from asrpipe.scoring.wer import ErrorCounts, Transcripts, score
from asrpipe.workers import map_in_threads

Matrices = Iterable[tuple[str, np.ndarray]]


class Decoded(NamedTuple):
    weights: Weights
    utterances: int
    partial: int
    counts: ErrorCounts | None


class _Utterance(NamedTuple):
    key: str
    words: list[str]
    complete: bool
    oracle_errors: int | None
    entries: dict[str, bytes]  # what it adds to each file


@dataclass(frozen=True)
class DecodeJob:
    decoder: Decoder[Any]
    folder: Path
    threads: int
    frame_shift: float  # in seconds
    references: Transcripts | None = None
    n_best: int = 0
    lattices: bool = True
    size: int | None = None  # of the set, for the progress bar
    normalise: Normalise = list  # for scoring; the files have the decoder's own words

    def at(self, matrices: Matrices, weights: Weights) -> Decoded:
        def whole(item: tuple[str, np.ndarray]) -> _Utterance:
            return self._describe(self._search(item, weights), weights)

        return self._write(map_in_threads(whole, matrices, self.threads), weights, {})

    def written(self, searches: Searches, weights: Weights, swept: Mapping[Weights, ErrorCounts] = {}) -> Decoded:
        described = map_in_threads(lambda search: self._describe(search, weights), searches, self.threads)
        return self._write(described, weights, swept)

    def tuned(self, searches: Searches, grid: Grid) -> Decoded:
        """Written at the grid's best point for the references."""
        assert self.references
        with Spool(searches, self.folder) as spool:
            return self.written(spool, *sweep(self.decoder, spool, self.references, grid, self.threads, self.normalise))

    def searches(self, matrices: Matrices, weights: Weights) -> Searches:
        with Progress("search", self.size, "utt") as progress:
            for search in map_in_threads(lambda item: self._search(item, weights), matrices, self.threads):
                progress.advance()
                yield search

    def _search(self, item: tuple[str, np.ndarray], weights: Weights) -> tuple[str, Any]:
        key, scores = item
        try:
            return key, self.decoder.search(scores, weights)
        except InputError as error:
            raise InputError(f"utterance {key}: {error}") from None

    def _describe(self, search: tuple[str, Any], weights: Weights) -> _Utterance:
        (key, found), decoder, shift = search, self.decoder, self.frame_shift
        timed = decoder.timed(found, weights)
        lines = {"hyp.ctm": [ctm_line(key, start * shift, end * shift, word, sure) for word, start, end, sure in timed]}
        if ranked := list(enumerate(decoder.n_best(found, weights, self.n_best) if self.n_best else (), 1)):
            lines["nbest.txt"] = [" ".join([f"{key}-{rank}", *entry.words]) for rank, entry in ranked]
            lines["nbest.graph_cost.txt"] = [f"{key}-{rank} {entry.graph:.7g}" for rank, entry in ranked]
            lines["nbest.acoustic_cost.txt"] = [f"{key}-{rank} {entry.acoustic:.7g}" for rank, entry in ranked]
        entries = {name: "".join(f"{line}\n" for line in rows).encode() for name, rows in lines.items()}
        if self.lattices and (lattice := decoder.lattice_entry(key, found)):
            entries["lat.1.gz"] = gzip.compress(lattice, 1, mtime=0)  # gzip members may be joined
        reference = (self.references or {}).get(key)
        oracle = None if reference is None else decoder.oracle_errors(found, reference)
        return _Utterance(key, [word.word for word in timed], decoder.is_complete(found), oracle, entries)

    def _write(
        self, utterances: Iterator[_Utterance], weights: Weights, swept: Mapping[Weights, ErrorCounts]
    ) -> Decoded:
        hypotheses, partial, files = {}, [], {}
        oracle: dict[str, int] = {}
        with ExitStack() as stack, Progress("decode", self.size, "utt") as progress:
            for key, words, complete, oracle_errors, entries in utterances:
                hypotheses[key] = words
                partial += [] if complete else [key]
                oracle |= {} if oracle_errors is None else {key: oracle_errors}
                for name, entry in entries.items():
                    if name not in files:
                        files[name] = stack.enter_context(open(self.folder / name, "wb"))
                    files[name].write(entry)
                progress.advance()
        write_text_table(self.folder / "hyp.txt", hypotheses)
        if "lat.1.gz" in files:
            write_text(self.folder / "num_jobs", "1\n")
        if partial:
            log.warning(
                "%d utterance(s) reached no final state, and got their best partial path; a wider beam may help: %s",
                *(len(partial), some_of(partial)),
            )
        counts = self._write_scores(hypotheses, weights, swept, oracle) if self.references else None
        return Decoded(weights, len(hypotheses), len(partial), counts)

    def _write_scores(
        self, hypotheses: Transcripts, weights: Weights, swept: Mapping[Weights, ErrorCounts], oracle: dict[str, int]
    ) -> ErrorCounts:
        """As Kaldi's score_kaldi.sh leaves them. Where nothing was swept, `best_wer` is the one point decoded."""
        references, hypotheses = (
            self.references or {},
            {key: self.normalise(words) for key, words in hypotheses.items()},
        )
        counts, missing = score(references, hypotheses, "the references"), len(references.keys() - hypotheses.keys())

        def wer_file(point: Weights) -> Path:
            return self.folder / f"wer_{point.lm_weight:g}_{float(point.word_penalty)}"

        for point, point_counts in (swept or {weights: counts}).items():
            wer_file(point).write_text(point_counts.report(missing))
        write_text(self.folder / "scoring_kaldi/best_wer", f"{counts.wer_line()} {published_path(wer_file(weights))}\n")
        if oracle:
            errors = sum(oracle.get(key, len(words)) for key, words in references.items())
            write_text(
                self.folder / "oracle_wer", f"%WER {100 * errors / counts.words:.2f} [ {errors} / {counts.words} ]\n"
            )
        return counts
