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
from asrpipe.models.ctc import scaled_ctc

PHASES = ("data", "forward", "backward", "optimizer", "logging")

# The tensor functions that need values on the host: to return them, to convert them, or to size their result.
_VALUE_READS = {"item", "tolist", "numpy", "cpu", "equal", "allclose", "is_nonzero", "__contains__"}
_CONVERSIONS = {"__bool__", "__int__", "__float__", "__index__", "__array__", "__format__", "__repr__"}
_SIZED_BY_VALUES = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"}
_HOST_READS = _VALUE_READS | _CONVERSIONS | _SIZED_BY_VALUES

_TORCH_FOLDER = str(Path(torch.__file__).parent)
_CAUSES_SHOWN = 4


class HostReads(TorchFunctionMode):
    """A context that counts, by line of source, the calls that need a tensor's values on the host.

    It works on the CPU too, where such a call costs nothing.
    """

    def __init__(self) -> None:
        super().__init__()
        self.places: Counter[str] = Counter()

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        is_masked_index = name == "__getitem__" and _has_mask(args[1])
        if name in _HOST_READS or is_masked_index:
            caller = sys._getframe(1)
            while caller.f_back and caller.f_code.co_filename.startswith(_TORCH_FOLDER):
                caller = caller.f_back
            if caller.f_code is not scaled_ctc.__code__:  # only the CPU runs that one
                file_name = Path(caller.f_code.co_filename).name
                self.places[f"{name.strip('_')} at {file_name}:{caller.f_lineno}"] += 1
        return func(*args, **(kwargs or {}))


def _has_mask(index: object) -> bool:
    parts = index if isinstance(index, tuple) else (index,)
    return any(isinstance(part, Tensor) and part.dtype == torch.bool for part in parts)


class StepProfiler:
    """A profiler for the phases of a training step. This base class, which ordinary runs use, measures nothing."""

    def phase(self, name: str) -> AbstractContextManager[None]:
        """Return a context whose work counts towards one of the PHASES."""
        return nullcontext()

    def report(self) -> str:
        """Return a table of what was measured since the last report, or an empty text if nothing is measured."""
        return ""


class DiagnosingProfiler(StepProfiler):
    """The probe of `train.diagnose`, which records each phase's time, host reads, compiles and CPU fallbacks."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._seconds: dict[str, float] = defaultdict(float)
        self._reads: dict[str, Counter[str]] = defaultdict(Counter)
        self._counters: dict[str, Counter[str]] = defaultdict(Counter)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        counters_before = Counter(self._device.counters())
        with HostReads() as reads:
            yield
        self._device.wait()
        self._seconds[name] += time.perf_counter() - start
        self._reads[name] += reads.places
        self._counters[name] += Counter(self._device.counters()) - counters_before

    def report(self) -> str:
        rows = []
        for phase in PHASES:
            seconds = self._seconds.pop(phase, 0)
            reads = self._reads.pop(phase, Counter())
            counters = self._counters.pop(phase, Counter())
            compiles = counters.pop("compiles", 0)
            transfers = counters.pop("transfers", 0)
            fallbacks = counters  # all the other counters are of operations that fell back to the CPU
            main_causes = (reads + fallbacks).most_common(_CAUSES_SHOWN)
            causes = ", ".join(f"{cause} ({count})" for cause, count in main_causes)
            rows.append([phase, f"{seconds:.3f}", reads.total() or transfers, compiles, fallbacks.total(), causes])
        return table(["phase", "seconds", "host reads", "compiles", "fallbacks", "causes"], rows)
