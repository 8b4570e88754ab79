"""All that differs between cpu, cuda and xla. The base class is the CPU."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from asrpipe.data.batching import HostBatch
from asrpipe.devices.ranks import Ranks
from asrpipe.memory import keep_freed_memory
from asrpipe.models.batch import ModelBatch

CPU_INFO = Path("/proc/cpuinfo")
PRECISIONS = {"bf16": torch.bfloat16, "fp16": torch.float16}

Loaded = list[tuple[HostBatch, ModelBatch]]


class Device:
    default_workers = 0  # the cores are busy training
    needs_fixed_shapes = False
    row_multiple = 1
    adamw_options: ClassVar[dict[str, Any]] = {"fused": True}

    def __init__(self, ranks: Ranks, precision: str = "fp32") -> None:
        self.ranks, self._precision = ranks, precision
        self.torch = torch.device("cpu")

    def __str__(self) -> str:
        return f"cpu, {torch.get_num_threads()} thread(s)"

    @cached_property
    def precision(self) -> str:
        if self._precision == "auto":
            return "bf16" if self._has_bf16() else "fp32"
        return self._precision

    def _has_bf16(self) -> bool:
        """In hardware: where it is emulated, it is much slower than fp32."""
        return CPU_INFO.exists() and "avx512_bf16" in CPU_INFO.read_text()

    @property
    def muon_dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.precision == "bf16" else torch.float32

    @contextmanager
    def in_use(self, threads: int) -> Iterator[None]:
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        keep_freed_memory()
        try:
            yield
        finally:
            torch.set_num_threads(before)

    def seed(self, *sources: int) -> None:
        self._seed(int(np.random.SeedSequence(sources).generate_state(1)[0]))

    def _seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)

    def put(self, batch: HostBatch) -> ModelBatch:
        arrays: Any = batch
        return ModelBatch(arrays.features, arrays.lengths, arrays.labels, batch.window).map(torch.as_tensor)

    def feed(self, steps: Iterable[list[HostBatch]]) -> Iterator[Loaded]:
        """Each step's micro-batches, on the host and on the device."""
        return ([(batch, self.put(batch)) for batch in batches] for batches in steps)

    def scalar(self, value: float) -> Tensor | float:
        """A number that changes from step to step."""
        return value

    def autocast(self) -> AbstractContextManager[Any]:
        if self.precision == "fp32":
            return nullcontext()
        return torch.autocast(self.torch.type, PRECISIONS[self.precision])

    def parallel(self, model: nn.Module) -> nn.Module:
        if self.ranks.size == 1:
            return model
        wrapped = DistributedDataParallel(model)
        wrapped.register_comm_hook(None, _mean_in_rank_order)
        return wrapped

    def gradient_sync(self, model: nn.Module, wanted: bool) -> AbstractContextManager[Any]:
        return model.no_sync() if isinstance(model, DistributedDataParallel) and not wanted else nullcontext()

    def norm(self, tensors: list[Tensor]) -> Tensor:
        return nn.utils.get_total_norm(tensors, foreach=True)

    def clear_gradients(self, model: nn.Module) -> None:
        model.zero_grad()

    def launch(self) -> None:
        """Run what has been traced, on a device that traces."""

    def wait(self) -> None:
        """Until the device is idle. For timing only."""

    def is_out_of_memory(self, error: RuntimeError) -> bool:
        return isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error)

    def counters(self) -> dict[str, int]:
        """Running counts of what `train.diagnose` reports, where the device keeps them."""
        return {}


def _mean_in_rank_order(state: None, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    """An all-reduce rounds by a value's place in its bucket, and DDP moves values after a process's first step.

    Adding in rank order gives a resumed run the same bits.
    """
    parts = [torch.empty_like(bucket.buffer()) for _ in range(dist.get_world_size())]

    def mean(gathered: torch.futures.Future[Any]) -> Tensor:
        gathered.wait()
        return sum(parts[1:], parts[0]) / len(parts)

    return dist.all_gather(parts, bucket.buffer(), async_op=True).get_future().then(mean)
