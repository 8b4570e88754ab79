"""The updates of an epoch: which utterances each has, and this rank's micro-batches of them."""

import math
from collections.abc import Iterator
from itertools import islice, tee
from typing import NamedTuple, Self

import numpy as np

from asrpipe.config.train import TrainConfig
from asrpipe.data.batching import BatchMaker, HostBatch
from asrpipe.data.chunks import ChunkPlan
from asrpipe.data.dataset import Dataset
from asrpipe.data.sampler import BatchPlan, ChunkWindow, curriculum_limit
from asrpipe.devices.base import Device, Loaded
from asrpipe.errors import InputError
from asrpipe.inference.torch_scorer import make_sampler
from asrpipe.metrics.stats import Mean, Rate, Stat
from asrpipe.models.encoder import Encoder
from asrpipe.progress import log
from asrpipe.workers import WorkerPool

OVERFIT_UTTERANCES = 4
OVERFIT_UPDATES = 50
BURST_FRAMES = 100_000
MOST_CONTEXT = 40


class Update(NamedTuple):
    micro_batches: Loaded
    groups: list[BatchPlan]  # what they were made of
    targets: int  # over all ranks
    sizes: dict[str, Stat]


def _usual_context(encoder: Encoder) -> tuple[int, int]:
    left, right = encoder.context or (MOST_CONTEXT, MOST_CONTEXT)
    return min(left, MOST_CONTEXT), min(right, MOST_CONTEXT)


def _in_bursts(steps: Iterator[list[HostBatch]], size: int) -> Iterator[list[HostBatch]]:
    """A training step evicts the loader from the processor's caches, so loading several at once is much cheaper."""
    while burst := list(islice(steps, size)):
        yield from burst


class Updates:
    def __init__(
        self, dataset: Dataset, usable: np.ndarray, config: TrainConfig, seed: int, device: Device, encoder: Encoder
    ) -> None:
        self._step, self._context = encoder.subsampling, config.context or _usual_context(encoder)
        self.dataset, self.config, self.seed, self.device = dataset, config, seed, device
        if config.overfit_small_batch:
            usable = np.sort(np.random.default_rng(seed).permutation(usable)[:OVERFIT_UTTERANCES])
        self.utterances = usable
        self.sampler = make_sampler(dataset, usable, config.batch_frames, device)
        augment = None if config.overfit_small_batch else config.spec_augment
        self.maker = BatchMaker(dataset, augment, seed, config.buffer_frames)
        workers = min(device.default_workers, device.ranks.cores - 1) if config.workers is None else config.workers
        self._pool = WorkerPool(self.maker, workers, "loader")
        self._burst = 1 if workers else max(1, BURST_FRAMES // config.batch_frames)

    def plan(self, epoch: int) -> list[BatchPlan] | ChunkPlan:
        if self.config.overfit_small_batch:
            return (self.sampler.in_order(self.utterances) * OVERFIT_UPDATES)[:OVERFIT_UPDATES]
        if self.config.batching != "utterances":
            limits = (self.config.batch_frames, self.config.buffer_frames)
            frames, window = self.dataset.store.frames, self._window(epoch)
            return ChunkPlan(frames, self.utterances, window, self._step, limits, (self.seed, epoch))
        store, limit = self.dataset.store, curriculum_limit(self.config.curriculum, epoch)
        frames = store.frames[self.utterances] // store.config.rows_per_frame
        if limit < frames.min():
            raise InputError(f"train.curriculum: the shortest utterance has {frames.min()} frames. Start above that.")
        if too_long := np.count_nonzero(frames > limit):
            log.info("  epoch %d leaves out %d utterances of over %d frames (train.curriculum)", epoch, too_long, limit)
        return self.sampler.shuffled(self.utterances[frames <= limit], self.seed, epoch)

    def _window(self, epoch: int) -> ChunkWindow:
        """In whole frames of the encoder's output."""
        config, step, (left, right) = self.config, self._step, self._context
        frames = 1.0
        if config.batching == "chunks":
            frames = curriculum_limit(config.curriculum, epoch) if config.curriculum else config.chunk_frames
            frames = min(frames, self.dataset.store.frames.max())
        return ChunkWindow(left + -left % step, math.ceil(frames / step) * step, right)

    def load(self, plan: list[BatchPlan] | ChunkPlan, epoch: int, first: int = 0) -> Iterator[Update]:
        ahead, groups = tee(plan[position] for position in range(first, len(plan)))
        made = self._pool.map((self._share(group), epoch) for group in ahead)
        for group, micro_batches in zip(groups, self.device.feed(_in_bursts(made, self._burst)), strict=True):
            targets = self._targets(group)
            yield Update(micro_batches, self._share(group), targets, self._sizes(group, targets, micro_batches))

    def _targets(self, group: BatchPlan) -> int:
        labels = self.dataset.main_labels
        counts = labels.counts[group.utterances]
        if group.window and group.starts is not None and labels.subsampling:
            first, end = np.add.outer([0, group.window.frames], group.starts) // labels.subsampling
            counts = end.clip(0, counts) - first.clip(0, counts)
        return int(counts.sum())

    def _share(self, group: BatchPlan) -> list[BatchPlan]:
        """A rank with nothing to do still gets one empty batch, since the others wait for its gradients."""
        ranks = self.device.ranks
        parts = group.split(ranks.size * self.config.micro_batches, self.device.row_multiple)[ranks.rank :: ranks.size]
        return parts if group.shape else [part for part in parts if len(part.utterances)] or parts[:1]

    def _sizes(self, group: BatchPlan, targets: int, micro_batches: Loaded) -> dict[str, Stat]:
        padded = sum(host.features[:, :, 0].size for host, _ in micro_batches)
        real = sum(int(host.lengths.sum()) for host, _ in micro_batches)
        if group.window:  # context counts as padding
            real = real * group.window.frames // sum(group.window)
        seconds = real * self.dataset.store.config.frame_shift / 1000
        sizes: dict[str, Stat] = {"audio_per_second": Rate(seconds), "padding": Mean(padded - real, padded)}
        if self.device.ranks.is_first:  # these are the whole update's
            sizes |= {"wps": Rate(targets), "ups": Rate(1), "wpb": Mean(targets), "bsz": Mean(len(group.utterances))}
        return sizes

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._pool.__exit__()
