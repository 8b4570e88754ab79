"""Validation: the loss on the device, and error rates on the host, in line or in workers."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

import numpy as np
import torch

from asrpipe.config.train import ValidConfig
from asrpipe.data.batching import BatchMaker, HostBatch
from asrpipe.data.dataset import Dataset
from asrpipe.errors import some_of
from asrpipe.features.extract import original_id
from asrpipe.inference.torch_scorer import TorchScorer
from asrpipe.metrics.accumulator import Accumulator
from asrpipe.metrics.stats import Stat
from asrpipe.models.batch import ModelBatch
from asrpipe.progress import Progress, log
from asrpipe.training.error_rates import ErrorRates, ScoredBatch, ScoredUtterance, TranscriptPair
from asrpipe.workers import WorkerPool

MAX_EXPONENT = 700  # math.exp overflows a little above this
DERIVED_METRICS = {"ppl": lambda values: math.exp(min(values["nll_loss"], MAX_EXPONENT))}


class ValidationSet(NamedTuple):
    """The utterances to validate on, with their transcripts."""

    dataset: Dataset
    utterances: np.ndarray
    has_loss: np.ndarray  # for each utterance of the dataset, whether every head can compute its loss
    text: Mapping[str, list[str]]
    batch_frames: int
    is_labelled: bool = True


class ExampleUtterance(NamedTuple):
    """The utterance whose spectrogram and posteriors TensorBoard shows."""

    key: str
    features: np.ndarray
    log_probs: np.ndarray


class ValidationResult(NamedTuple):
    """The metrics of one validation, and what TensorBoard shows beside them."""

    values: dict[str, float]
    higher_is_better: dict[str, bool | None]  # as each metric says of itself
    samples: dict[str, TranscriptPair]
    example: ExampleUtterance | None


class Validator:
    """Runs the model over a set, when it is called. The ranks share the work, and all get the whole result."""

    def __init__(self, scorer: TorchScorer, data: ValidationSet, rates: ErrorRates, config: ValidConfig) -> None:
        self.scorer = scorer
        self.data = data
        self._ranks = scorer.device.ranks
        # Whole batches are dealt out, so each utterance is scored exactly once.
        groups = scorer.batches_by_length(data.dataset, data.utterances, data.batch_frames)
        self._groups = groups[self._ranks.rank :: self._ranks.size]
        keys = data.dataset.store.keys
        without_loss = [keys[index] for index in data.utterances if not data.has_loss[index]]
        if without_loss and data.is_labelled:
            log.warning(
                "%d dev utterance(s) are too short for their labels, or have unknown words or no alignment. "
                "They count in the error rates, but not in the loss: %s",
                len(without_loss),
                some_of(without_loss),
            )
        evenly_spread = np.linspace(0, len(data.utterances) - 1, config.samples).astype(int)
        self._sample_keys = {keys[index] for index in data.utterances[evenly_spread]}
        self._example_index = data.utterances[0] if config.samples else None
        self._example: ExampleUtterance | None = None
        self._higher_is_better: dict[str, bool | None] = {"ppl": False}
        self._searched_head = rates.searched_head
        self._pool = WorkerPool(rates, config.workers if config.mode == "async" else 0, "metric")

    def __call__(self) -> ValidationResult:
        metrics = Accumulator(["epoch"], DERIVED_METRICS, self._ranks.host_group)
        samples: dict[str, TranscriptPair] = {}
        with Progress("validate", len(self._groups), "batch", shown=self._ranks.is_first) as progress:
            for stats, transcripts in self._pool.map(self._score_batches(metrics)):
                self._add(metrics, stats)
                samples |= {key: pair for key, pair in transcripts.items() if key in self._sample_keys}
                progress.advance()
        values = metrics.flush()
        merged = ValidationResult(values, {}, {}, None)
        for directions, their_samples, example in self._ranks.gather((self._higher_is_better, samples, self._example)):
            merged.higher_is_better.update(directions)
            merged.samples.update(their_samples)
            merged = merged._replace(example=merged.example or example)
        return merged._replace(samples=dict(sorted(merged.samples.items())))

    def _add(self, metrics: Accumulator, stats: Mapping[str, Stat]) -> None:
        metrics.add(stats)
        self._higher_is_better |= {key: stat.higher_is_better for key, stat in stats.items()}

    @torch.no_grad()
    def _score_batches(self, metrics: Accumulator) -> Iterator[ScoredBatch]:
        """Add each batch's losses to the metrics, and yield its scores for the error rates."""
        model = self.scorer.model
        dataset, text = self.data.dataset, self.data.text
        heads = (model.main_head.name, self._searched_head)
        search_weights = self.scorer.search_weights(self._searched_head)
        for host, batch, logits in self.scorer.forward_passes(map(BatchMaker(dataset).make, self._groups)):
            _, stats = model.criterion(logits, self._rows_with_loss(host, batch))
            self._add(metrics, stats)
            by_head = {head: self.scorer.unpadded_scores(head, logits[head], host) for head in dict.fromkeys(heads)}
            matrices, searched = (by_head[head] for head in heads)
            scored = []
            for row, index in enumerate(host.utterances):
                key = dataset.store.keys[index]
                words = text[original_id(key, text)]
                scored.append(ScoredUtterance(key, matrices[row], searched[row], dataset.main_labels[index], words))
                if index == self._example_index and len(matrices[row]):
                    self._example = ExampleUtterance(key, host.features[row, : host.lengths[row]], matrices[row])
            yield ScoredBatch(scored, search_weights)

    def _rows_with_loss(self, host: HostBatch, batch: ModelBatch) -> ModelBatch:
        """The batch with an empty row in place of each utterance that has no loss."""
        has_loss = np.zeros(len(host.lengths), np.int64)
        has_loss[: len(host.utterances)] = self.data.has_loss[host.utterances]
        kept = torch.from_numpy(has_loss).to(batch.lengths.device, non_blocking=True)
        labels = {
            head: (torch.where(kept[:, None] > 0, values, self.data.dataset.labels[head].padding), counts * kept)
            for head, (values, counts) in batch.labels.items()
        }
        return ModelBatch(batch.features, batch.lengths * kept, labels)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._pool.__exit__()
