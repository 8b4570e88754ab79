"""The kinds of value that an accumulator takes. Each field is a number, or a tensor with one element."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class _Directed:
    """The base of every kind of value."""

    higher_is_better: bool | None = field(default=None, kw_only=True)
    """Which way the metric improves. It matters if `train.best_metric` names it."""


@dataclass(frozen=True)
class Mean(_Directed):
    """The sum of all totals divided by the sum of all counts.

    `groups` names a group for each row of a batch. Then `total` and `count` have a value for each row, and each group
    also gets a mean of its own, under "key/group".
    """

    total: Tensor | float | Sequence[float]
    count: Tensor | float | Sequence[float] = 1
    groups: Sequence[str] | None = None


@dataclass(frozen=True)
class Total(_Directed):
    """The sum of all values."""

    value: Tensor | float


@dataclass(frozen=True)
class Rate(_Directed):
    """The sum of all values, per second."""

    value: Tensor | float


@dataclass(frozen=True)
class Min(_Directed):
    """The lowest of all values."""

    value: Tensor | float


@dataclass(frozen=True)
class Max(_Directed):
    """The highest of all values."""

    value: Tensor | float


Stat: TypeAlias = Mean | Total | Rate | Min | Max
