"""Which metric to use, on which rows, and when to pay for a better one.

The rule is that of renting skis, with a forecast: once slow progress has cost a share of a remedy's
price, and at that pace would cost all of it again, buy the remedy.
"""

import math
from functools import partial
from typing import NamedTuple

from ...base.arrays import EPSILON
from ...objective.problem import Point, Problem
from . import coordinates
from .class_tree import ClassTree
from .conjugate import ConjugateGradients
from .coordinates import Coordinates
from .costs import metric_cost, pass_cost, price
from .diagonal import Covariance, Diagonal, RowSpace
from .elimination import Elimination, SparseNewton, pairing
from .metrics import Dense, Metric, Newton
from .working_set import PreciseWorkingSet, WorkingSet, in_play

#: Up to this many coefficients, their Hessian is the metric from the start.
SMALL = 1024
#: No matrix is made with more rows and columns than this.
LARGEST = 4096
# Factoring holds about ten copies of a matrix, at eight bytes an entry.
_BYTES_PER_ENTRY = 80
_BYTES_PER_SPARSE_ENTRY = 24
# With up to this many sparse values in a row, their Hessian costs fewer passes than it saves.
_FEW_CATEGORIES = 5
# A pass that leaves more than this share of the predicted gain is slow.
_SLOW = 0.03
# A better metric is bought at once if nobody notices its cost, or if it is sure to save it.
_UNNOTICED_COST = 2e7
_FEW_PASSES = 5
# The passes still to come are taken to be within this factor of those spent, whatever the pace.
_FORECAST_RANGE = 4
# The judge's bound from a stand-in for the Hessian is about this many times the predicted gain.
_LOOSENESS = 10
# Steps that go by a stand-in for the Hessian need this many to learn the rest from L-BFGS.
_LEARNING_PASSES = 8
# Damping is raised when a step has to be cut to this share, and falls while steps are whole.
_CUT_SHORT = 0.2
_DAMPING_CHANGE = 5.0
# A robust loss is straight for every outlier, so it starts here. Others do once a step is cut.
_FIRST_DAMPING = 0.01
_LEAST_DAMPING = 1e-10
# A descent that is stuck tries these, from the last.
_REMEDIAL_DAMPINGS = (1.0, 1e-14, _FIRST_DAMPING)
# Coordinate descent gives way to a working set once it has cost as much as this many of those.
_WORKING_SETS = 30
# Without a penalty, conjugate gradients take over from L-BFGS after this many slow passes.
_SLOW_PASSES = 200


class _Option(NamedTuple):
    """A metric that can be bought. Slow progress alone never buys one whose cost is infinite."""

    kind: type[Metric]
    rows: Problem
    cost: float


def _kinds(problem: Problem) -> list[type[Metric]]:
    """The metrics that suit a problem, cheapest first."""
    source, penalty = problem.source, problem.penalty
    size = 1 + source.width
    count = size * problem.loss.outputs
    if penalty.sparsifies:
        return [WorkingSet]
    if problem.past is not None:
        if problem.past.hessian.ndim == 1:
            return [Diagonal]
        return [Dense] if count <= SMALL else [Diagonal, Dense]
    is_even = not penalty.holds_any or bool(penalty.held[1:][problem.free[1:]].all())
    wide = source.rows < size / 2 and problem.densify and source.table is not None
    if wide and is_even and (count > SMALL or size > SMALL / 4):
        if source.rows > LARGEST:
            return [Diagonal]
        # The rows' span shows one curvature for all classes, and they may differ widely.
        return [Diagonal, RowSpace, Dense] if size < count <= LARGEST else [Diagonal, RowSpace]
    if count <= SMALL and (count == size or not penalty.holds_any):
        return [Dense]
    room = min(LARGEST**2, (source.memory or math.inf) / _BYTES_PER_ENTRY)
    kinds: list[type[Metric]] = [] if size <= SMALL else [Diagonal]
    if count == size and _has_sparse_hessian(problem):
        is_cheap = _sparse_per_row(problem) <= _FEW_CATEGORIES
        kinds = [SparseNewton] if is_cheap else [*kinds, SparseNewton]
    if count > size and size**2 <= room:
        kinds.append(Covariance)
    if count > size and count * size <= room:
        kinds.append(ClassTree)
    return [*kinds, Dense] if count**2 <= room else kinds or [Diagonal]


def _sparse_per_row(problem: Problem) -> float:
    return problem.source.stored / problem.source.rows - problem.source.dense_width


def _has_sparse_hessian(problem: Problem) -> bool:
    """Whether it has entries enough to matter, and few enough to be held."""
    source = problem.source
    if problem.densify or source.width == source.dense_width:
        return False
    room = min(
        max(LARGEST**2, _FEW_CATEGORIES * source.stored),
        (source.memory or math.inf) / _BYTES_PER_SPARSE_ENTRY,
    )
    room -= source.width * source.dense_width
    if source.rows * _sparse_per_row(problem) ** 2 / 2 > room:  # Rows of even length have fewest.
        return False
    return pairing(source).pairs <= room


def _options(problem: Problem, sample: Problem | None) -> list[_Option]:
    """The ladder of metrics. It ends with one from all rows whose step the judge can rely on."""
    kinds = _kinds(problem)
    options = [
        _Option(kind, sample or problem, metric_cost(kind, sample or problem)) for kind in kinds
    ]
    affordable = _UNNOTICED_COST + _FEW_PASSES * pass_cost(problem)
    while len(options) > 1 and options[1].cost < affordable:
        del options[0]
    if sample is not None:
        options.append(_Option(kinds[-1], problem, metric_cost(kinds[-1], problem)))
    if problem.past is None and kinds[-1] is WorkingSet:
        options.append(_Option(PreciseWorkingSet, problem, metric_cost(PreciseWorkingSet, problem)))
    elif problem.past is None and not kinds[-1].exact:
        cost = math.inf if problem.penalty.holds_any else _SLOW_PASSES * pass_cost(problem)
        options.append(_Option(ConjugateGradients, problem, cost))
    elif kinds[-1] is SparseNewton:  # Products with the rows keep digits that a matrix loses.
        options.append(_Option(ConjugateGradients, problem, math.inf))
    elif problem.past is None and len(options) > 1 and sample is None and SparseNewton not in kinds:
        options.insert(-1, _Option(ConjugateGradients, problem, math.inf))
    return options


def starts_diagonal(problem: Problem) -> bool:
    return _kinds(problem)[0] in (Diagonal, SparseNewton)


class Preconditioner:
    """Holds the current metric of a problem."""

    def __init__(self, problem: Problem, sample: Problem | None = None, tol: float = 0) -> None:
        self.problem, self.tol = problem, tol
        self._copy: coordinates.Copy | None = None
        self.metric: Metric | None = None
        self._options = _options(problem, sample)
        self._guide: type[Metric] = Diagonal
        self._seen: tuple[Point, Newton] | None = None
        self._gains: list[tuple[int, float]] = []  # With the passes so far, since an upgrade.
        self._upgraded = self._refreshed = problem.tally.passes
        self._damping = _FIRST_DAMPING if problem.loss.robust else 0.0
        self._shortest = math.inf
        self._untried = list(_REMEDIAL_DAMPINGS)

    def inherit(self, other: "Preconditioner") -> None:
        """Carry on with the metric that a fit of the sample ended with."""
        metric = other.metric
        if metric and metric.problem is self._options[0].rows and not self._misses_rows(metric):
            self.metric = metric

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
        if issubclass(self._options[0].kind, WorkingSet | Coordinates):
            self._price_working_set(point)
        self._adjust_damping()
        self.metric = self._seen = None  # Its memory is free before the next is made.
        self.metric = metric = self._measure(point)
        self._refreshed = self.problem.tally.passes
        if self._misses_rows(metric) and self.upgrade(point):
            return self.at(point)
        self._seen = point, metric.newton(point)
        return metric

    def _measure(self, point: Point) -> Metric:
        kind, rows, _ = self._options[0]
        override = None
        if self._damping and not rows.loss.quadratic:
            override = partial(rows.loss.damped_curvature, self._damping)
        if kind is Coordinates:
            metric = Coordinates(rows, point, override, self.tol, self._copy)
            self._copy = metric.copy
            return metric
        if kind is not ConjugateGradients:
            return kind(rows, point, override)
        # It may spend what the next metric would cost, if there is one.
        most = rows.tally.left
        if len(self._options) > 1:
            most = min(most // 2, int(self._options[1].cost / pass_cost(rows)))
        return ConjugateGradients(rows, point, override, guide=self._guide, most_products=most)

    def _misses_rows(self, metric: Metric) -> bool:
        """A direction in which a sample is flat may be set by rows that it lacks."""
        is_flat = isinstance(metric, Dense) and bool(metric.flat.size)
        return is_flat and metric.problem.source is not self.problem.source

    def _price_working_set(self, point: Point) -> None:
        """Price the metrics for the columns in play, and change to one that suits their number."""
        problem, (kind, rows, _) = self.problem, self._options[0]
        outputs, columns = problem.loss.outputs, len(in_play(problem, point))
        fits = columns * outputs <= (LARGEST if problem.densify else LARGEST / 2)
        descent = metric_cost(Coordinates, problem, columns)
        # A working set grows by degrees, but on sparse rows all that press may enter at once.
        ahead = columns
        if kind is not Coordinates and not problem.densify:
            ahead = max(columns, len(coordinates.in_play(problem, point)) // outputs)
        is_dear = ahead * outputs > SMALL and metric_cost(kind, rows, ahead) > descent
        descends = kind is Coordinates or not fits or (is_dear and self._guide is Diagonal)
        if descends and problem.past is None and coordinates.has_room(problem, columns):
            self._options = [_Option(Coordinates, problem, descent)] + [
                _Option(kind, problem, _WORKING_SETS * metric_cost(kind, problem, columns))
                for kind in (WorkingSet, PreciseWorkingSet)
                if fits
            ]
        elif fits and kind is not Coordinates:
            self._options = [
                _Option(kind, rows, metric_cost(kind, rows, columns))
                for kind, rows, _ in self._options
            ]
        else:
            self._options = [_Option(Diagonal, problem, metric_cost(Diagonal, problem))]

    def _adjust_damping(self) -> None:
        """Levenberg and Marquardt's rule, from the steps since the last measurement."""
        if self._shortest < _CUT_SHORT:
            self._damping = min(max(self._damping * _DAMPING_CHANGE, _LEAST_DAMPING), 1.0)
            if self._shortest < _CUT_SHORT**3:
                self._damping = max(self._damping, _FIRST_DAMPING)
        elif 1 <= self._shortest < math.inf and self._damping:
            self._damping = max(self._damping / _DAMPING_CHANGE, min(self._damping, _LEAST_DAMPING))
        self._shortest = math.inf

    def note_step(self, length: float) -> None:
        """Take note of the share of a step that the line search accepted."""
        self._shortest = min(self._shortest, length)

    def upgrade(self, point: Point, rung: int = 1) -> bool:
        """Move to a better metric or to all rows, if there is such a move."""
        if len(self._options) <= rung:
            return False
        kind = self._options[0].kind
        self._guide = Elimination if kind is SparseNewton else kind
        del self._options[:rung]
        self._upgraded, self._gains = self.problem.tally.passes, []
        self.refresh(point)
        return True

    def unstick(self, point: Point) -> bool:
        """No step gains anything. Change whatever may be the cause, and say if there was any."""
        if self.is_stale(point):
            self.refresh(point)
            return True
        if not self.problem.loss.quadratic and self._untried:
            self._damping, self._shortest = self._untried.pop(), math.inf
            self.refresh(point)
            return True
        self._untried = list(_REMEDIAL_DAMPINGS)
        return self.upgrade(point)

    def is_stale(self, point: Point) -> bool:
        return not self.problem.loss.quadratic and self.at(point).theta is not point.theta

    def review(self, point: Point) -> None:
        """Look at the progress since the last review, and improve the metric if that pays."""
        tally, gain = self.problem.tally, self.newton(point).gain
        reviewed, before = self._gains[-1] if self._gains else (0, math.inf)
        if gain > before * _SLOW ** (tally.passes - reviewed):
            if rung := self._worth_buying(point, gain):
                self.upgrade(point, rung)
            elif self.is_stale(point) and self._is_due(self.at(point)):
                self.refresh(point)
        gain = self.newton(point).gain
        self._gains.append((tally.passes, gain))

    def _passes_to_go(self, point: Point, gain: float) -> float:
        """At the pace of the later half of the steps since the last upgrade."""
        then, before = self._gains[len(self._gains) // 2]
        if not before > gain > 0:
            return math.inf
        folds = math.log(_LOOSENESS * gain / (max(self.tol, EPSILON) * point.loss or gain))
        return (self.problem.tally.passes - then) * folds / math.log(before / gain)

    def _worth_buying(self, point: Point, gain: float) -> int:
        """How far up the ladder to go."""
        tally, to_go = self.problem.tally, self._passes_to_go(point, gain)
        spent = tally.passes - self._upgraded
        forecast = min(max(to_go, spent / _FORECAST_RANGE), spent * _FORECAST_RANGE)
        kind, _, cost = self._options[0]
        budget = forecast * (cost if kind is Coordinates else pass_cost(self.problem))
        prices = {
            rung: price(kind, self.problem, cost)
            for rung, (kind, _, cost) in enumerate(self._options)
            if rung and cost < math.inf
        }
        affordable = [rung for rung, asked in prices.items() if asked <= budget]
        if affordable:
            return min(affordable, key=lambda rung: prices[rung])
        runs_out = to_go > tally.left and 2 * spent > tally.left
        return min(prices) if prices and runs_out else 0

    def _is_due(self, metric: Metric) -> bool:
        """Whether to measure the same metric again."""
        passes = self.problem.tally.passes
        age = passes - self._refreshed
        # A metric that is never exact gains less and less from being measured again.
        is_stand_in = not (metric.exact or isinstance(metric, WorkingSet))
        if is_stand_in and 2 * age < max(passes - self._upgraded, _LEARNING_PASSES):
            return False
        is_paid_for = age * pass_cost(self.problem) >= self._options[0].cost / 2
        return is_paid_for or isinstance(metric, ConjugateGradients)
