"""The host's side of the accumulator: totals in double precision, and the one division at the end."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Kind = Literal["total", "count", "sum", "rate", "min", "max"]  # a mean has a total and a count

EMPTY_EXTREME: dict[Kind, float] = {"min": math.inf, "max": -math.inf}  # the minimum and maximum of no values
_COMBINE: dict[Kind, Callable[[float, float], float]] = {"min": min, "max": max}  # the other kinds are added


class Cell(NamedTuple):
    """The name of one running number: the metric that it belongs to, and its part in that metric."""

    key: str
    kind: Kind


@dataclass
class Tally:
    """Running sums, minima and maxima as Python floats, with the time over which they were collected."""

    cells: dict[Cell, float] = field(default_factory=dict)
    seconds: float = 0.0

    def add(self, cell: Cell, value: float) -> None:
        """Combine the value with what the cell has. A NaN stays, even in a minimum or maximum."""
        if cell in self.cells and not math.isnan(value):
            combine = _COMBINE.get(cell.kind, operator.add)
            value = combine(self.cells[cell], value)
        self.cells[cell] = value

    def values(self) -> dict[str, float]:
        """Each metric's final value. A metric without data is left out."""
        values = {}
        for (key, kind), value in self.cells.items():
            match kind:
                case "total":
                    if count := self.cells.get(Cell(key, "count")):
                        values[key] = value / count
                case "rate":
                    if self.seconds:
                        values[key] = value / self.seconds
                case "min" | "max":
                    if value != EMPTY_EXTREME[kind]:
                        values[key] = value
                case "sum":
                    values[key] = value
        return values
