"""The device for NVIDIA GPUs."""

from collections.abc import Iterable, Iterator

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from asrpipe.data.batching import HostBatch
from asrpipe.devices.base import Device, MicroBatches
from asrpipe.devices.ranks import Ranks
from asrpipe.models.batch import ModelBatch
from asrpipe.workers import map_in_threads


class Cuda(Device):
    """One NVIDIA GPU. The ranks on a machine take consecutive GPUs, starting at `first_gpu`."""

    default_workers = 4

    def __init__(self, ranks: Ranks, precision: str = "fp32", first_gpu: int = 0) -> None:
        super().__init__(ranks, precision)
        self.torch = torch.device("cuda", first_gpu + ranks.local_rank)
        torch.cuda.set_device(self.torch)
        # On recent GPUs, PyTorch prefers cuDNN's attention, which stalls to plan for each new shape of a batch.
        torch.backends.cuda.enable_cudnn_sdp(False)

    def __str__(self) -> str:
        return f"{self.torch} ({torch.cuda.get_device_name(self.torch)})"

    def _has_bf16(self) -> bool:
        return torch.cuda.is_bf16_supported(including_emulation=False)

    @property
    def muon_dtype(self) -> torch.dtype:
        return torch.bfloat16 if self._has_bf16() else torch.float32

    def _seed(self, seed: int) -> None:
        super()._seed(seed)
        torch.cuda.manual_seed(seed)

    def put(self, batch: HostBatch) -> ModelBatch:
        return self._send(self._pin(batch))

    def feed(self, steps: Iterable[list[HostBatch]]) -> Iterator[MicroBatches]:
        """Yield each step's micro-batches. Pinning their memory is a copy, so one thread does it ahead of time."""
        for pinned in map_in_threads(self._pin_all, steps, 1):
            yield [(batch, self._send(tensors)) for batch, tensors in pinned]

    def _pin_all(self, batches: list[HostBatch]) -> list[tuple[HostBatch, ModelBatch]]:
        return [(batch, self._pin(batch)) for batch in batches]

    def _pin(self, batch: HostBatch) -> ModelBatch:
        with torch.cuda.device(self.torch):
            return super().put(batch).map(torch.Tensor.pin_memory)

    def _send(self, pinned: ModelBatch) -> ModelBatch:
        return pinned.map(lambda tensor: tensor.to(self.torch, non_blocking=True))

    def parallel(self, model: nn.Module) -> nn.Module:
        if self.ranks.size == 1:
            return model
        gpu_group = dist.new_group(backend="nccl")  # the default group is gloo, on the host
        return DistributedDataParallel(model, device_ids=[self.torch], process_group=gpu_group)

    def wait(self) -> None:
        torch.cuda.synchronize(self.torch)
