"""The host's work in validation: decoding and edit distances. It runs in line, or in worker processes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from asrpipe.config.align import PriorsConfig
from asrpipe.config.decoders import DecoderConfig
from asrpipe.decoding.decoder import Decoder
from asrpipe.decoding.decoders import make_decoder
from asrpipe.decoding.greedy import collapse
from asrpipe.decoding.grid import Grid
from asrpipe.decoding.scores import LARGEST_SCORE
from asrpipe.lang.classes import Classes, FrameClasses
from asrpipe.lang.normalise import Normaliser
from asrpipe.lang.units import Units
from asrpipe.metrics.stats import Mean, Stat
from asrpipe.scoring.wer import ErrorCounts, count_errors

Pair = tuple[list[str], list[str]]  # reference and hypothesis


class Heard(NamedTuple):
    key: str
    log_probs: np.ndarray  # [frames, classes]
    labels: np.ndarray
    words: list[str]


class Scored(NamedTuple):
    stats: dict[str, Stat]
    transcripts: dict[str, Pair]


def error_rate(counts: ErrorCounts) -> Mean:
    return Mean(100 * counts.errors, counts.words)


def token_errors(labels: np.ndarray, best_classes: np.ndarray, framewise: bool) -> ErrorCounts:
    """In units for CTC, and else in the frames that have a label."""
    if not framewise:
        return count_errors(labels.tolist(), collapse(best_classes))
    frames = int(np.count_nonzero(labels >= 0))
    right = np.count_nonzero(labels[: len(best_classes)] == best_classes[: len(labels)])
    return ErrorCounts(frames, frames - int(right))


@dataclass(frozen=True)
class ErrorRates:
    """Gives `ter`, the greedy error rate in labels, and `wer` if the decoder yields words."""

    classes: Classes
    config: DecoderConfig
    graph: Path | None
    priors: PriorsConfig
    normalise: Normaliser

    @property
    def has_words(self) -> bool:
        return self.graph is not None or (isinstance(self.classes, Units) and self.classes.kind != "phone")

    @cached_property
    def _decoder(self) -> Decoder[Any]:
        return make_decoder(self.config, self.graph, self.classes)

    @cached_property
    def _log_priors(self) -> np.ndarray | float:
        return self.classes.log_priors(self.priors) if isinstance(self.classes, FrameClasses) else 0.0

    def __call__(self, batch: Sequence[Heard]) -> Scored:
        tokens, words, transcripts = ErrorCounts(), ErrorCounts(), {}
        for key, log_probs, labels, reference in batch:
            if not (log_probs < LARGEST_SCORE).all():  # a diverged model hears nothing; its loss tells why
                log_probs = log_probs[:0]
            tokens += token_errors(labels, log_probs.argmax(axis=1), isinstance(self.classes, FrameClasses))
            if self.has_words:
                transcripts[key] = reference, self.normalise(self._decode(log_probs))
                words += count_errors(*transcripts[key])
            elif isinstance(self.classes, Units):
                transcripts[key] = self.classes.spell(reference), self._decode(log_probs)
        return Scored({"ter": error_rate(tokens), "wer": error_rate(words)}, transcripts)

    def _decode(self, log_probs: np.ndarray) -> list[str]:
        weights = Grid.of(self.config.lm_weights, self.config.word_penalties).middle
        found = self._decoder.search(log_probs - self._log_priors, weights, alternatives=False)
        return self._decoder.best(found, weights)
