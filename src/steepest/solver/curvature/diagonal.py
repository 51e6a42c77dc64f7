"""Metrics for more coefficients than a Hessian can hold.

Each takes the columns' curvature to be the same for all classes, but for a factor. A class bends
the loss only at the rows that could be taken for it, and those lie about a mean of their own. So
each class's intercept takes that mean, which on embeddings saves two thirds of the passes.
"""

from functools import partial

import numpy as np

from ...base.arrays import EPSILON, Array
from ...objective.classes import class_sums
from ...objective.problem import Point, Problem
from ...objective.sums import Curvature, RowCurvature
from .factor import patiently
from .metrics import Metric

#: The inverse of a smaller curvature could overflow.
LEAST_CURVATURE = 1e-290
# A singular value within this many roundings of the rows' size is taken for zero.
_ROUNDINGS = 16
# Sums in each type are trusted down to this share of a column's mean square.
_FLOORS = {np.float32: 2e-6, np.float64: 1e-10}
# A covariance with a smaller standardised eigenvalue would magnify float32's errors in a gradient.
_LEAST_FOR_SINGLE = 1e-4


class Diagonal(Metric):
    """Each column's own curvature, once the intercept has taken its mean.

    Attributes:
        classes: For each output, the rows' mean curvature, as a column.
        mean: For each output, each column's mean, weighted by that curvature.
        within: The columns' variance about those means, over all outputs.
    """

    #: Whether `within` is the whole covariance, and not its diagonal alone.
    has_covariance = False
    allows_single = True

    def __init__(
        self, problem: Problem, point: Point, override: RowCurvature | None = None
    ) -> None:
        super().__init__(problem, point, override)
        self._dtype = point.precision
        self.classes, self.mean, self.within = self._measure()
        self.mean_curvature = float(self.classes.sum())
        own = self.classes * (np.diag(self.within) if self.has_covariance else self.within)
        if problem.past is not None:
            past = problem.past.hessian
            past = past if past.ndim == 1 else np.diag(past)
            earlier = past.reshape(self.theta.shape) / problem.weight
            self.mean *= own[:, :1] / np.maximum(own + earlier, LEAST_CURVATURE)[:, :1]
            own += earlier
        self._inverse = self._invert(own + problem.penalty.l2)

    def _measure(self) -> tuple[Array, Array, Array]:
        problem, outputs = self.problem, len(self.theta)
        even = _even_curvature(problem, self.curvature)
        if even is not None and not self.has_covariance:
            return even[:, None], np.zeros(self.theta.shape), problem.spread**2
        if outputs == 1:
            mean, about_mean = column_curvature(problem, self.curvature, 0)
            return about_mean[None, :1], mean[None], about_mean / (about_mean[0] or 1)
        task = partial(class_sums, self.curvature, self.has_covariance, self._dtype)
        sums = problem.source.map_reduce(task)
        totals = np.maximum(sums.firsts[:, :1], EPSILON * (sums.firsts[:, 0].max() or 1))
        mean = sums.firsts / totals * (problem.free & problem.free[0])
        mean[:, 0] = 0
        seconds, firsts = sums.seconds / totals.sum(), sums.firsts / totals.sum()
        squares = np.diag(seconds) if self.has_covariance else seconds
        floor = _FLOORS[self._dtype] * np.maximum(squares, problem.spread**2)
        if self.has_covariance:
            within = seconds - firsts.T @ mean + np.diag(floor)
            within[0] = within[:, 0] = 0
        else:
            within = np.maximum(seconds - (firsts * mean).sum(axis=0), floor)
        within.flat[0] = 1
        return totals / problem.weight, mean, within

    def _invert(self, curvature: Array) -> Array:
        usable = self.problem.free & (curvature > LEAST_CURVATURE)
        return np.divide(1, curvature, where=usable, out=np.zeros(curvature.shape))

    def _decoupled(self, gradient: Array) -> Array:
        """In coordinates where the columns and the intercept do not interact."""
        gradient = self._against_each_other(gradient)
        return gradient - gradient[:, :1] * self.mean

    def _coupled(self, step: Array) -> Array:
        step[:, 0] -= np.einsum("kj,kj->k", step, self.mean)
        return self._against_each_other(step)

    def _against_each_other(self, vector: Array) -> Array:
        """Moving all classes together changes no prediction, and a ridge is least without it."""
        if len(vector) == 1 or self.problem.penalty.sparsifies:
            return vector
        return np.asarray(vector - vector.mean(axis=0))

    def solve(self, gradient: Array) -> Array:
        return self._coupled(self._decoupled(gradient) * self._inverse)

    def flat_part(self, vector: Array) -> Array:
        return (vector - self._against_each_other(vector)) * self.problem.free


class Covariance(Diagonal):
    """One covariance of the columns for all classes, in a basis where the ridge is diagonal too."""

    has_covariance = True

    def __init__(
        self, problem: Problem, point: Point, override: RowCurvature | None = None
    ) -> None:
        super().__init__(problem, point, override)
        free, usual = np.flatnonzero(problem.free), float(self.classes.mean())
        within, l2 = self.within[np.ix_(free, free)], problem.penalty.l2[free]
        whole = usual * within + np.diag(l2)
        scale = 1 / np.sqrt(np.maximum(np.diag(whole), LEAST_CURVATURE))
        values, vectors = patiently(np.linalg.eigh, whole * scale * scale[:, None])
        self.allows_single = bool(values[0] > _LEAST_FOR_SINGLE)
        basis = vectors * scale[:, None] / np.sqrt(np.maximum(np.abs(values), EPSILON))
        ridge = np.zeros(len(free))
        if l2.any():
            shares, turn = patiently(np.linalg.eigh, basis.T * l2 @ basis)
            basis, ridge = basis @ turn, np.clip(shares, 0, 1)
        self._basis = np.zeros((len(problem.free), len(free)))
        self._basis[free] = basis
        self._inverse = 1 / (self.classes / usual * (1 - ridge) + ridge)

    def solve(self, gradient: Array) -> Array:
        along = self._decoupled(gradient) @ self._basis
        return self._coupled(along * self._inverse @ self._basis.T)


def _even_curvature(problem: Problem, curvature: Curvature) -> Array | None:
    """Each output's curvature, if it is the same in every row."""
    loss, theta = problem.loss, curvature.theta
    is_even = loss.quadratic or not (loss.curvature_depends_on_y or theta[:, 1:].any())
    if not is_even or problem.past is not None or curvature.override is not None:
        return None
    return np.asarray(loss.diagonal(loss.curvature(theta[:, :1].T, np.zeros(1)))[0])


def column_curvature(
    problem: Problem, curvature: Curvature, output: int | None
) -> tuple[Array, Array]:
    """Each column's mean weighted by curvature, and the Hessian's diagonal about that mean."""
    if (h := _even_curvature(problem, curvature)) is not None:
        return 0 * problem.spread, (h.mean() if output is None else h[output]) * problem.spread**2
    moments = problem.source.map_reduce(partial(curvature.moments, output))
    mean, squares = moments.mean - problem.centre, moments.squares
    if not problem.free[0]:
        squares = squares + moments.weight * mean**2
        mean = 0 * mean
    weight = problem.weight * (problem.loss.outputs if output is None else 1)
    return np.append(0.0, mean * problem.free[1:]), np.append(moments.weight, squares) / weight


class RowSpace(Diagonal):
    """For more columns than rows: the Hessian through the singular vectors of the rows.

    Columns are scaled so that a ridge is the identity, so it must hold all of them or none.
    """

    allows_single = False

    def __init__(
        self, problem: Problem, point: Point, override: RowCurvature | None = None
    ) -> None:
        super().__init__(problem, point, override)
        table, loss, l2 = problem.source.whole(), problem.loss, problem.penalty.l2
        self._ridge = float(l2.any())
        self._scale = np.sqrt(self._invert(l2 if self._ridge else problem.spread**2))
        self._scale[0] = 0
        eta = table.X.times(self.theta, problem.centre) * (table.w > 0)[:, None]
        h = (override or loss.curvature)(eta, table.y.astype(np.float64))
        root = np.sqrt(table.w * loss.diagonal(h).mean(axis=1) / problem.weight)
        pooled = self.classes[:, 0] @ self.mean / (self.mean_curvature or 1)
        rows = table.X.design(problem.centre + pooled[1:], root)
        rows *= self._scale
        vectors, values, _ = patiently(np.linalg.svd, rows.T, False)
        size = np.sqrt(self.mean_curvature) * np.linalg.norm(problem.magnitude * self._scale)
        rank = int((values > _ROUNDINGS * EPSILON * size).sum())
        self._basis = vectors[:, :rank]
        relative = self.classes / (self.classes.mean() or 1)
        self._values = relative * values[:rank] ** 2

    def solve(self, gradient: Array) -> Array:
        decoupled = self._decoupled(gradient)
        scaled = decoupled * self._scale
        along = scaled @ self._basis
        step = along / (self._values + self._ridge) @ self._basis.T
        if self._ridge:
            rest = scaled - along @ self._basis.T
            step += rest - rest @ self._basis @ self._basis.T  # Twice, or rounding is left.
        step *= self._scale
        step[:, 0] = decoupled[:, 0] * self._inverse[:, 0]
        return self._coupled(step)

    def flat_part(self, vector: Array) -> Array:
        if self._ridge:
            return super().flat_part(vector)
        scaled = vector * self.problem.spread
        flat = (scaled - scaled @ self._basis @ self._basis.T) * self._scale
        flat[:, 0] = -np.einsum("kj,kj->k", flat, self.mean)
        return np.asarray(flat)
