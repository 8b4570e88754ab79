"""Metrics as sums and counts, which stay on the device until they are asked for."""

from typing import TYPE_CHECKING, Any

from asrpipe.metrics.stats import Max, Mean, Min, Rate, Stat, Total

if TYPE_CHECKING:
    from asrpipe.metrics.accumulator import Accumulator

__all__ = ["Accumulator", "Max", "Mean", "Min", "Rate", "Stat", "Total"]


def __getattr__(name: str) -> Any:
    # On demand, so that the metric workers of this package start without torch.
    if name == "Accumulator":
        from asrpipe.metrics.accumulator import Accumulator

        return Accumulator
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
