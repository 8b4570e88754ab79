"""The kinds of value that an accumulator takes. Each field is a number, or a tensor with one element."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Mean:
    """The sum of all totals over the sum of all counts.

    With `groups`, one name a row, `total` and `count` have a value for each row, and each group gets a mean of
    its own as well, under "key/group".
    """

    total: Tensor | float | Sequence[float]
    count: Tensor | float | Sequence[float] = 1
    groups: Sequence[str] | None = None


@dataclass(frozen=True)
class Total:
    """The sum of all values."""

    value: Tensor | float


@dataclass(frozen=True)
class Rate:
    """The sum of all values, per second."""

    value: Tensor | float


@dataclass(frozen=True)
class Min:
    value: Tensor | float


@dataclass(frozen=True)
class Max:
    value: Tensor | float


Stat: TypeAlias = Mean | Total | Rate | Min | Max
