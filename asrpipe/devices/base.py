"""The Device class, which is the CPU and also the base of the other devices."""

import warnings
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
AUTOCAST_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}

# The micro-batches of one update, each as its arrays on the host and its tensors on the device.
MicroBatches = list[tuple[HostBatch, ModelBatch]]


class Device:
    """The hardware that a model runs on. This class is the CPU, and subclasses override what differs for theirs."""

    default_workers = 0  # processes that load batches; on the CPU, the cores are busy training
    needs_fixed_shapes = False  # whether batches must be padded to one of a few shapes
    row_multiple = 1  # the rows of a batch with a fixed shape are a multiple of this
    adamw_options: ClassVar[dict[str, Any]] = {"fused": True}

    def __init__(self, ranks: Ranks, precision: str = "fp32") -> None:
        self.ranks = ranks
        self._precision = precision
        self.torch = torch.device("cpu")

    def __str__(self) -> str:
        return f"cpu, {torch.get_num_threads()} thread(s)"

    @cached_property
    def precision(self) -> str:
        """The precision of the forward pass, with `auto` resolved."""
        if self._precision == "auto":
            return "bf16" if self._has_bf16() else "fp32"
        return self._precision

    def _has_bf16(self) -> bool:
        """Tell whether the hardware has bf16. Where it is only emulated, it is much slower than fp32."""
        return CPU_INFO.exists() and "avx512_bf16" in CPU_INFO.read_text()

    @property
    def muon_dtype(self) -> torch.dtype:
        """The dtype in which Muon orthogonalises its updates."""
        return torch.bfloat16 if self.precision == "bf16" else torch.float32

    @contextmanager
    def in_use(self, threads: int) -> Iterator[None]:
        """Set the process up for computing, with this many CPU threads until the block ends."""
        previous_threads = torch.get_num_threads()
        torch.set_num_threads(threads)
        keep_freed_memory()
        try:
            yield
        finally:
            torch.set_num_threads(previous_threads)

    def seed(self, *sources: int) -> None:
        """Seed torch's generators from several numbers, such as the run's seed, the step and the rank."""
        [seed] = np.random.SeedSequence(sources).generate_state(1)
        self._seed(int(seed))

    def _seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)

    def put(self, batch: HostBatch) -> ModelBatch:
        """Return the batch as tensors on this device."""
        arrays: Any = batch  # the ModelBatch holds NumPy arrays until they are mapped
        return ModelBatch(arrays.features, arrays.lengths, arrays.labels, batch.window).map(torch.as_tensor)

    def feed(self, steps: Iterable[list[HostBatch]]) -> Iterator[MicroBatches]:
        """Yield each step's micro-batches, both on the host and on the device."""
        return ([(batch, self.put(batch)) for batch in batches] for batches in steps)

    def scalar(self, value: float) -> Tensor | float:
        """Return a number that changes from step to step, in a form that causes no recompilation."""
        return value

    def autocast(self) -> AbstractContextManager[Any]:
        if self.precision == "fp32":
            return nullcontext()
        return torch.autocast(self.torch.type, AUTOCAST_DTYPES[self.precision])

    def parallel(self, model: nn.Module) -> nn.Module:
        """Return the model, wrapped for data-parallel training if there are several ranks."""
        if self.ranks.size == 1:
            return model
        # Convolutions over channels-last images give such gradients, which only costs DDP a copy of some small tensors.
        warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
        wrapped = DistributedDataParallel(model)
        wrapped.register_comm_hook(None, _mean_in_rank_order)
        return wrapped

    def gradient_sync(self, model: nn.Module, wanted: bool) -> AbstractContextManager[Any]:
        """Return a context in which a backward pass averages the gradients over the ranks only if that is `wanted`."""
        if isinstance(model, DistributedDataParallel) and not wanted:
            return model.no_sync()
        return nullcontext()

    def norm(self, tensors: list[Tensor]) -> Tensor:
        """Return the 2-norm of all the tensors together."""
        return nn.utils.get_total_norm(tensors, foreach=True)

    def clear_gradients(self, model: nn.Module) -> None:
        model.zero_grad()

    def launch(self) -> None:
        """Run what has been traced, on a device that traces."""

    def wait(self) -> None:
        """Wait until the device is idle. This is needed only for timing."""

    def is_out_of_memory(self, error: RuntimeError) -> bool:
        return isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error)

    def counters(self) -> dict[str, int]:
        """Return the running counts that `train.diagnose` reports, if the device keeps any."""
        return {}


def _mean_in_rank_order(state: None, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    """Average a bucket of gradients over the ranks, adding in rank order so that a resumed run gets the same bits.

    DDP's own all-reduce rounds by a value's place in its bucket, and DDP moves values after a process's first step.
    """
    per_rank = [torch.empty_like(bucket.buffer()) for _ in range(dist.get_world_size())]

    def mean(gathered: torch.futures.Future[Any]) -> Tensor:
        gathered.wait()
        return sum(per_rank[1:], per_rank[0]) / len(per_rank)

    gathering = dist.all_gather(per_rank, bucket.buffer(), async_op=True)
    return gathering.get_future().then(mean)
