"""XLA traces and compiles. Whatever changes from step to step must reach it as data, in one of a few shapes."""

from typing import Any, ClassVar

import torch
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as xla_metrics
import torch_xla.distributed.spmd as spmd
import torch_xla.runtime as runtime
from torch import Tensor, nn
from torch_xla.backends import get_mat_mul_precision, set_mat_mul_precision

from asrpipe.data.batching import HostBatch
from asrpipe.devices.base import Device
from asrpipe.devices.ranks import Ranks
from asrpipe.errors import InputError
from asrpipe.models.batch import ModelBatch


class Xla(Device):
    """All the XLA devices of this machine, such as the cores of a TPU, driven by one process."""

    default_workers = 4
    needs_fixed_shapes = True
    adamw_options: ClassVar[dict[str, Any]] = {"capturable": True, "foreach": False}

    def __init__(self, ranks: Ranks, precision: str = "fp32") -> None:
        super().__init__(ranks, precision)
        if precision == "fp16":
            raise InputError("train.precision: XLA has no fp16 autocast. Use bf16.")
        self.row_multiple = runtime.global_runtime_device_count()
        self._mesh = None
        if self.row_multiple > 1:  # the rows of each batch are spread over the devices
            if not runtime.is_spmd():
                runtime.use_spmd()
            self._mesh = spmd.Mesh(list(range(self.row_multiple)), (self.row_multiple,), ("rows",))
        if runtime.device_type() == "CPU":
            self.default_workers = 0
        elif self.precision == "fp32" and get_mat_mul_precision() != "highest":
            set_mat_mul_precision("highest")  # a TPU would otherwise round the factors of each product to bf16
        self.torch = torch_xla.device()

    def __str__(self) -> str:
        return f"xla, {self.row_multiple} {runtime.device_type()} device(s)"

    def _has_bf16(self) -> bool:
        return bool(runtime.device_type() == "TPU")

    def _seed(self, seed: int) -> None:
        super()._seed(seed)
        torch_xla.manual_seed(seed)

    def put(self, batch: HostBatch) -> ModelBatch:
        return super().put(batch).map(self._send)

    def _send(self, tensor: Tensor) -> Tensor:
        tensor = tensor.to(self.torch)
        if self._mesh:
            unsharded_axes = (None,) * (tensor.dim() - 1)
            spmd.mark_sharding(tensor, self._mesh, ("rows", *unsharded_axes))
        return tensor

    def scalar(self, value: float) -> Tensor:
        return torch.tensor([value]).to(self.torch)[0]  # a bare 0 or 1 would become a constant of the graph

    def norm(self, tensors: list[Tensor]) -> Tensor:
        return torch.stack([tensor.square().sum() for tensor in tensors]).sum().sqrt()

    def clear_gradients(self, model: nn.Module) -> None:
        model.zero_grad(set_to_none=False)  # so that a first micro-batch is the same graph as a later one

    def launch(self) -> None:
        torch_xla.sync()

    def wait(self) -> None:
        self.launch()
        xm.wait_device_ops()

    def is_out_of_memory(self, error: RuntimeError) -> bool:
        return False  # the failure comes later, from a graph that has already replaced its inputs

    def counters(self) -> dict[str, int]:
        # An operation that XLA lacks falls back to the CPU, and is counted under its ATen name.
        fallbacks = {name: xla_metrics.counter_value(name) for name in xla_metrics.counter_names() if "aten::" in name}
        return {
            "compiles": _times_recorded("CompileTime"),
            "transfers": _times_recorded("TransferFromDeviceTime"),
            **fallbacks,
        }


def _times_recorded(metric: str) -> int:
    data = xla_metrics.metric_data(metric)  # (count, total, samples), or None if it was never recorded
    return data[0] if data else 0
