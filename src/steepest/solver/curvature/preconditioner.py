"""Which metric to use, on which rows, and when to pay for a better one.

The rule is that of renting skis: once slow progress has cost as much as a remedy, buy the remedy.
Costs are counts of arithmetic, scaled to about nanoseconds, so no run depends on a clock.
"""

import math
from typing import NamedTuple

from ...objective.problem import Point, Problem
from .class_tree import ROWS_PER_COLUMN, ClassTree
from .metrics import Dense, Diagonal, Metric, Newton, RowSpace
from .working_set import WorkingSet, in_play

#: Up to this many coefficients, their Hessian is the metric from the start.
SMALL = 1024
#: No matrix is made with more rows and columns than this.
LARGEST = 4096
# A pass that leaves more than this share of the predicted gain is slow.
_SLOW = 0.03
# A better metric is bought at once if nobody notices its cost, or if it is sure to save it.
_TRIFLE = 2e7
_FEW_PASSES = 5


class _Rung(NamedTuple):
    kind: type[Metric]
    rows: Problem
    cost: float


def _pass_cost(problem: Problem) -> float:
    source, outputs = problem.source, problem.loss.outputs
    scattered = source.stored - source.rows * source.dense_width
    return 1e5 + 0.3 * source.stored * math.sqrt(outputs) + outputs * (scattered + 3 * source.rows)


def _rung(kind: type[Metric], problem: Problem, columns: int | None = None) -> _Rung:
    source, outputs = problem.source, problem.loss.outputs
    size = 1 + (source.width if columns is None else columns)
    cost = 2 * _pass_cost(problem)
    if kind is RowSpace:
        cost += 0.3 * source.rows**2 * size
    elif kind is not Diagonal:
        per_row = 0.012 * size**2 if problem.densify else 0.5 * (source.stored / source.rows) ** 2
        if kind is ClassTree:
            rows = min(source.rows, ROWS_PER_COLUMN * size) if problem.densify else source.rows
            cost += 2 * outputs * (rows * per_row + 0.01 * size**3 + 1e5)
        else:
            # Without a penalty, it may take eigenvectors to tell which directions are flat.
            per_cube = 0.03 if problem.penalty.holds_any else 0.3
            cost += source.rows * per_row * outputs**2 + per_cube * (size * outputs) ** 3
    return _Rung(kind, problem, cost)


def _kinds(problem: Problem) -> list[type[Metric]]:
    """The metrics that suit a problem, cheapest first."""
    source, size = problem.source, 1 + problem.source.width
    count = size * problem.loss.outputs
    if problem.penalty.sparsifies:
        return [WorkingSet]
    if problem.past is not None:
        return [Dense if problem.past.hessian.ndim == 2 else Diagonal]
    wide = source.rows < size / 2 and problem.densify and source.table is not None
    if wide and (count > SMALL or size > SMALL / 4):
        return [Diagonal, RowSpace] if source.rows <= LARGEST else [Diagonal]
    if count <= SMALL and (count == size or not problem.penalty.holds_any):
        return [Dense]
    room = LARGEST**2 if source.memory is None else min(LARGEST**2, source.memory / 80)
    kinds: list[type[Metric]] = [] if size <= SMALL else [Diagonal]
    if count > size and count * size <= room:
        kinds.append(ClassTree)
    return [*kinds, Dense] if count**2 <= room else kinds or [Diagonal]


def starts_diagonal(problem: Problem) -> bool:
    return _kinds(problem)[0] in (Diagonal, RowSpace)


class Preconditioner:
    """Holds the current metric of a problem."""

    def __init__(self, problem: Problem, sample: Problem | None = None) -> None:
        self.problem = problem
        kinds = _kinds(problem)
        self._rungs = [_rung(kind, problem) for kind in kinds]
        if sample is not None:
            self._rungs = [_rung(kind, sample) for kind in kinds] + self._rungs[-1:]
        while len(kinds) > 1 and self._rungs[1].cost < _TRIFLE + _FEW_PASSES * _pass_cost(problem):
            del kinds[0], self._rungs[0]
        self.metric: Metric | None = None
        self._seen: tuple[Point, Newton] | None = None
        self._gain = float("inf")
        self._climbed = self._refreshed = self._reviewed = problem.tally.passes

    @property
    def share(self) -> float:
        """The metric's rows' part of the weight. The real curvature is at least this much of it."""
        return self._rungs[0].rows.weight / self.problem.weight

    def inherit(self, other: "Preconditioner") -> None:
        """Carry on with the metric that a fit of the sample ended with."""
        if other.metric and other.metric.problem is self._rungs[0].rows:
            self.metric = other.metric

    def at(self, point: Point) -> Metric:
        if self.metric is None or not (self._knows(point) or self.metric.serves(point)):
            return self.refresh(point)
        return self.metric

    def _knows(self, point: Point) -> bool:
        return self._seen is not None and self._seen[0] is point

    def newton(self, point: Point) -> Newton:
        metric = self.at(point)
        if self._seen is None or self._seen[0] is not point:
            self._seen = point, metric.newton(point)
        return self._seen[1]

    def refresh(self, point: Point) -> Metric:
        """Measure the curvature at this point."""
        kind, rows, _ = self._rungs[0]
        if rows.penalty.sparsifies:
            columns = len(in_play(rows, point))
            if columns * rows.loss.outputs > (LARGEST if rows.densify else LARGEST / 2):
                self._rungs = [_rung(Diagonal, self.problem)]
            else:
                self._rungs = [_rung(r.kind, r.rows, columns) for r in self._rungs]
            kind, rows, _ = self._rungs[0]
        self.metric = self._seen = None  # Its memory is free before the next is made.
        self.metric = metric = kind(rows, point)
        self._refreshed = self.problem.tally.passes
        # A direction in which a sample is flat may be set by rows that it missed.
        if isinstance(metric, Dense) and metric.flat.size and self.share < 1 and self.climb(point):
            assert self.metric is not None
            return self.metric
        self._seen = point, metric.newton(point)
        return metric

    def climb(self, point: Point) -> bool:
        """Move to a better metric or to all rows, if there is such a move."""
        if len(self._rungs) == 1:
            return False
        del self._rungs[0]
        self._climbed = self.problem.tally.passes
        self.refresh(point)
        return True

    def stay(self) -> None:
        """Buy no better metric from now on."""
        del self._rungs[1:]

    def is_stale(self, point: Point) -> bool:
        return not self.problem.loss.quadratic and self.at(point).theta is not point.theta

    def review(self, point: Point) -> None:
        """Look at the progress since the last review, and improve the metric if that pays."""
        passes, each = self.problem.tally.passes, _pass_cost(self.problem)
        slow = self.newton(point).gain > self._gain * _SLOW ** (passes - self._reviewed)
        if slow:
            on_rung, on_metric = passes - self._climbed, passes - self._refreshed
            # A metric that is never exact gains less and less from being measured again.
            due = on_metric * each >= self._rungs[0].cost / 2
            due &= self.at(point).exact or 2 * on_metric >= max(on_rung, 8)
            if len(self._rungs) > 1 and on_rung * each >= self._rungs[1].cost:
                self.climb(point)
            elif self.is_stale(point) and due:
                self.refresh(point)
        self._gain, self._reviewed = self.newton(point).gain, passes
