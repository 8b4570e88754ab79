"""One accumulator for training, validation and evaluation, on every device."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch.distributed as dist
from torch import Tensor

from asrpipe.errors import check_version
from asrpipe.metrics.device_tally import DeviceTally
from asrpipe.metrics.stats import Max, Mean, Min, Rate, Stat, Total
from asrpipe.metrics.tally import Cell, Kind, Tally

STATE_VERSION = 1
_KIND_OF_STAT: dict[type, Kind] = {Total: "sum", Rate: "rate", Min: "min", Max: "max"}


class Accumulator:
    """A collector of metrics that pools sums and counts without reading the device, and divides once, when flushed.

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
        self._stat_types: dict[str, type] = {}
        self._reset_pending(time.monotonic())

    def _reset_pending(self, now: float) -> None:
        """Empty the tallies that hold what has been added, but has not yet been moved into the windows."""
        self._on_device = DeviceTally()
        self._on_host = Tally()
        self._pending_since = now

    def add(self, stats: Mapping[str, Stat], when: Tensor | None = None) -> None:
        """Add stats without waiting for the device.

        If the boolean tensor `when` is false, nothing counts, not even a NaN.
        """
        for_device = []
        for key, stat in stats.items():
            self._check_type(key, stat)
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

    def _check_type(self, key: str, stat: Stat) -> None:
        """A key's first stat fixes the type of all its later ones."""
        if not isinstance(stat, Stat) or self._stat_types.setdefault(key, type(stat)) is not type(stat):
            raise TypeError(f"'{key}' must always be the same one of Mean, Total, Rate, Min and Max; got {stat!r}")

    def flush(self, window: str | None = None) -> dict[str, float]:
        """Return the values of a window, by default the innermost, and reset it and the windows inside it.

        This costs one transfer from the device and, with a group, one exchange between the ranks.
        """
        names = list(self._windows)
        if window is not None and window not in names:
            raise KeyError(f"there is no window '{window}', only {', '.join(names)}")
        self._synchronize()
        position = names.index(window) if window else 0
        values = self._windows[names[position]].values()
        for name in names[: position + 1]:
            self._windows[name] = Tally()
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
            self._pending_since += time.monotonic() - start

    def state_dict(self) -> dict[str, Any]:
        """The state as plain Python values, which are the same on every rank."""
        self._synchronize()
        windows = {}
        for name, tally in self._windows.items():
            cells = [[cell.key, cell.kind, value] for cell, value in tally.cells.items()]
            windows[name] = {"seconds": tally.seconds, "cells": cells}
        return {"version": STATE_VERSION, "windows": windows}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        check_version(state["version"], STATE_VERSION, "the accumulator's state")
        for name, window in state["windows"].items():
            cells = {Cell(key, kind): value for key, kind, value in window["cells"]}
            self._windows[name] = Tally(cells, window["seconds"])
        self._reset_pending(time.monotonic())

    def _synchronize(self) -> None:
        """Move all that was added, on all ranks, into every window."""
        local = self._on_host
        for cell, value in self._on_device.read():
            local.add(cell, value)
        now = time.monotonic()
        local.seconds = now - self._pending_since
        self._reset_pending(now)

        rank_tallies = self._all_gather(local)
        for window in self._windows.values():
            window.seconds += max(tally.seconds for tally in rank_tallies)
            for tally in rank_tallies:
                for cell, value in tally.cells.items():
                    window.add(cell, value)

    def _all_gather(self, local: Tally) -> list[Tally]:
        """Every rank's tally. They travel as objects, not tensors, since ranks need not have the same keys."""
        if self._group is None:
            return [local]
        tallies = [Tally() for _ in range(dist.get_world_size(self._group))]
        dist.all_gather_object(tallies, local, self._group)
        return tallies


def _cells(key: str, stat: Stat) -> list[tuple[Cell, Any]]:
    """The cells that a stat adds to, each with its value."""
    if isinstance(stat, Mean):
        return [(Cell(key, "total"), stat.total), (Cell(key, "count"), stat.count)]
    return [(Cell(key, _KIND_OF_STAT[type(stat)]), stat.value)]
