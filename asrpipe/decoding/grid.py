"""The grid of LM weights and word penalties, and the choice of a point on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from asrpipe.lattices.weights import Weights

MIN_AXIS_TO_WIDEN = 3  # on a shorter axis, every value is an edge
WIDENING_STEPS = (1, 2)  # how far past the edge the new values lie


@dataclass(frozen=True)
class Grid:
    """Every pair of an LM weight and a word penalty that a sweep tries. Both axes are sorted."""

    lm_weights: Sequence[float]
    word_penalties: Sequence[float]
    caution: float = 0.0
    """The errors that a point must save for each step that it lies from the default point."""

    @classmethod
    def of(cls, lm_weights: Sequence[float], word_penalties: Sequence[float], caution: float = 0.0) -> "Grid":
        """A grid from values that may be unsorted or repeated."""
        return cls(sorted(set(lm_weights)), sorted(set(word_penalties)), caution)

    @property
    def points(self) -> list[Weights]:
        return [Weights(*point) for point in product(self.lm_weights, self.word_penalties)]

    @property
    def middle(self) -> Weights:
        lm_weight = self.lm_weights[len(self.lm_weights) // 2]
        word_penalty = self.word_penalties[len(self.word_penalties) // 2]
        return Weights(lm_weight, word_penalty)

    def best(self, errors: Mapping[Weights, float]) -> Weights:
        """The point with the fewest errors.

        A small dev set has many ties. They go to the point with the best neighbours, then to that nearest the middle.
        """

        def rank(point: Weights) -> tuple[float, ...]:
            neighbourhood = [errors[other] for other in self.points if self._distance(point, other) <= 1]
            mean_errors_nearby = sum(neighbourhood) / len(neighbourhood)
            return errors[point], mean_errors_nearby, self._distance(point, self.middle)

        return min(self.points, key=rank)

    def caution_penalty(self, point: Weights, default: Weights) -> float:
        """The errors that are added to a point's count for its distance from the default point."""
        return self.caution * sum(self._steps(point, default))

    def _distance(self, a: Weights, b: Weights) -> int:
        """The steps between two points, where a diagonal step counts as one."""
        return max(self._steps(a, b))

    def _steps(self, a: Weights, b: Weights) -> list[int]:
        """The steps between two points along each axis."""
        axes = (self.lm_weights, self.word_penalties)
        return [abs(axis.index(x) - axis.index(y)) for axis, x, y in zip(axes, a, b, strict=True)]

    def widened(self, errors: Mapping[Weights, float]) -> "Grid":
        """This grid, with two more steps past each edge that is better than all the rest of the grid."""
        best = self.best(errors)
        lm_weights = list(self.lm_weights)
        if winning_edge := _winning_edge(self.lm_weights, 0, best, errors):
            edge, inner = winning_edge
            # LM weights grow by ratios, which keeps them positive.
            lm_weights += [_rounded(edge * (edge / inner) ** steps) for steps in WIDENING_STEPS]
        word_penalties = list(self.word_penalties)
        if winning_edge := _winning_edge(self.word_penalties, 1, best, errors):
            edge, inner = winning_edge
            word_penalties += [_rounded(edge + (edge - inner) * steps) for steps in WIDENING_STEPS]
        return Grid.of(lm_weights, word_penalties, self.caution)


def _winning_edge(
    values: Sequence[float], axis: int, best: Weights, errors: Mapping[Weights, float]
) -> tuple[float, float] | None:
    """The value at an end of the axis and the one next to it, if `best` lies on that end and beats all points off it.

    `axis` is the index of the field of `Weights` that `values` are for.
    """
    if len(values) < MIN_AXIS_TO_WIDEN or best[axis] not in (values[0], values[-1]):
        return None
    fewest_elsewhere = min(count for point, count in errors.items() if point[axis] != best[axis])
    if errors[best] >= fewest_elsewhere:
        return None
    if best[axis] == values[0]:
        return values[0], values[1]
    return values[-1], values[-2]


def _rounded(value: float) -> float:
    """The value to three significant digits."""
    return float(f"{value:.3g}")
