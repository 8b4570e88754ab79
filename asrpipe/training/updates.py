"""The updates of an epoch: which utterances each has, and this rank's micro-batches of them."""

import math
from collections.abc import Iterator
from itertools import islice, tee
from typing import NamedTuple, Self

import numpy as np

from asrpipe.config.train import TrainConfig
from asrpipe.config.unused import warn_unused
from asrpipe.data.augment import Augmenter
from asrpipe.data.batching import BatchMaker, HostBatch
from asrpipe.data.chunks import ChunkPlan
from asrpipe.data.dataset import Dataset
from asrpipe.data.sampler import BatchPlan, ChunkWindow, curriculum_limit
from asrpipe.devices.base import Device, MicroBatches
from asrpipe.errors import InputError
from asrpipe.inference.torch_scorer import make_sampler
from asrpipe.metrics.stats import Mean, Rate, Stat
from asrpipe.models.encoder import Encoder
from asrpipe.progress import log
from asrpipe.workers import WorkerPool

OVERFIT_UTTERANCES = 4
OVERFIT_UPDATES = 50
BURST_FRAMES = 100_000  # without loader processes, batches are loaded about this many frames at a time
MAX_DEFAULT_CONTEXT = 40  # frames on each side of a chunk


class Update(NamedTuple):
    """One rank's data for one step of the optimizers."""

    micro_batches: MicroBatches
    micro_batch_plans: list[BatchPlan]  # from which they can be made again, in smaller parts
    targets: int  # the number of labels in the whole update, over all ranks
    size_stats: dict[str, Stat]


def _default_context(encoder: Encoder) -> tuple[int, int]:
    """Return the frames of context to the left and right of a chunk: the encoder's own, up to a limit."""
    left, right = encoder.context or (MAX_DEFAULT_CONTEXT, MAX_DEFAULT_CONTEXT)
    return min(left, MAX_DEFAULT_CONTEXT), min(right, MAX_DEFAULT_CONTEXT)


def _round_up(frames: float, multiple: int) -> int:
    return math.ceil(frames / multiple) * multiple


def _in_bursts(steps: Iterator[list[HostBatch]], size: int) -> Iterator[list[HostBatch]]:
    """Yield the same steps, but load them `size` at a time.

    A training step evicts the loader from the processor's caches, so loading several at once is much cheaper.
    """
    while burst := list(islice(steps, size)):
        yield from burst


class UpdateLoader:
    """The training data loader. It plans the batches of an epoch, and loads this rank's share of each.

    `usable` holds the indices of the utterances to train on. Leaving it as a context manager stops its workers.
    """

    def __init__(
        self,
        dataset: Dataset,
        usable: np.ndarray,
        config: TrainConfig,
        seed: int,
        device: Device,
        encoder: Encoder,
        augmenter: Augmenter | None = None,
    ) -> None:
        self.dataset = dataset
        self.config = config
        self.seed = seed
        self.device = device
        self._subsampling = encoder.subsampling
        self._context = config.context or _default_context(encoder)
        augment, distort = config.spec_augment, config.distort
        if distort and not dataset.store.config.is_log_filterbank:
            warn_unused(["train.distort"], "the features are not plain log fbank features")
            distort = None
        if config.overfit_small_batch:
            shuffled = np.random.default_rng(seed).permutation(usable)
            usable = np.sort(shuffled[:OVERFIT_UTTERANCES])
            augment = distort = augmenter = None
        self.utterances = usable
        self.sampler = make_sampler(dataset, usable, config.batch_frames, device)
        two_views = config.consistency > 0
        self.maker = BatchMaker(dataset, augment, seed, config.buffer_frames, distort, two_views, augmenter)
        workers = config.workers
        if workers is None:
            workers = min(device.default_workers, device.ranks.cores - 1)
        self._pool = WorkerPool(self.maker, workers, "loader")
        self._burst_size = 1 if workers else max(1, BURST_FRAMES // config.batch_frames)

    def plan(self, epoch: int) -> list[BatchPlan] | ChunkPlan:
        """Return the epoch's batches, one for each update. They are the same on all ranks."""
        if self.config.overfit_small_batch:
            repeated = self.sampler.in_order(self.utterances) * OVERFIT_UPDATES
            return repeated[:OVERFIT_UPDATES]
        if self.config.batching == "utterances":
            return self.sampler.shuffled(self._within_curriculum(epoch), self.seed, epoch)
        return ChunkPlan(
            self.dataset.store.frames,
            self.utterances,
            self._chunk_window(epoch),
            step=self._subsampling,
            limits=(self.config.batch_frames, self.config.buffer_frames),
            seed=(self.seed, epoch),
        )

    def _within_curriculum(self, epoch: int) -> np.ndarray:
        """Return the utterances that are short enough for this epoch."""
        store = self.dataset.store
        limit = curriculum_limit(self.config.curriculum, epoch)
        frames = store.frames[self.utterances] // store.config.rows_per_frame
        if limit < frames.min():
            raise InputError(f"train.curriculum: the shortest utterance has {frames.min()} frames. Start above that.")
        if too_long := np.count_nonzero(frames > limit):
            log.info("  epoch %d leaves out %d utterances of over %d frames (train.curriculum)", epoch, too_long, limit)
        return self.utterances[frames <= limit]

    def _chunk_window(self, epoch: int) -> ChunkWindow:
        """Return the layout of this epoch's chunks. The left context and the length make whole output frames."""
        config = self.config
        frames = 1.0
        if config.batching == "chunks":
            frames = curriculum_limit(config.curriculum, epoch) if config.curriculum else config.chunk_frames
            longest_utterance = self.dataset.store.frames.max()
            frames = min(frames, longest_utterance)
        left, right = self._context
        return ChunkWindow(_round_up(left, self._subsampling), _round_up(frames, self._subsampling), right)

    def load(self, plan: list[BatchPlan] | ChunkPlan, epoch: int, first: int = 0) -> Iterator[Update]:
        """Yield the updates of an epoch's plan, from position `first` on."""
        # The loader runs ahead of the training loop, so each has its own iterator over the batches.
        batches_to_load, batches = tee(plan[position] for position in range(first, len(plan)))
        on_host = self._pool.map((self._micro_batch_plans(batch), epoch) for batch in batches_to_load)
        on_device = self.device.feed(_in_bursts(on_host, self._burst_size))
        for batch, micro_batches in zip(batches, on_device, strict=True):
            targets = self._count_targets(batch)
            size_stats = self._size_stats(batch, targets, micro_batches)
            yield Update(micro_batches, self._micro_batch_plans(batch), targets, size_stats)

    def _count_targets(self, batch: BatchPlan) -> int:
        """Return the number of the main head's labels in a batch, over all ranks."""
        labels = self.dataset.main_labels
        counts = labels.counts[batch.utterances]  # [rows]
        if batch.window and batch.starts is not None and labels.subsampling:
            # A chunk has only the labels that lie both in its window and in its utterance.
            first = batch.starts // labels.subsampling
            end = (batch.starts + batch.window.frames) // labels.subsampling
            counts = end.clip(0, counts) - first.clip(0, counts)
        return int(counts.sum())

    def _micro_batch_plans(self, batch: BatchPlan) -> list[BatchPlan]:
        """Return this rank's share of a batch, split into micro-batches."""
        ranks = self.device.ranks
        all_parts = batch.split(ranks.size * self.config.micro_batches, self.device.row_multiple)
        own_parts = all_parts[ranks.rank :: ranks.size]
        if batch.shape:  # with fixed shapes, an empty part is padded like any other
            return own_parts
        non_empty = [part for part in own_parts if len(part.utterances)]
        # A rank with nothing to do still gets one empty batch, since the others wait for its gradients.
        return non_empty or own_parts[:1]

    def _size_stats(self, batch: BatchPlan, targets: int, micro_batches: MicroBatches) -> dict[str, Stat]:
        """Return the statistics of throughput, padding and batch size."""
        padded_frames = sum(host_batch.features[:, :, 0].size for host_batch, _ in micro_batches)
        real_frames = sum(int(host_batch.lengths.sum()) for host_batch, _ in micro_batches)
        if batch.window:  # context counts as padding
            frames_with_context = sum(batch.window)
            real_frames = real_frames * batch.window.frames // frames_with_context
        views = 2 if self.maker.two_views else 1
        seconds = real_frames / views * self.dataset.store.config.frame_shift / 1000
        stats: dict[str, Stat] = {
            "audio_per_second": Rate(seconds),
            "padding": Mean(padded_frames - real_frames, padded_frames),
        }
        if self.device.ranks.is_first:  # these describe the whole update, so only one rank reports them
            stats["wps"] = Rate(targets)  # targets per second
            stats["ups"] = Rate(1)  # updates per second
            stats["wpb"] = Mean(targets)  # targets per batch
            stats["bsz"] = Mean(len(batch.utterances))  # rows per batch
        return stats

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._pool.__exit__()
