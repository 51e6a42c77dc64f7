"""The strengths of smooth terms' penalties, by restricted maximum likelihood (REML).

Coefficient k has the ridge `r_k = Σ_j λ_j P_jk`, which is a normal prior of variance `φ / r_k`.
With V the inverse of the penalised Hessian, the marginal likelihood is greatest where, for each j,

    size_j = Σ_k λ_j P_jk θ_k² / φ   equals   freedom_j = Σ_k (λ_j P_jk / r_k) (1 - r_k V_kk).

That is the fixed point of Fellner and Schall's update (Wood and Fasiolo, 2017). Each round solves
it on the quadratic model of the rows, which takes no pass, by Newton's steps in `log λ` with the
average information (Gilmour, Thompson and Cullis, 1995).
"""

import math
from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np

from ..base.arrays import Array, Index
from ..objective.losses import Loss, ParameterEstimate
from ..objective.problem import Point, Problem
from .preconditioners.bordered import Pruned
from .preconditioners.hessian import QuadraticModel

# A part that is off comes on only if its size exceeds what noise gives by 1.4 standard
# deviations, as this adds to its freedom. REML alone would bend one straight line in three.
_HURDLE = 2.0
# The strengths have settled once a step would gain less log-likelihood than this.
_SETTLED, _ROUGHLY = 0.2, 2.0
# After so many rounds that limit rises, since a loss with kinks has a Hessian that jumps.
_PATIENT_ROUNDS, _MOST_ROUNDS, _MOST_STEPS = 6, 25, 12
# No step changes a log λ by much more than this. The limit is halved where the steps turn back.
_LONGEST_STEP = 3.0
# The range of λ, in units of the rows' curvature. At the top, a part has 1e-4 degrees of freedom.
_WEAKEST, _STRONGEST = 1e-8, 1e4
# Noise counts as at least this share of the target's variance, so an exact fit chases no rounding.
_EXACT = 1e-10
# For speed: the first λ, in units of one row's curvature, and the gap at which a round may start.
_FIRST, _DUE = 5.0, 3e-3


def row_noise(loss: Loss, eta: Array, y: Array, w: Array) -> Array:
    """For each row: its weighted slope, that squared, and its weighted curvature."""
    curvature, slopes = loss.curvature(eta, y)[:, 0], np.array(eta, order="C")
    loss.slopes(slopes, y, w)
    return np.column_stack([slopes[:, 0], slopes[:, 0] ** 2, w * curvature])


def _noise_sums(loss: Loss, eta: Array, y: Array, w: Array) -> Array:
    _, squares, curvature = row_noise(loss, eta, y, w).T
    return np.array([len(y), squares.sum(), curvature.sum(), w @ curvature])


class Strengths:
    """The λ of one problem, as `Hyperparameters`. They are in units of the summed loss.

    Args:
        terms: By name, each term's matrix columns and its rows of P.
        counted: Whether the weights count rows.
        earlier: Those of a model with fewer terms, to start from.

    Attributes:
        freedom: By name, each term's effective degrees of freedom.
        dispersion: φ, the variance of the summed gradient over the summed curvature.
    """

    follows_theta_alone = False

    def __init__(
        self,
        problem: Problem,
        terms: dict[str, tuple[Index, Array]],
        counted: bool,
        earlier: "Strengths | None" = None,
    ) -> None:
        self._terms, self._counted = terms, counted
        self._owners = np.repeat(list(terms), [len(rows) for _, rows in terms.values()])
        self._shapes = np.zeros((len(self._owners), len(problem.free)))
        for name, (columns, rows) in terms.items():
            self._shapes[np.ix_(self._owners == name, 1 + columns)] = rows
        inverses = np.divide(1, self._shapes, out=0 * self._shapes, where=self._shapes > 0)
        self._units = np.maximum(inverses @ problem.spread**2, 1e-6)
        self._values: Array = _FIRST * self._units * problem.weight / problem.source.rows
        if earlier:
            self._values[: len(earlier._values)] = earlier._values
        self._curvature: float = earlier._curvature if earlier else 0.0
        self._last: Point | None = None
        self._scale = math.nan  # The loss's own, at the last estimate.
        self.freedom = dict.fromkeys(terms, math.nan)
        self.dispersion, self.rounds, self.settled = 1.0, 0, False
        self.enough, self.mean_curvature = _ROUGHLY, 1.0
        self._hurdle, self._strongest = _HURDLE, _STRONGEST

    def tighten(self) -> None:
        """Until this is called, the strengths settle only as far as the choice of pairs needs."""
        self.enough, self.rounds, self.settled = _SETTLED, 0, False

    def values(self, problem: Problem) -> Array:
        return self._values

    def applied(self, problem: Problem, values: Array) -> Problem:
        self._values = values
        return self._with(problem, values)

    def ridges(self) -> Array:
        """Each matrix column's r, which is 0 if it is in no smooth term."""
        return np.asarray(self._values @ self._shapes[:, 1:])

    def _with(self, problem: Problem, values: Array) -> Problem:
        ridges = values @ self._shapes / problem.weight
        l2 = np.where(ridges > 0, ridges, problem.penalty.l2)
        return replace(problem, penalty=replace(problem.penalty, l2=l2))

    def posterior(self, problem: Problem) -> tuple[Pruned, Array]:
        """The Hessian and the mean of theta for bands, at the strengths of REML itself.

        The hurdle favours a simple shape, and is no evidence that the truth is simple. A part that
        is off might be on, so it keeps some freedom (Marra and Wood, 2012).
        """
        point = self._last
        assert point is not None
        plain = copy(self)
        plain._hurdle, plain._strongest = 0.0, 1.0
        plain._values = np.minimum(self._values, self._curvature * self._units)
        trial = self._with(problem, plain._best(problem, point, _SETTLED))
        hessian = Pruned(trial, point)
        slope = problem.loss_gradient(point) + trial.penalty.l2 * point.theta
        return hessian, point.theta - hessian.solve(slope * problem.free)

    def predictor_scale(self, problem: Problem, point: Point) -> float:
        has_moved = self._last is None or self._last.theta is not point.theta
        return has_moved * 30 * math.sqrt(_DUE * point.loss)

    def precision(self, tol: float) -> float:
        return 0.0  # `estimate` returns the same values once they have settled.

    def estimate(self, problem: Problem, point: Point, model: QuadraticModel) -> ParameterEstimate:
        values, enough = self._values, self.enough * 2 ** max(self.rounds - _PATIENT_ROUNDS, 0)
        moved = abs(point.loss - self._last.loss) * problem.weight if self._last else math.inf
        scale = problem.loss.curvature_scale
        is_same_loss = math.isclose(scale, self._scale, rel_tol=0.1)
        if not (self.settled and is_same_loss and moved <= 5 * enough * self.dispersion):
            self._last, self._scale = point, scale
            values = self._best(problem, point, enough)
            self.settled = values is self._values
            self.rounds += not self.settled
            values = values if self.rounds < _MOST_ROUNDS else self._values
        return ParameterEstimate(values, values, values)

    def _best(self, problem: Problem, point: Point, enough: float) -> Array:
        """The best λ for the quadratic model at a point, or the present ones if they are near."""
        loss, weight, slope = problem.loss, problem.weight, problem.loss_gradient(point)
        rows, squares, curvature, weighted = problem.over_rows(
            point.theta, partial(_noise_sums, loss)
        )
        curvature = curvature or weight
        if self._counted:
            rows, weighted = weight, curvature
        # Separable classes lose their curvature, and the range must not follow it down.
        self._curvature = curvature if loss.robust else self._curvature or curvature
        self.mean_curvature = curvature / weight
        least, most = np.outer([_WEAKEST, self._strongest], self._curvature * self._units)
        least = np.minimum(least, _WEAKEST * self._curvature)
        spread = problem.statistics.target.variance[0] if loss.quadratic else 0.0
        exact = max(_EXACT * float(spread) * weight / rows, 1e-280)
        mean_loss = point.loss - problem.penalty.value(point.theta)
        values, longest, turned = self._values, np.full(len(most), _LONGEST_STEP), 0 * most
        theta, left = point.theta[0], mean_loss
        for _ in range(_MOST_STEPS):
            trial = self._with(problem, values)
            hessian, l2 = Pruned(trial, point), trial.penalty.l2
            for _ in range(2):  # The second step mends what the pruning left.
                move = -hessian.solve((slope + l2 * theta) * problem.free)[0]
                change = hessian.loss_times(move)
                left += float((slope[0] + change / 2) @ move)
                theta, slope = theta + move, slope + change
            used = (1 - l2 * hessian.variances()).clip(0) * problem.free
            self.freedom = {name: float(used[1 + c].sum()) for name, (c, _) in self._terms.items()}

            # The residuals of least squares follow from the model. Those of others wait a round.
            share = max(left / mean_loss, 1e-6) if loss.quadratic and mean_loss > 0 else 1.0
            measured = share * squares / curvature * rows / max(rows - used.sum(), 1)
            known = weighted / curvature if loss.classifies else min(weighted / curvature, 1)
            dispersion = known if loss.classifies else max(measured, known * loss.known_dispersion)
            self.dispersion = max(dispersion, exact)

            parts = values[:, None] * self._shapes / weight
            each = parts * np.divide(used, l2, out=0 * l2, where=l2 > 0)
            freedom, scatter = each.sum(axis=1), np.linalg.norm(each, axis=1)
            pulls = parts * theta * math.sqrt(weight / self.dispersion)
            sizes = pulls @ theta * math.sqrt(weight / self.dispersion)
            # Twice the slope in log λ.
            rise = freedom + self._hurdle * scatter / (1 + scatter**2) - sizes
            moving = np.where(rise > 0, values < most, values > least) & (rise != 0)
            longest = np.where(rise * turned < 0, longest / 2, longest)
            pulls, turned = pulls[moving], rise
            priors = np.divide(pulls, l2, out=0 * pulls, where=l2 > 0)
            information = pulls @ (priors - hessian.solve(pulls)).T
            information += np.diag(np.abs(rise[moving]) / longest[moving])
            step = np.zeros(len(values))
            step[moving] = _solved(information, rise[moving]).clip(-_LONGEST_STEP, _LONGEST_STEP)
            is_waking = (step < -1) & (values >= most / self._strongest)  # It gains little as yet.
            if abs(step @ rise) / 4 < enough and not is_waking.any():
                break
            values = np.clip(values * np.exp(step), least, most)
        return values


def _solved(information: Array, rise: Array) -> Array:
    """Its rows differ greatly in size, and rounding may have left it singular."""
    scale = 1 / np.sqrt(np.abs(information.diagonal()) + 1e-300)
    scaled = information * scale * scale[:, None] + 1e-6 * np.eye(len(rise))
    return np.asarray(scale * np.linalg.solve(scaled, scale * rise))
