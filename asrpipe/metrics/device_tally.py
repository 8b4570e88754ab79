"""The device's side of the accumulator: running values that nothing reads until a flush."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from asrpipe.metrics.stats import Mean
from asrpipe.metrics.tally import EMPTY_EXTREME, Cell, Kind

_COMBINE = {"min": torch.minimum, "max": torch.maximum}  # the other kinds are added
_INITIAL_GROUP_CAPACITY = 64


@dataclass
class _GroupSums:
    """The running total and count of each group of one Mean."""

    sums: Tensor  # [capacity, 2]
    row_of_group: dict[str, int] = field(default_factory=dict)


class DeviceTally:
    """Running sums, minima and maxima that stay in tensors, so that adding to them never waits for the device."""

    def __init__(self) -> None:
        self._vectors: dict[tuple[tuple[Cell, ...], torch.device], Tensor] = {}  # each has an element for each cell
        self._groups: dict[str, _GroupSums] = {}

    def add(self, values: Sequence[tuple[Cell, Tensor | float]], when: Tensor | None) -> None:
        """Add each value to its cell, unless `when` is false.

        Values with the same reduction, dtype and device are stacked, so the number of kernels does not grow with the
        number of keys. Plain numbers come here only with a `when`, whose device they go to.
        """
        stacks: dict[tuple[Kind, object], list[tuple[Cell, Tensor | float]]] = defaultdict(list)
        for cell, value in values:
            reduction = cell.kind if cell.kind in EMPTY_EXTREME else "sum"
            tensor_type = (value.dtype, value.device) if isinstance(value, Tensor) else None
            stacks[reduction, tensor_type].append((cell, value))
        for (reduction, stack_type), members in stacks.items():
            cells, scalars = zip(*members, strict=True)
            if stack_type is None:
                assert when is not None
                vector = _widest_float(scalars, when.device)
            else:
                vector = torch.stack([scalar.detach().reshape(()) for scalar in scalars])
            self._accumulate(cells, reduction, _widest_float(vector, vector.device), when)

    def _accumulate(self, cells: tuple[Cell, ...], reduction: Kind, vector: Tensor, when: Tensor | None) -> None:
        neutral = EMPTY_EXTREME.get(reduction, 0.0)
        if when is not None:
            vector = torch.where(when, vector, neutral)
        running = self._vectors.get((cells, vector.device))
        if running is None:
            # It is sent as data, so that on XLA the first step after a flush is the same graph as any other.
            running = _widest_float([neutral] * len(cells), vector.device)
        combine = _COMBINE.get(reduction, torch.add)
        self._vectors[cells, vector.device] = combine(running, vector)

    def add_groups(self, key: str, mean: Mean, names: Sequence[str], when: Tensor | None) -> None:
        """Add each row of the mean to the group that `names` has for it, unless `when` is false."""
        tensors = [value for value in (mean.total, mean.count, when) if isinstance(value, Tensor)]
        device = tensors[0].device if tensors else torch.device("cpu")
        totals = _widest_float(mean.total, device).expand(len(names))
        counts = _widest_float(mean.count, device).expand(len(names))
        sums = torch.stack([totals, counts], dim=1)  # [rows, 2]
        if when is not None:
            sums = torch.where(when, sums, 0.0)

        if key not in self._groups:
            self._groups[key] = _GroupSums(_widest_float(torch.zeros(_INITIAL_GROUP_CAPACITY, 2), device))
        groups = self._groups[key]
        for name in names:
            groups.row_of_group.setdefault(name, len(groups.row_of_group))
        rows = torch.tensor([groups.row_of_group[name] for name in names], dtype=torch.int64)
        while len(groups.row_of_group) > len(groups.sums):
            groups.sums = torch.cat([groups.sums, torch.zeros_like(groups.sums)])
        groups.sums = groups.sums.index_add(0, rows.to(device, non_blocking=True), sums)

    def read(self) -> Iterator[tuple[Cell, float]]:
        """Every cell with its value, fetched in one transfer for each device."""
        by_device: dict[torch.device, list[tuple[Sequence[Cell], Tensor]]] = defaultdict(list)
        for (cells, device), vector in self._vectors.items():
            by_device[device].append((cells, vector))
        for key, groups in self._groups.items():
            overall_cells = [Cell(key, "total"), Cell(key, "count")]
            group_cells = [Cell(f"{key}/{name}", kind) for name in groups.row_of_group for kind in ("total", "count")]
            by_device[groups.sums.device].append((overall_cells, groups.sums.sum(dim=0)))
            by_device[groups.sums.device].append((group_cells, groups.sums.flatten()))

        for parts in by_device.values():
            numbers = torch.cat([vector for _, vector in parts]).cpu().tolist()
            start = 0
            for part_cells, vector in parts:
                yield from zip(part_cells, numbers[start : start + len(part_cells)], strict=True)
                start += len(vector)  # a vector of groups has spare capacity beyond its cells


def _widest_float(values: Tensor | float | Sequence[float], device: torch.device) -> Tensor:
    """The values as a tensor on the device, in the most precise floating-point type that it has."""
    dtype = torch.float64 if device.type in ("cpu", "cuda") else torch.float32  # XLA and MPS have no float64
    if isinstance(values, Tensor):
        return values.detach().to(device, dtype, non_blocking=device.type != "cpu")
    return torch.tensor(values, dtype=dtype).to(device, non_blocking=True)
