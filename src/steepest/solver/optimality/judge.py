"""The optimality test. Every method, however it steps, is judged here."""

import math
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ...base.arrays import Array
from ...base.messages import listed
from ...data.source import Block
from ...descent.loop import Verdict
from ...descent.result import Status
from ...objective.problem import Point
from ...objective.sums import Curvature
from ..curvature.metrics import Dense
from ..curvature.preconditioner import Preconditioner
from . import separation

# A quadratic model holds over a change in the predictor of this share of the loss's reach.
_LOCAL = 0.3
# A metric is measured again once a predictor has moved this many reaches.
_STALE = 1.5
# Predictors beyond this many reaches are in the loss's straight tails, where only ratios matter.
_TAIL = 50
# Plain steps stop moving theta while the loss is still this many times that of rounding.
_STUCK = 1e4
# A wide fit with no optimum ends at this gain or after this many passes: the rest is then fitted.
_DOOMED_GAIN, _DOOMED_PASSES = 1e-9, 200
# Below this gap, a long step crosses only a flat, and it may be made of rounding alone.
_FUTILE = 1e-15


class Finding(NamedTuple):
    gap: float
    is_bound: bool = False
    verdict: Verdict | None = None


class Judge:
    """Bounds or estimates `(objective - optimum) / objective`."""

    def __init__(self, preconditioner: Preconditioner, tol: float, plain: bool = False) -> None:
        """`plain` says that the steps are not preconditioned."""
        self.preconditioner, self.problem = preconditioner, preconditioner.problem
        self.tol, self._exact = tol, _STUCK if plain else 1.0
        self._may_escape = separation.may_escape(self.problem)
        # A gross outlier can dwarf the rest of Huber's objective, so `tol` holds its step too.
        self._local = (
            _LOCAL if self.problem.loss.exponential_tail else min(_LOCAL, 100 * math.sqrt(tol))
        )

    def floor(self, point: Point) -> float:
        """The loss that rounding alone would leave in a perfect fit."""
        return (
            self.preconditioner.at(point).mean_curvature
            * self.problem.allowed_rounding(point.theta)
            / 2
        )

    def noise(self, point: Point) -> float:
        """By how much rounding may move the objective."""
        floor = self.floor(point)
        return floor + 2 * math.sqrt(floor * abs(point.loss)) + 1e-14 * abs(point.loss)

    def roughly(self, point: Point) -> Finding:
        """For a fit that is only the start of another."""
        if self._may_escape and (way := separation.total_escape(self.problem, point)) is not None:
            return Finding(1.0, verdict=self._unbounded(way))
        gap = self.preconditioner.newton(point).gain / (point.loss + self.floor(point) or 1)
        return Finding(gap, verdict=Verdict(Status.CONVERGED, "") if gap <= self.tol else None)

    def __call__(self, point: Point, last: bool = False) -> Finding:
        """At the `last` point, the gap is measured afresh even if it is far from `tol`."""
        problem, preconditioner = self.problem, self.preconditioner
        if last and preconditioner.is_stale(point):
            preconditioner.refresh(point)
        rough = self.roughly(point)
        if rough.verdict and rough.verdict.status is Status.UNBOUNDED:
            return rough
        gap, metric = self._gap(point), preconditioner.at(point)
        # The conservative gap of a wide model never closes while a column runs off.
        if self._may_escape and not isinstance(metric, Dense) and self._lone_escape is not None:
            preconditioner.stay()
            done = rough.gap <= max(self.tol, _DOOMED_GAIN) or problem.tally.passes > _DOOMED_PASSES
            return Finding(
                gap, verdict=self._unbounded(self._lone_escape) if done or last else None
            )
        if problem.loss.quadratic:
            is_bound = (
                metric.exact or problem.penalty.holds_any
            ) and not problem.penalty.sparsifies
            return self._verdict(point, Finding(gap, is_bound))
        if (gap <= self.tol or last) and (metric.exact or not problem.penalty.holds_any):
            return self._checked(point, gap, last)
        return self._verdict(point, Finding(gap))

    @cached_property
    def _lone_escape(self) -> Array | None:
        return separation.lone_escape(self.problem)

    def _checked(self, point: Point, gap: float, last: bool) -> Finding:
        """The gap holds only if the curvature is much the same from the metric to the optimum."""
        problem, preconditioner = self.problem, self.preconditioner
        metric, (step, gain, _) = preconditioner.at(point), preconditioner.newton(point)
        task = partial(_changes, problem.curvature(point.theta), metric.theta, step)
        drift, ahead, settled = metric.problem.source.map_reduce(task, np.maximum)
        doubt = math.exp(min(drift, _TAIL))
        if drift > _STALE or gap * doubt > self.tol >= gap:
            preconditioner.refresh(point)
            return self(point, last)
        if self._may_escape and settled and isinstance(metric, Dense):
            way = separation.partial_escape(problem, metric, point, step)
            if way is not None:
                return Finding(gap, verdict=self._unbounded(way))
        elif self._may_escape and settled and preconditioner.climb(point):
            return self(point, last)
        futile = (last or problem.loss.exponential_tail) and gap <= min(self.tol, _FUTILE)
        if ahead * doubt > self._local and gain > self.floor(point) and not futile:
            return Finding(gap)
        return self._verdict(point, Finding(gap * doubt))

    def _verdict(self, point: Point, finding: Finding) -> Finding:
        gap, metric = finding.gap, self.preconditioner.at(point)
        if gap > self.tol:
            return finding
        qualifier = "at most" if finding.is_bound else "about"
        reason = f"The relative gap to the optimum is {qualifier} {gap:.1e}."
        reason = reason if gap else "The optimum is reached, to rounding."
        if isinstance(metric, Dense) and metric.flat.size:
            reason += f" {collinearity(metric)}"
        return finding._replace(verdict=Verdict(Status.CONVERGED, reason))

    def _gap(self, point: Point) -> float:
        problem, preconditioner = self.problem, self.preconditioner
        _, gain, excess = preconditioner.newton(point)
        floor = self.floor(point)
        if gain <= floor * (1 if excess < math.inf else 1e-3) or point.loss <= self._exact * floor:
            return 0.0
        excess *= (1 - floor / gain) / preconditioner.share if gain > floor else 1
        if not problem.loss.quadratic:
            excess *= 2  # An exponential tail has twice the fall that its parabola predicts.
        if problem.penalty.sparsifies and not preconditioner.at(point).exact:
            excess = min(excess, self._duality_gap(point) + gain)
        return min(excess / point.loss, 1.0)

    def _duality_gap(self, point: Point) -> float:
        """From convexity, and the fact that no optimum has an L1 term above the objective."""
        l1, held = self.problem.penalty.l1, self.problem.penalty.l1 > 0
        theta, gradient = point.theta[:, held], point.gradient[:, held]
        overshoot = max(float((np.abs(gradient) / l1[held]).max()) - 1, 0)
        slack = float((np.abs(theta) * (l1[held] + gradient * np.sign(theta))).sum())
        return abs(slack) + overshoot * point.loss

    def _unbounded(self, direction: Array) -> Verdict:
        names, classifies = (
            separation.culprits(self.problem, direction),
            self.problem.loss.classifies,
        )
        if not names:
            cause = "a class has no weight" if classifies else "every count is zero"
            return Verdict(Status.UNBOUNDED, f"There is no finite optimum: {cause}.")
        cause = (
            f"separation. Classes are told apart without error by {listed(names)}"
            if classifies
            else f"only zero counts occur in a group of rows marked by {listed(names)}"
        )
        return Verdict(
            Status.UNBOUNDED,
            f"There is no finite optimum: {cause}, so those coefficients would grow for ever. "
            "Predictions are still usable. For finite coefficients, set alpha above 0.",
        )


def collinearity(metric: Dense) -> str:
    """A sentence that names the columns along which a metric is flat."""
    flat = metric.flat * metric.spread[:, None]
    sizes = np.abs(metric.shaped(flat / np.abs(flat).max(axis=0).clip(1e-300))).max(axis=(0, 1))
    names = listed(metric.problem.schema.labels(np.flatnonzero(sizes[1:] > 1e-6)))
    return f"Columns {names} are collinear, so other coefficients fit as well as these."


def _changes(here: Curvature, earlier: Array, step: Array, block: Block) -> Array:
    """The most reaches that a predictor has moved and will move, and whether any has settled."""
    loss, found = here.loss, np.zeros(3)
    vectors = np.vstack([here.theta, here.theta - earlier, step])
    for chunk in block.chunks(block.X.dense_width + len(vectors)):
        values, y = chunk.X.quick_times(vectors, here.centre).T, chunk.y
        if chunk.weights is not None:
            values, y = values[:, chunk.weights > 0], y[chunk.weights > 0]
        eta, moves = values[: loss.outputs], np.abs(values[loss.outputs :])
        far = np.abs(eta if loss.exponential_tail else eta - y)
        if far.max(initial=0) > _TAIL * loss.reach:
            moves /= np.maximum(1, far.max(axis=0) / (_TAIL * loss.reach))
        settled = loss.may_lack_optimum and loss.settled(eta.T, y, separation.SETTLED).any()
        longest = moves.reshape(2, -1).max(axis=1, initial=0) / loss.reach
        found = np.maximum(found, np.append(longest, settled))
    return found
