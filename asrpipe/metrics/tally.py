"""The host's side of the accumulator: totals in double precision, and the one division at the end."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import add
from typing import Literal, NamedTuple

Kind = Literal["total", "count", "sum", "rate", "min", "max"]  # a mean has a total and a count

NEUTRAL: dict[Kind, float] = {"min": math.inf, "max": -math.inf}
_COMBINE: dict[Kind, Callable[[float, float], float]] = {"min": min, "max": max}


class Cell(NamedTuple):
    key: str
    kind: Kind


@dataclass
class Tally:
    cells: dict[Cell, float] = field(default_factory=dict)
    seconds: float = 0.0

    def add(self, cell: Cell, value: float) -> None:
        if cell in self.cells and not math.isnan(value):  # a NaN stays, also in a minimum
            value = _COMBINE.get(cell.kind, add)(self.cells[cell], value)
        self.cells[cell] = value

    def values(self) -> dict[str, float]:
        """A key without data is left out."""
        values = {}
        for (key, kind), value in self.cells.items():
            divisor = {"total": self.cells.get(Cell(key, "count")), "rate": self.seconds, "count": 0}.get(kind, 1)
            if divisor and value != NEUTRAL.get(kind):
                values[key] = value / divisor
        return values
