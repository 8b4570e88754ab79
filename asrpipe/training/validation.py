"""Validation: the loss on the device, and error rates on the host, in line or in workers."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

import numpy as np
import torch

from asrpipe.config.train import ValidConfig
from asrpipe.data.batching import BatchMaker
from asrpipe.data.dataset import Dataset
from asrpipe.devices.base import Device
from asrpipe.errors import some_of
from asrpipe.features.extract import original_id
from asrpipe.metrics.accumulator import Accumulator
from asrpipe.metrics.error_rates import ErrorRates, Heard
from asrpipe.models.batch import ModelBatch
from asrpipe.models.model import Model
from asrpipe.progress import Progress, log
from asrpipe.training.inference import forward_passes, ordered_groups, unpadded_log_probs
from asrpipe.workers import WorkerPool

DERIVED = {"ppl": lambda values: math.exp(min(values["nll_loss"], 700))}


class ValidationSet(NamedTuple):
    dataset: Dataset
    utterances: np.ndarray
    text: Mapping[str, list[str]]
    batch_frames: int
    is_labelled: bool = True


class Picture(NamedTuple):
    key: str
    features: np.ndarray
    log_probs: np.ndarray


class Validated(NamedTuple):
    values: dict[str, float]
    samples: dict[str, tuple[list[str], list[str]]]  # reference and hypothesis
    picture: Picture | None


class Validator:
    def __init__(
        self, model: Model, data: ValidationSet, rates: ErrorRates, config: ValidConfig, device: Device
    ) -> None:
        self.model, self.data, self.device = model, data, device
        keys, ranks = data.dataset.store.keys, device.ranks
        # Whole batches are dealt out, so each utterance is scored exactly once.
        self._groups = ordered_groups(data.dataset, data.utterances, data.batch_frames, device)[
            ranks.rank :: ranks.size
        ]
        self._has_loss = data.dataset.fits(model.encoder.output_lengths)
        if lossless := [keys[index] for index in data.utterances if not self._has_loss[index]] * data.is_labelled:
            log.warning(
                "%d dev utterance(s) are too short for their labels, or have unknown words or no alignment. "
                "They count in the error rates, but not in the loss: %s",
                *(len(lossless), some_of(lossless)),
            )
        spread = np.linspace(0, len(data.utterances) - 1, config.samples).astype(int)
        self._samples = {keys[index] for index in data.utterances[spread]}
        self._picture: Picture | None = None
        self._pictured = data.utterances[0] if config.samples else None
        self._pool = WorkerPool(rates, config.workers if config.mode == "async" else 0, "metric")

    def __call__(self) -> Validated:
        ranks = self.device.ranks
        metrics = Accumulator(["epoch"], DERIVED, ranks.host_group)
        samples: dict[str, tuple[list[str], list[str]]] = {}
        with Progress("validate", len(self._groups), "batch", shown=ranks.is_first) as progress:
            for stats, transcripts in self._pool.map(self._hear(metrics)):
                metrics.add(stats)
                samples |= {key: pair for key, pair in transcripts.items() if key in self._samples}
                progress.advance()
        values, picture = metrics.flush(), None
        for their_samples, their_picture in ranks.gather((samples, self._picture)):
            samples |= their_samples
            picture = picture or their_picture
        return Validated(values, dict(sorted(samples.items())), picture)

    @torch.no_grad()
    def _hear(self, metrics: Accumulator) -> Iterator[list[Heard]]:
        model, dataset, text = self.model, self.data.dataset, self.data.text
        for host, batch, logits in forward_passes(model, map(BatchMaker(dataset).make, self._groups), self.device):
            has_loss = np.zeros(len(host.lengths), np.int64)
            has_loss[: len(host.utterances)] = self._has_loss[host.utterances]
            metrics.add(model.criterion(logits, _only_rows(batch, dataset, torch.from_numpy(has_loss)))[1])
            heard = []
            lengths = model.output_lengths(model.main_head, host.lengths)
            matrices = unpadded_log_probs(logits[model.main_head], lengths, self.device)
            for row, (index, log_probs) in enumerate(zip(host.utterances, matrices, strict=False)):
                key = dataset.store.keys[index]
                heard.append(Heard(key, log_probs, dataset.main_labels[index], text[original_id(key, text)]))
                if index == self._pictured and len(log_probs):
                    self._picture = Picture(key, host.features[row, : host.lengths[row]], log_probs)
            yield heard

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._pool.__exit__()


def _only_rows(batch: ModelBatch, dataset: Dataset, wanted: torch.Tensor) -> ModelBatch:
    """The other rows become empty ones."""
    wanted = wanted.to(batch.lengths.device, non_blocking=True)
    labels = {
        kind: (torch.where(wanted[:, None] > 0, values, dataset.labels[kind].padding), counts * wanted)
        for kind, (values, counts) in batch.labels.items()
    }
    return ModelBatch(batch.features, batch.lengths * wanted, labels)
