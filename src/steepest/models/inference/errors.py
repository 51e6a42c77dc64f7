"""Fit quality and standard errors, from one more look at the rows."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ...base.arrays import Array
from ...descent.result import Status
from ...objective.losses import Loss, Squared
from ...objective.problem import Point, Problem
from ...solver.curvature.metrics import Dense
from ...solver.curvature.preconditioner import LARGEST
from ...solver.optimality.judge import collinearity
from ..fitted import Fit

# Coefficients count as the optimum of some rows within this much log-likelihood.
_NEAR = 0.05
# A loss within this many times the predictor's rounding is no more than that.
_ROUNDINGS = 100


class Counts(NamedTuple):
    """Sums over the rows. The last three are weighted."""

    rows: float  # Those with any weight.
    fractional: float  # Those whose weight is not a whole number.
    right: float  # Classified correctly, or within Huber's delta.
    squares: float  # Of the residuals.
    clipped_squares: float


class Errors(NamedTuple):
    """`roots.T @ roots` is the covariance of theta, in the user's units."""

    roots: Array
    freedom: float  # The degrees of freedom of Student's t. Infinity stands for the normal.


def count_rows(problem: Problem, theta: Array) -> Counts:
    return Counts(*problem.over_rows(theta, partial(_counts, problem.loss)))


def _counts(loss: Loss, eta: Array, y: Array, w: Array) -> Array:
    mean = loss.mean(eta)
    size = np.abs((mean.argmax(axis=1) if loss.classifies else mean[:, 0]) - y)
    right, clipped = size <= (0 if loss.classifies else loss.delta), size.clip(0, loss.delta)
    return np.array([len(w), np.count_nonzero(w % 1), w @ right, w @ size**2, w @ clipped**2])


def quality(problem: Problem, point: Point, counts: Counts) -> dict[str, float]:
    """R² or deviance explained, each against the best constant with the same offset."""
    loss, weight = problem.loss, problem.weight
    found = {"rows": int(counts.rows)}
    if loss.link.has_units:
        variance = float(problem.statistics.target.variance[0])
        explained = 1 - counts.squares / weight / variance if variance else float("nan")
        return found | {"r_squared": explained, "rmse": (counts.squares / weight) ** 0.5}
    totals, blank = problem.statistics.totals, problem.constant.copy()
    blank[:, 0] = loss.constant(totals / weight)
    if loss.link.multiplicative and totals.any():  # An offset shifts the best constant.
        blank[:, 0] -= np.log1p(problem.summed_loss(blank).gradient[:, 0] / totals)
    null = problem.summed_loss(blank).loss
    explained = 1 - point.loss * weight / null if null else float("nan")
    more = {"accuracy": counts.right / weight} if loss.classifies else {}
    return found | {"deviance_explained": explained, "deviance": 2 * point.loss * weight} | more


def why_no_errors(fit: Fit) -> str | None:
    """The reasons that are known without the rows."""
    if fit.alpha:
        return "a penalty biases the coefficients. Fit with alpha=0 to get them"
    if fit.result.status is Status.UNBOUNDED:
        return "there is no finite optimum"
    if fit.loss.outputs * (1 + fit.schema.width) > LARGEST:
        return f"they are computed for at most {LARGEST:,} coefficients"
    return None


def standard_errors(fit: Fit, problem: Problem, point: Point, counts: Counts) -> Errors | str:
    """Those of statsmodels' OLS, GLM, MNLogit and RLM, or else the reason that there are none."""
    loss, weight = problem.loss, problem.weight
    metric = Dense(problem, point)
    gain = metric.newton(point).gain
    if loss.robust:
        metric = Dense(replace(problem, loss=Squared()), point)
    if metric.flat.size:
        return f"they are not unique. {collinearity(metric)}".removesuffix(".")
    # Whole-number weights count rows. Others say how precise each row is.
    rows, fitted = counts.rows if counts.fractional else weight, len(metric.free)
    variance, freedom = 1.0, np.inf
    if not loss.known_dispersion:
        if rows <= fitted or not counts.right:
            return "there are no rows to spare for measuring the noise"
        if point.loss <= _ROUNDINGS * problem.rounding(point.theta):
            return "the fit is exact, so there is no noise to measure"
        inside = counts.right / weight
        correction = (1 + fitted / rows * (1 - inside) / inside) / inside  # Huber (1981), H1.
        variance = counts.clipped_squares / (rows - fitted) * correction**2
        freedom = np.inf if loss.robust else rows - fitted
    excused = 10 * (fit.result.gap or 0) * point.loss if fit.result.converged else 0
    if (
        gain
        > _NEAR * variance / weight
        + excused
        + _ROUNDINGS * metric.mean_curvature * problem.rounding(point.theta)
    ):
        return "these coefficients are not the optimum for these rows"
    roots = metric.shaped(metric.whiten) * np.sqrt(variance / weight)
    roots[..., 0] -= roots[..., 1:] @ problem.centre
    return Errors(roots, freedom)
