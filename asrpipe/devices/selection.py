"""Turns the config's `device` key into a Device."""

import os
from importlib.util import find_spec

import torch

from asrpipe.config.experiment import known_device
from asrpipe.devices.base import Device
from asrpipe.devices.cuda import Cuda
from asrpipe.devices.ranks import Ranks
from asrpipe.errors import InputError
from asrpipe.progress import log

_UNUSABLE_GPU = (
    f"there is a GPU, but this PyTorch cannot use it. Most likely its driver is too old for CUDA {torch.version.cuda}. "
    "Update the driver, or install a PyTorch for the version of CUDA that nvidia-smi shows."
)


def check_device(name: str, processes: int = 1) -> str:
    """Return the name with `auto` resolved. Raise an InputError unless that many local processes can use it."""
    try:
        known_device(name)
    except ValueError as error:
        raise InputError(f"device: {error}") from None
    if name == "auto":
        name = _default_device()
    if name == "xla" and not find_spec("torch_xla"):
        raise InputError("device: xla needs torch-xla. In asrpipe's checkout, run: pip install '.[xla]'")
    if name == "xla" and processes > 1:
        raise InputError("device: on xla, one process drives all devices. Use train.processes=1, without torchrun.")
    if name.startswith("cuda"):
        if _has_unusable_gpu():
            raise InputError(f"device: {_UNUSABLE_GPU}")
        needed = _first_gpu(name) + processes
        available = torch.cuda.device_count()
        if needed > available:
            raise InputError(
                f"device: {name} with {processes} process(es) needs {needed} GPU(s), but PyTorch sees "
                f"{available}. Use device=cpu, or fewer train.processes."
            )
    return name


def open_device(name: str, ranks: Ranks, precision: str = "fp32") -> Device:
    name = check_device(name, ranks.local_size)
    if name == "xla":
        from asrpipe.devices.xla import Xla

        return Xla(ranks, precision)
    if name == "cpu":
        return Device(ranks, precision)
    return Cuda(ranks, precision, _first_gpu(name))


def _default_device() -> str:
    if os.environ.get("PJRT_DEVICE") and find_spec("torch_xla"):
        return "xla"
    if _has_unusable_gpu():
        log.warning("the CPU is used, since %s", _UNUSABLE_GPU)
    return "cuda" if torch.cuda.is_available() else "cpu"


def _has_unusable_gpu() -> bool:
    """PyTorch counts GPUs without starting CUDA, so it also counts those that it cannot start."""
    return torch.cuda.device_count() > 0 and not torch.cuda.is_available()


def _first_gpu(name: str) -> int:
    """Return the N of `cuda:N`, or 0 for plain `cuda`."""
    _, _, index = name.partition(":")
    return int(index or 0)
