"""The host's work in validation: decoding and edit distances. It runs in line, or in worker processes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from asrpipe.config.decoders import DecoderConfig
from asrpipe.decoding.decoder import Decoder
from asrpipe.decoding.decoders import make_decoder
from asrpipe.decoding.greedy import greedy_labels
from asrpipe.decoding.grid import Grid
from asrpipe.decoding.scores import LARGEST_SCORE
from asrpipe.lang.units import Units
from asrpipe.metrics.stats import Mean, Stat
from asrpipe.scoring.wer import ErrorCounts, count_errors


class Heard(NamedTuple):
    key: str
    log_probs: np.ndarray  # [frames, classes]
    labels: list[int]
    words: list[str]


class Scored(NamedTuple):
    stats: dict[str, Stat]
    transcripts: dict[str, tuple[list[str], list[str]]]  # reference and hypothesis


def error_rate(counts: ErrorCounts) -> Mean:
    return Mean(100 * counts.errors, counts.words)


@dataclass(frozen=True)
class ErrorRates:
    """Gives `ter`, the greedy error rate in units, and `wer` if the decoder yields words."""

    units: Units
    config: DecoderConfig
    graph: Path | None

    @property
    def has_words(self) -> bool:
        return self.graph is not None or self.units.kind != "phone"

    @cached_property
    def _decoder(self) -> Decoder[Any]:
        return make_decoder(self.config, self.graph, self.units)

    def __call__(self, batch: Sequence[Heard]) -> Scored:
        weights = Grid.of(self.config.lm_weights, self.config.word_penalties).middle
        tokens, words, transcripts = ErrorCounts(), ErrorCounts(), {}
        for key, log_probs, labels, reference in batch:
            if not (log_probs < LARGEST_SCORE).all():  # a diverged model hears nothing; its loss tells why
                log_probs = log_probs[:0]
            hypothesis = self._decoder.best(self._decoder.search(log_probs, weights, alternatives=False), weights)
            tokens += count_errors(labels, greedy_labels(log_probs))
            if self.has_words:
                words += count_errors(reference, hypothesis)
            transcripts[key] = (reference if self.has_words else self.units.spell(reference), hypothesis)
        return Scored({"ter": error_rate(tokens), "wer": error_rate(words)}, transcripts)
