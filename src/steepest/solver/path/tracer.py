"""One fold's path, a few penalties at a time. Those start where the last ones ended (Friedman,
Hastie and Tibshirani, 2010).

A wide L1 path is fitted on a working set. One pass then checks the KKT condition `|g| <= l1` on
the other columns, as after the strong rules of Tibshirani et al. (2012). Where it holds at the
dual point, those columns add nothing to the gap, and so the certificate covers them too.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from ...base.arrays import Array, Index, Mask
from ...data.copies import copy_columns
from ...data.source import InMemory
from ...objective import many
from ...objective.losses import Loss
from ...objective.problem import CANCELLED, Problem, QuadraticSummary
from ..proximal.model import working_set
from ..run import Plan
from ..solve import solve
from .fitting import Fitting, Fold, LaggedHessian
from .newton import DRIFT, BatchedNewton, OneFold, measure, prove

#: A path's own steps take at most this many coefficients at a time.
LARGEST = 1500
#: Past this many coefficients, an L1 path works on a working set of columns.
SCREENED = 300
# It takes so many penalties on the same columns, before one pass checks all the others.
_WINDOW = 9
# Beside the columns in the model, it takes at most this share of their number, and some more.
_SPARE_SHARE, _SPARE_COLUMNS = 0.3, 200
# Those columns are copied into memory, up to this size if there is no budget.
_COPIED_BYTES = 500_000_000
# Steps are cheap here, so the fits on all rows go on to this relative gain. The others go to this
# share of the gap that is to be proven, as held-out losses need more digits than the objective.
_AIM, _FOLD_AIM = 1e-10, 2e-3
_EXACT_ROUNDS = 3
# For speed: fits are made together if their first steps are within so many times a Hessian's reach.
# So many are tried at first. Past so many coefficients, a factor for each would cost too much.
_SPAN, _FIRST_WINDOW, _WINDOWED = 3, 32, 120


class PathFits(NamedTuple):
    """The ends of a fold's fits at some penalties.

    Attributes:
        losses: Each with the parameter that was estimated for that fit, if any.
        failures: The solver's message for each fit that did not converge, and "" for the others.
    """

    thetas: Array
    gaps: Array
    losses: list[Loss]
    failures: list[str]

    @classmethod
    def of(cls, thetas: Array, gaps: Array, loss: Loss) -> "PathFits":
        return cls(thetas, gaps, [loss] * len(gaps), [""] * len(gaps))

    @classmethod
    def joined(cls, parts: Sequence["PathFits"]) -> "PathFits":
        thetas, gaps, losses, failures = zip(*parts, strict=True)
        return cls(np.concatenate(thetas), np.hstack(gaps), [*chain(*losses)], [*chain(*failures)])

    def put(self, place: int, one: "PathFits") -> None:
        self.thetas[place], self.gaps[place] = one.thetas[0], one.gaps[0]
        self.losses[place], self.failures[place] = one.losses[0], one.failures[0]


def can_batch(problem: Problem, plan: Plan) -> bool:
    """Batched steps have no outer loop, and no exact search for a loss with kinks."""
    return not (plan.outer or problem.loss.kinks)


def single_fit(problem: Problem, alpha: float, plan: Plan, start: Array) -> PathFits:
    """By the general solver. `problem` has the penalty for an alpha of 1."""
    problem = problem.at_alpha(alpha)
    solution = solve(problem, plan, problem.pinned(start))
    result = solution.result
    gap = np.array([math.nan if result.gap is None else result.gap])
    failure = "" if result.converged else result.message
    return PathFits(solution.point.theta[None], gap, [solution.problem.loss], [failure])


def finished(fits: Fitting, is_done: Mask, plan: Plan, start: Array) -> PathFits:
    """Those that are not done go to the general solver, from the fit before or else the start."""
    problem = fits.fold.problem
    ended = PathFits.of(fits.ends.copy(), fits.gap.copy(), problem.loss)
    for place in (~is_done).nonzero()[0].tolist():
        start = ended.thetas[place - 1] if place else start
        ended.put(place, single_fit(problem, fits.alphas[place], plan, start))
    return ended


class WarmStarts:
    """Fits penalties on the same columns, as many at a time as one Hessian serves.

    Args:
        summed: For a quadratic loss, its sum over the rows. Nothing then reads the rows again.
    """

    def __init__(
        self, fold: Fold, newton: BatchedNewton, theta: Array, summed: QuadraticSummary | None
    ) -> None:
        self._fold, self._newton, self._summed, self._theta = fold, newton, summed, theta
        self._window = _FIRST_WINDOW
        problem = fold.problem
        if summed:
            self._hessian = LaggedHessian(fold, theta, summed.hessian, None, problem.weight)
        else:
            (self._hessian,) = measure([(fold, theta)], newton.rows)
            self._sums = np.append(*problem.summed_loss(theta)[1:])[None]

    def fit(self, alphas: Array) -> Fitting:
        fits, rest = Fitting(self._fold, alphas), np.arange(len(alphas))
        while len(rest):
            at = self._exactly(fits, rest, self._summed) if self._summed else self._near(fits, rest)
            if fits.objective[last := at[-1]] < math.inf:
                self._theta, self._sums = fits.theta[last], fits.sums[last, None]
                self._hessian = fits.hessians[last]
            rest = rest[len(at) :]
        return fits

    def _near(self, fits: Fitting, rest: Index) -> Index:
        """Fit the next penalties whose first steps are short enough, and return their places."""
        at = rest[: self._window if self._theta.size <= _WINDOWED else 1]
        fits.start(at, self._theta, self._hessian)
        fits.accept(self._sums.repeat(len(at), 0))
        fits.plan()
        reach = _SPAN * DRIFT * self._fold.problem.loss.curvature_scale
        count = max(1, int((self._hessian.distances(fits.step[at]) <= reach).sum()))
        fits.is_open[at[count:]], self._window = False, 2 * count
        self._newton.close([fits])
        return at[:count]

    def _exactly(self, fits: Fitting, at: Index, summed: QuadraticSummary) -> Index:
        fits.start(at, self._theta, self._hessian)
        fits.accept(summed.sums(self._theta[None]).repeat(len(at), 0))
        least = CANCELLED * summed.point.loss / self._fold.problem.weight
        for _ in range(_EXACT_ROUNDS):
            fits.plan()
            fits.accept(summed.sums(fits.trial[fits.is_open]))
            fits.trial[:], fits.step[:] = fits.theta, 0
            fits.is_ready[:] = fits.is_open & (fits.objective > least)
            prove([fits])
            fits.is_open &= ~(fits.gap <= (self._newton.tol or math.inf))
            if not len(moved := fits.is_open.nonzero()[0]):
                break
            fits.moved = moved
        return at


class Tracer:
    """Chooses how each fit is made. What its own steps cannot prove goes to the general solver.

    Args:
        problem: The fold's, with the penalty for an alpha of 1.
        plan: For the general solver.
        tol: The gap to be proven.
    """

    def __init__(
        self,
        number: int,
        problem: Problem,
        plan: Plan,
        tol: float,
        summed: QuadraticSummary | None = None,
    ) -> None:
        self._problem, self._plan, self._tol = problem, plan, tol
        self._fold, self._theta = Fold(number, problem), problem.constant
        self._aim = _FOLD_AIM * tol if number else _AIM
        self._gradient: Array | None = None
        self._columns: Index = np.empty(0, np.int64)
        self._stepper: WarmStarts | None = None
        size, batches = problem.constant.size, can_batch(problem, plan)
        self._screens = batches and problem.penalty.sparsifies and size > SCREENED and not summed
        if batches and size <= LARGEST and not self._screens:
            newton = BatchedNewton(OneFold(problem.source), tol, self._aim)
            self._stepper = WarmStarts(self._fold, newton, self._theta, summed)

    def advance(self, alphas: Array) -> PathFits:
        """Fit the next penalties."""
        if self._stepper:
            fits = self._stepper.fit(alphas)
            ended = finished(fits, fits.gap <= self._tol, self._plan, self._theta)
            self._theta = ended.thetas[-1]
            return ended
        parts = []
        while len(alphas):
            more = self._screened(alphas[:_WINDOW]) if self._screens else None
            if more is None:
                more = single_fit(self._problem, alphas[0], self._plan, self._theta)
                self._problem = replace(self._problem, loss=more.losses[0])
                self._theta, self._gradient = more.thetas[0], None
            parts.append(more)
            alphas = alphas[len(more.gaps) :]
        return PathFits.joined(parts)

    def _screened(self, alphas: Array) -> PathFits | None:
        """Fit on the working set, and keep the fits that no other column would enter."""
        problem, columns = self._problem, self._working_columns(alphas[-1])
        if columns is None:
            return None
        places, fits = np.append(0, 1 + columns), self._stepper_within(columns).fit(alphas)
        if not (count := int(np.append(fits.gap <= self._tol, False).argmin())):
            return None
        thetas = np.zeros((count, *self._theta.shape))
        thetas[..., places] = fits.ends[:count]
        outside = problem.free.copy()
        outside[places] = False
        self._columns = columns[:0]
        for place, gradient in enumerate(self._gradients(thetas)):
            self._theta, self._gradient = thetas[place], gradient
            # The dual point changed the rows' slopes, and with them each gradient by at most this.
            error = fits.change[place] * problem.spread + fits.rounding[place] * problem.magnitude
            penalty = problem.penalty.times(alphas[place])
            margins = penalty.margins(self._theta, gradient).min(axis=0)
            if len(violating := np.flatnonzero((margins < error) & outside)):
                # A first fit that fails keeps its columns, so that the next attempt gets further.
                worst = violating[np.argsort(margins[violating] / error[violating])] - 1
                self._columns = np.append(columns[: 0 if place else None], worst[:_SPARE_COLUMNS])
                count = place
                break
        return PathFits.of(thetas[:count], fits.gap[:count], problem.loss)

    def _gradients(self, thetas: Array) -> Array:
        problem = self._problem
        task = partial(many.quick_gradients, problem.loss, problem.centre, thetas)
        return problem.source.map_reduce(task) / problem.weight

    def _working_columns(self, alpha: float) -> Index | None:
        """The columns in the model and those nearest to entering, or None if they are too many."""
        problem, theta, penalty = self._problem, self._theta, self._problem.penalty.times(alpha)
        inside = (theta.any(axis=0) | ~penalty.binding(theta).all(axis=0) & problem.free)[1:]
        inside[self._columns] = True
        source, outputs = problem.source, len(theta)
        column_bytes = 8 * source.stored / source.width
        most = int(min(LARGEST / outputs, (source.memory or _COPIED_BYTES) / 2 / column_bytes))
        if (count := int(inside.sum())) + _SPARE_COLUMNS / outputs > most:
            return None
        if self._gradient is None:
            self._gradient = self._gradients(theta[None])[0]
        margins = penalty.margins(theta, self._gradient).min(axis=0)
        spare = min(int(_SPARE_SHARE * count + _SPARE_COLUMNS / outputs), most - count)
        return np.flatnonzero(working_set(problem, np.append(True, inside), margins, spare)[1:])

    def _stepper_within(self, columns: Index) -> WarmStarts:
        source = InMemory(copy_columns(self._problem.source, columns), self._problem.source.threads)
        problem = self._problem.within(columns, source)
        theta, summed = self._theta[:, np.append(0, 1 + columns)], None
        if problem.loss.quadratic:
            summed = source.map_reduce(partial(many.quadratic, problem.curvature(theta)))
        newton = BatchedNewton(OneFold(source), self._tol, self._aim)
        return WarmStarts(Fold(self._fold.number, problem), newton, theta, summed)
