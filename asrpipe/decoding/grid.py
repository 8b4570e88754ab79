"""The grid of LM weights and word penalties, and the choice of a point on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple


class Weights(NamedTuple):
    """A path costs acoustic + lm_weight * (graph + word_penalty * words), as in Kaldi's scoring."""

    lm_weight: float
    word_penalty: float = 0.0


@dataclass(frozen=True)
class Grid:
    lm_weights: Sequence[float]
    word_penalties: Sequence[float]
    caution: float = 0.0

    @classmethod
    def of(cls, lm_weights: Sequence[float], word_penalties: Sequence[float], caution: float = 0.0) -> "Grid":
        return cls(sorted(set(lm_weights)), sorted(set(word_penalties)), caution)

    @property
    def points(self) -> list[Weights]:
        return [Weights(*point) for point in product(self.lm_weights, self.word_penalties)]

    @property
    def middle(self) -> Weights:
        return Weights(*(axis[len(axis) // 2] for axis in (self.lm_weights, self.word_penalties)))

    def best(self, errors: Mapping[Weights, float]) -> Weights:
        """The fewest errors. A small dev set has many ties: they go to the best surroundings, then the middle."""

        def rank(point: Weights) -> tuple[float, ...]:
            around = [errors[other] for other in self.points if self._distance(point, other) <= 1]
            return errors[point], sum(around) / len(around), self._distance(point, self.middle)

        return min(self.points, key=rank)

    def handicap(self, point: Weights, usual: Weights) -> float:
        """In errors."""
        return self.caution * sum(self._steps(point, usual))

    def _distance(self, a: Weights, b: Weights) -> int:
        return max(self._steps(a, b))

    def _steps(self, a: Weights, b: Weights) -> list[int]:
        axes = (self.lm_weights, self.word_penalties)
        return [abs(axis.index(x) - axis.index(y)) for axis, x, y in zip(axes, a, b, strict=True)]

    def widened(self, errors: Mapping[Weights, float]) -> "Grid":
        """Two more steps past each edge that is better than all the rest of the grid."""
        best = self.best(errors)
        axes = [list(self.lm_weights), list(self.word_penalties)]
        for number, axis in enumerate(axes):
            inside = [count for point, count in errors.items() if point[number] != best[number]]
            if len(axis) >= 3 and best[number] in (axis[0], axis[-1]) and errors[best] < min(inside):
                edge, inner = axis[:2] if best[number] == axis[0] else axis[:-3:-1]
                # Weights grow by ratios, which keeps them positive.
                beyond = [edge * (edge / inner) ** n if number == 0 else edge + (edge - inner) * n for n in (1, 2)]
                axis += [float(f"{value:.3g}") for value in beyond]
        return Grid.of(axes[0], axes[1], self.caution)
