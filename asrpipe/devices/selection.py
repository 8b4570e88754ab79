"""From the `device` key to a Device."""

import os
from importlib.util import find_spec

import torch

from asrpipe.config.experiment import known_device
from asrpipe.devices.base import Device
from asrpipe.devices.cuda import Cuda
from asrpipe.devices.ranks import Ranks
from asrpipe.errors import InputError


def check_device(name: str, processes: int = 1) -> str:
    """The name with `auto` resolved, if that many local processes can use the device."""
    try:
        known_device(name)
    except ValueError as error:
        raise InputError(f"device: {error}") from None
    if name == "auto":
        wants_xla = os.environ.get("PJRT_DEVICE") and find_spec("torch_xla")
        name = "xla" if wants_xla else "cuda" if torch.cuda.is_available() else "cpu"
    if name == "xla" and not find_spec("torch_xla"):
        raise InputError("device: xla needs torch-xla. In asrpipe's checkout, run: pip install '.[xla]'")
    if name == "xla" and processes > 1:
        raise InputError("device: on xla, one process drives all devices. Use train.processes=1, without torchrun.")
    if name.startswith("cuda") and (needed := int(name[5:] or 0) + processes) > torch.cuda.device_count():
        raise InputError(
            f"device: {name} with {processes} process(es) needs {needed} GPU(s), but PyTorch sees "
            f"{torch.cuda.device_count()}. Use device=cpu, or fewer train.processes."
        )
    return name


def open_device(name: str, ranks: Ranks, precision: str = "fp32") -> Device:
    name = check_device(name, ranks.local_size)
    if name == "xla":
        from asrpipe.devices.xla import Xla

        return Xla(ranks, precision)
    return Device(ranks, precision) if name == "cpu" else Cuda(ranks, precision, first_gpu=int(name[5:] or 0))
