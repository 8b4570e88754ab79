"""The device's side of the accumulator: running values that nothing reads until a flush."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from asrpipe.metrics.stats import Mean
from asrpipe.metrics.tally import NEUTRAL, Cell, Kind

_COMBINE = {"min": torch.minimum, "max": torch.maximum}
_FIRST_GROUP_CAPACITY = 64


@dataclass
class _Groups:
    sums: Tensor  # [capacity, 2]: totals and counts
    rows: dict[str, int] = field(default_factory=dict)


class Pending:
    def __init__(self) -> None:
        self._vectors: dict[tuple[tuple[Cell, ...], torch.device], Tensor] = {}
        self._groups: dict[str, _Groups] = {}

    def add(self, values: Sequence[tuple[Cell, Tensor | float]], when: Tensor | None) -> None:
        """Values that are alike are stacked, so the number of kernels does not grow with the number of keys.

        Plain numbers come here only with a `when`, which tells the device.
        """
        alike: dict[tuple[Kind, object], list[tuple[Cell, Tensor | float]]] = defaultdict(list)
        for cell, value in values:
            form = (value.dtype, value.device) if isinstance(value, Tensor) else None
            alike[cell.kind if cell.kind in NEUTRAL else "sum", form].append((cell, value))
        for (kind, of_tensors), members in alike.items():
            cells, items = zip(*members, strict=True)
            if of_tensors:
                vector = torch.stack([item.detach().reshape(()) for item in items])
            else:
                assert when is not None
                vector = _widened(items, when.device)
            self._combine(cells, kind, _widened(vector, vector.device), when)

    def _combine(self, cells: tuple[Cell, ...], kind: Kind, vector: Tensor, when: Tensor | None) -> None:
        neutral = NEUTRAL.get(kind, 0.0)
        if when is not None:
            vector = torch.where(when, vector, neutral)
        if (running := self._vectors.get((cells, vector.device))) is None:
            # Sent as data, so that on XLA the first step after a flush is the same graph as any other.
            running = _widened([neutral] * len(cells), vector.device)
        self._vectors[cells, vector.device] = _COMBINE.get(kind, torch.add)(running, vector)

    def add_groups(self, key: str, mean: Mean, names: Sequence[str], when: Tensor | None) -> None:
        tensors = [value for value in (mean.total, mean.count, when) if isinstance(value, Tensor)]
        device = tensors[0].device if tensors else torch.device("cpu")
        sums = torch.stack([_widened(value, device).expand(len(names)) for value in (mean.total, mean.count)], dim=1)
        if when is not None:
            sums = torch.where(when, sums, 0.0)
        if key not in self._groups:
            self._groups[key] = _Groups(_widened(torch.zeros(_FIRST_GROUP_CAPACITY, 2), device))
        groups = self._groups[key]
        rows = torch.tensor([groups.rows.setdefault(name, len(groups.rows)) for name in names], dtype=torch.int64)
        while len(groups.rows) > len(groups.sums):
            groups.sums = torch.cat([groups.sums, torch.zeros_like(groups.sums)])
        groups.sums = groups.sums.index_add(0, rows.to(device, non_blocking=True), sums)

    def read(self) -> Iterator[tuple[Cell, float]]:
        """Everything, in one transfer for each device."""
        parts: dict[torch.device, list[tuple[Sequence[Cell], Tensor]]] = defaultdict(list)
        for (cells, device), vector in self._vectors.items():
            parts[device].append((cells, vector))
        for key, groups in self._groups.items():
            named = [Cell(f"{key}/{name}", kind) for name in groups.rows for kind in ("total", "count")]
            parts[groups.sums.device].append(([Cell(key, "total"), Cell(key, "count")], groups.sums.sum(dim=0)))
            parts[groups.sums.device].append((named, groups.sums.flatten()))
        for entries in parts.values():
            numbers, start = torch.cat([vector for _, vector in entries]).cpu().tolist(), 0
            for names, vector in entries:
                yield from zip(names, numbers[start : start + len(names)], strict=True)
                start += len(vector)


def _widened(values: Tensor | float | Sequence[float], device: torch.device) -> Tensor:
    dtype = torch.float64 if device.type in ("cpu", "cuda") else torch.float32  # XLA and MPS have no float64
    if isinstance(values, Tensor):
        return values.detach().to(device, dtype, non_blocking=device.type != "cpu")
    return torch.tensor(values, dtype=dtype).to(device, non_blocking=True)
