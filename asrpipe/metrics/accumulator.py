"""One accumulator for training, validation and evaluation, on every device."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch.distributed as dist
from torch import Tensor

from asrpipe.errors import check_version
from asrpipe.metrics.pending import Pending
from asrpipe.metrics.stats import Max, Mean, Min, Rate, Stat, Total
from asrpipe.metrics.tally import Cell, Kind, Tally

STATE_VERSION = 1
_KINDS: dict[type, Kind] = {Total: "sum", Rate: "rate", Min: "min", Max: "max"}


class Accumulator:
    """Pools sums and counts without reading the device, and divides once, when flushed.

    Args:
        windows: Names of nested windows, innermost first. Each sees everything that is added.
        derived: Values computed from the others at a flush. One whose inputs are missing is left out.
        group: A process group to pool over. Then all its ranks must call `flush` and `state_dict` together.
    """

    def __init__(
        self,
        windows: Sequence[str] = ("interval", "epoch"),
        derived: Mapping[str, Callable[[Mapping[str, float]], float]] | None = None,
        group: "dist.ProcessGroup | None" = None,
    ) -> None:
        self._windows = {name: Tally() for name in windows}
        self._derived = dict(derived or {})
        self._group = group
        self._types: dict[str, type] = {}
        self._on_device, self._on_host = Pending(), Tally()
        self._clock = time.monotonic()

    def add(self, stats: Mapping[str, Stat], when: Tensor | None = None) -> None:
        """Never waits for the device. If the boolean tensor `when` is false, nothing counts, not even a NaN."""
        for_device = []
        for key, stat in stats.items():
            if not isinstance(stat, Stat) or self._types.setdefault(key, type(stat)) is not type(stat):
                raise TypeError(f"'{key}' must always be the same one of Mean, Total, Rate, Min and Max; got {stat!r}")
            if isinstance(stat, Mean) and stat.groups is not None:
                self._on_device.add_groups(key, stat, stat.groups, when)
                continue
            for cell, value in _cells(key, stat):
                if isinstance(value, Tensor) and value.numel() != 1:
                    raise ValueError(f"'{key}' has the shape {tuple(value.shape)}. Sum it, or name groups for its rows")
                if isinstance(value, Tensor) or when is not None:
                    for_device.append((cell, value))
                else:
                    self._on_host.add(cell, float(value))
        self._on_device.add(for_device, when)

    def flush(self, window: str | None = None) -> dict[str, float]:
        """The values of a window (by default the innermost), which then starts afresh with those inside it.

        This costs one transfer from the device and, with a group, one exchange between the ranks.
        """
        names = list(self._windows)
        if window is not None and window not in names:
            raise KeyError(f"there is no window '{window}', only {', '.join(names)}")
        self._settle()
        position = names.index(window) if window else 0
        values = self._windows[names[position]].values()
        self._windows |= {name: Tally() for name in names[: position + 1]}
        for key, derive in self._derived.items():
            with suppress(KeyError, ZeroDivisionError):
                values[key] = derive(values)
        return values

    @contextmanager
    def paused(self) -> Iterator[None]:
        """The time spent in this block does not count towards rates."""
        start = time.monotonic()
        try:
            yield
        finally:
            self._clock += time.monotonic() - start

    def state_dict(self) -> dict[str, Any]:
        """Plain Python values, the same on every rank."""
        self._settle()
        windows = {
            name: {"seconds": tally.seconds, "cells": [[*cell, value] for cell, value in tally.cells.items()]}
            for name, tally in self._windows.items()
        }
        return {"version": STATE_VERSION, "windows": windows}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        check_version(state["version"], STATE_VERSION, "the accumulator's state")
        for name, window in state["windows"].items():
            self._windows[name] = Tally(
                {Cell(key, kind): value for key, kind, value in window["cells"]}, window["seconds"]
            )
        self._on_device, self._on_host, self._clock = Pending(), Tally(), time.monotonic()

    def _settle(self) -> None:
        """Move all that was added, on all ranks, into every window."""
        mine = self._on_host
        for cell, value in self._on_device.read():
            mine.add(cell, value)
        now = time.monotonic()
        mine.seconds, self._clock = now - self._clock, now
        self._on_device, self._on_host = Pending(), Tally()
        ranks = [mine]
        if self._group is not None:
            # Gathered by name, since ranks need not have the same keys or groups.
            ranks *= dist.get_world_size(self._group)
            dist.all_gather_object(ranks, mine, self._group)
        for tally in self._windows.values():
            tally.seconds += max(rank.seconds for rank in ranks)
            for rank in ranks:
                for cell, value in rank.cells.items():
                    tally.add(cell, value)


def _cells(key: str, stat: Stat) -> list[tuple[Cell, Any]]:
    if isinstance(stat, Mean):
        return [(Cell(key, "total"), stat.total), (Cell(key, "count"), stat.count)]
    return [(Cell(key, _KINDS[type(stat)]), stat.value)]
