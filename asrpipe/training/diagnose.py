"""`train.diagnose`: where each phase of the step spends its time, and what in it makes the device wait."""

import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from asrpipe.devices.base import Device
from asrpipe.markdown import table

PHASES = ("data", "forward", "backward", "optimizer", "logging")

_READS = {"item", "tolist", "numpy", "cpu", "equal", "allclose", "is_nonzero"}
_READS |= {f"__{name}__" for name in ("bool", "int", "float", "index", "array", "format", "repr", "contains")}
_SIZED_BY_VALUES = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"}
_TORCH = str(Path(torch.__file__).parent)


class HostReads(TorchFunctionMode):
    """Counts, by line of source, the calls that need a tensor's values on the host. It works on the CPU too."""

    def __init__(self) -> None:
        super().__init__()
        self.places: Counter[str] = Counter()

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _READS or name in _SIZED_BY_VALUES or (name == "__getitem__" and _has_mask(args[1])):
            frame = sys._getframe(1)
            while frame.f_back and frame.f_code.co_filename.startswith(_TORCH):
                frame = frame.f_back
            self.places[f"{name.strip('_')} at {Path(frame.f_code.co_filename).name}:{frame.f_lineno}"] += 1
        return func(*args, **(kwargs or {}))


def _has_mask(index: object) -> bool:
    parts = index if isinstance(index, tuple) else (index,)
    return any(isinstance(part, Tensor) and part.dtype == torch.bool for part in parts)


class Probe:
    """The probe of an ordinary run, which measures nothing."""

    def phase(self, name: str) -> AbstractContextManager[None]:
        return nullcontext()

    def report(self) -> str:
        return ""


class Diagnosis(Probe):
    def __init__(self, device: Device) -> None:
        self._device = device
        self._seconds: dict[str, float] = defaultdict(float)
        self._reads: dict[str, Counter[str]] = defaultdict(Counter)
        self._counters: dict[str, Counter[str]] = defaultdict(Counter)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start, counters = time.perf_counter(), Counter(self._device.counters())
        with HostReads() as reads:
            yield
        self._device.wait()
        self._seconds[name] += time.perf_counter() - start
        self._reads[name] += reads.places
        self._counters[name] += Counter(self._device.counters()) - counters

    def report(self) -> str:
        """Of all that happened since the last report."""
        rows = []
        for phase in PHASES:
            seconds = self._seconds.pop(phase, 0)
            reads, counters = self._reads.pop(phase, Counter()), self._counters.pop(phase, Counter())
            compiles, transfers = counters.pop("compiles", 0), counters.pop("transfers", 0)
            causes = ", ".join(f"{cause} ({count})" for cause, count in (reads + counters).most_common(4))
            rows.append([phase, f"{seconds:.3f}", reads.total() or transfers, compiles, counters.total(), causes])
        return table(["phase", "seconds", "host reads", "compiles", "fallbacks", "causes"], rows)
