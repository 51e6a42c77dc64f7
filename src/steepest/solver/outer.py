"""The outer loop: estimates what the objective takes as given, such as Huber's delta.

A fit at the values `v` implies an estimate `f(v)`. The loop seeks the fixed point `f(v) = v` by the
secant method on `log f(v) - log v`. Each round goes on from the last theta, and starts as soon as
that fit is accurate enough for the change that is expected. The verdict is for the final values.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any, Protocol

import numpy as np

from ..base.arrays import Array
from ..data.source import Block
from ..objective.losses import FittedRows, ParameterEstimate
from ..objective.problem import Point, Problem
from ..objective.sums import LONG_CHUNK, predictors
from ..runtime.threads import ordered_map
from .preconditioners.hessian import QuadraticModel

# These are all for speed. A round starts once the predictors' error is this many times smaller
# than what the last change in the values did to them.
_NEARER = 30
# After this many rounds it is the fits' own inexactness that moves the values, so less is asked.
_PATIENT_ROUNDS = 60
# A secant step is at least this share of the plain one, and at most so many times the last.
_LEAST_STRIDE, _STRIDE_GROWTH = 0.2, 3
# For memory: the rows' predictors are kept only beside so many times as many values.
_VALUES_PER_KEPT = 8


class Hyperparameters(Protocol):
    """Some numbers from 0 to infinity that shape a problem's loss or its penalty."""

    #: Whether `estimate` gives the same at one theta, whatever the present values.
    follows_theta_alone: bool

    def values(self, problem: Problem) -> Array:
        """The vector of them that a problem has."""

    def applied(self, problem: Problem, values: Array) -> Problem:
        """The problem with other values."""

    def estimate(self, problem: Problem, point: Point, model: QuadraticModel) -> ParameterEstimate:
        """The values that a fit implies. The model may be stale, or from a sample."""

    def predictor_scale(self, problem: Problem, point: Point) -> float:
        """The error in the predictors that would change the estimate by about its own size.

        Its unit is such that a row's loss is about its square.
        """

    def precision(self, tol: float) -> float:
        """The relative change below which the values count as a fixed point."""


class LossParameter:
    """The field that a loss names as `estimated`."""

    follows_theta_alone = True

    def values(self, problem: Problem) -> Array:
        return np.array([getattr(problem.loss, str(problem.loss.estimated))])

    def applied(self, problem: Problem, values: Array) -> Problem:
        change: dict[str, Any] = {str(problem.loss.estimated): float(values[0])}
        return replace(problem, loss=replace(problem.loss, **change))

    def estimate(self, problem: Problem, point: Point, model: QuadraticModel) -> ParameterEstimate:
        over_rows = _over_rows_at(problem, point.theta)
        rounding = math.sqrt(problem.rounding(point.theta))
        return problem.loss.estimate(FittedRows(over_rows, problem.weight, rounding))

    def predictor_scale(self, problem: Problem, point: Point) -> float:
        if problem.loss.curvature_scale == math.inf:  # The residuals then set the scale.
            return math.sqrt(point.loss)
        return problem.loss.curvature_scale * math.sqrt(problem.loss.inner_curvature)

    def precision(self, tol: float) -> float:
        return max(math.sqrt(tol) / 10, 1e-9)


def _over_rows_at(problem: Problem, theta: Array) -> Callable[..., Any]:
    """`over_rows` for several passes at one theta. A table in memory is read only once."""
    source = problem.source
    if source.table is None or source.rows > max(source.stored / _VALUES_PER_KEPT, LONG_CHUNK):
        return partial(problem.over_rows, theta)
    blocks = list(source.map(partial(_fitted_rows, problem.centre, theta)))

    def over_blocks(statistic: Callable[..., Any], combine: Callable[..., Any] = add) -> Any:
        threads = min(source.threads, len(blocks))
        return reduce(combine, ordered_map(partial(_quietly, statistic), blocks, threads))

    return over_blocks


@np.errstate(all="ignore")
def _quietly(statistic: Callable[..., Any], rows: tuple[Array, Array, Array]) -> Any:
    return statistic(*rows)


def _fitted_rows(centre: Array, theta: Array, block: Block) -> tuple[Array, Array, Array]:
    """The predictors, targets and weights of the rows that have weight."""
    eta, y, w = predictors(centre, theta, block), block.y.astype(np.float64, copy=False), block.w
    if block.weights is None or (counted := w > 0).all():
        return eta, y, w
    return eta[counted], y[counted], w[counted]


def with_values_of(fitted: Problem, problem: Problem, groups: Sequence[Hyperparameters]) -> Problem:
    """`problem` with the values that were estimated for another."""
    for group in groups:
        problem = group.applied(problem, group.values(fitted))
    return problem


class OuterLoop:
    """Updates all groups of hyperparameters together, between the steps of one descent."""

    def __init__(self, groups: Sequence[Hyperparameters], tol: float) -> None:
        self._secants = [_Secant(group, group.precision(tol)) for group in groups]

    def is_due(self, problem: Problem, point: Point, gap: float) -> bool:
        """Whether a fit with this relative gap is accurate enough to give the next estimates."""
        moved = max(s.change * s.group.predictor_scale(problem, point) for s in self._secants)
        return gap * point.loss <= (moved / _NEARER) * (moved / _NEARER)

    @property
    def needs_step(self) -> bool:
        """Whether the new values lie beyond the last estimate, so a step must test them."""
        return any(secant.has_passed for secant in self._secants)

    def updated(self, problem: Problem, point: Point, model: QuadraticModel) -> Problem | None:
        """The problem with the values to try next, or None if the present ones are fixed."""
        changed = problem
        for secant in self._secants:
            group = secant.group
            estimate = secant.estimate(problem, point, model)
            if (values := secant.next_values(group.values(problem), estimate)) is not None:
                changed = group.applied(changed, values)
        return None if changed is problem else changed


class _Secant:
    """The secant method for each value of one group.

    Attributes:
        change: The last relative change.
        has_passed: Whether the values differ from an estimate that only a step would change.
    """

    def __init__(self, group: Hyperparameters, precision: float) -> None:
        self.group, self._precision = group, precision
        self.change, self._rounds, self.has_passed = 1.0, 0, False
        self._last: tuple[Array, Array, Array] | None = None
        self._estimated: tuple[Array, ParameterEstimate] | None = None

    def estimate(self, problem: Problem, point: Point, model: QuadraticModel) -> ParameterEstimate:
        is_known = self._estimated and self._estimated[0] is point.theta
        if not (self._estimated and is_known and self.group.follows_theta_alone):
            self._estimated = point.theta, self.group.estimate(problem, point, model)
        return self._estimated[1]

    @np.errstate(all="ignore")
    def next_values(self, values: Array, estimate: ParameterEstimate) -> Array | None:
        implied = _within(np.atleast_1d(estimate.value), estimate.least, estimate.most)
        logs, miss = np.log(values), np.where(implied == values, 0, np.log(implied / values))
        self._rounds, self.has_passed = self._rounds + 1, False
        largest = float(np.abs(miss).max())
        if min(largest, 1.0) <= self._precision * 1.5 ** max(self._rounds - _PATIENT_ROUNDS, 0):
            self.change = 0.0
            return None
        self.change = min(largest, 1.0)
        if largest == math.inf:  # To or from 0 or infinity, where logarithms give no secant.
            self._last = None
            return implied
        stride = np.ones(len(values))
        if self._last:
            earlier_logs, earlier_miss, earlier_stride = self._last
            longest = _STRIDE_GROWTH * np.maximum(earlier_stride, 1)
            stride = (earlier_logs - logs) / (miss - earlier_miss)
            # Where the secant has no root ahead, strides grow by degrees.
            stride = np.where(stride > 0, _within(stride, _LEAST_STRIDE, longest), longest)
            stride = np.minimum(stride, np.maximum(1, 1 / np.abs(miss)))
            is_off = np.abs((stride - 1) * miss).max() > self._precision
            self.has_passed = bool(is_off and self.group.follows_theta_alone)
        self._last = logs, miss, stride
        return _within(values * np.exp(stride * miss), estimate.least, estimate.most)


def _within(values: Array, least: Any, most: Any) -> Array:
    return np.asarray(np.minimum(np.maximum(values, least), most))
