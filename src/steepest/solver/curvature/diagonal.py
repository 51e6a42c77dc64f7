"""Metrics for more columns than a Hessian can hold: its diagonal, and the span of the rows."""

from functools import partial

import numpy as np

from ...base.arrays import EPSILON, Array
from ...objective.problem import Point, Problem
from ...objective.sums import Curvature, RowCurvature
from .factor import patiently
from .metrics import Metric

#: The inverse of a smaller curvature could overflow.
LEAST_CURVATURE = 1e-290
# A singular value within this many roundings of the rows' size is taken for zero.
_ROUNDINGS = 16


class Diagonal(Metric):
    """Each column's own curvature, once the intercept has taken its mean, times the classes'.

    Attributes:
        mean: Each column's mean, weighted by curvature.
        rows: The loss's curvature about that mean, for each mixture of classes and each column.
    """

    def __init__(
        self, problem: Problem, point: Point, override: RowCurvature | None = None
    ) -> None:
        super().__init__(problem, point, override)
        self._mixing, self._classes = _between_classes(problem, self.curvature)
        self.mean, pooled = column_curvature(problem, self.curvature, None)
        self.mean_curvature = float(pooled[0]) * problem.loss.outputs
        self.rows = self._classes * pooled
        if problem.past is not None:
            past = problem.past.hessian
            past = past if past.ndim == 1 else np.diag(past)
            earlier = past.reshape(self.theta.shape).mean(axis=0) / problem.weight
            self.mean *= self.rows[0, 0] / (self.rows[0, 0] + earlier[0] or 1)
            self.rows += earlier
        self._inverse = self._invert(self.rows + problem.penalty.l2)

    def _invert(self, curvature: Array) -> Array:
        usable = self.problem.free & (curvature > LEAST_CURVATURE)
        return np.divide(1, curvature, where=usable, out=np.zeros(curvature.shape))

    def _decoupled(self, gradient: Array) -> Array:
        """In coordinates where the classes, and the columns and the intercept, do not interact."""
        mixed = self._mixing @ gradient if len(gradient) > 1 else gradient
        return mixed - mixed[:, :1] * self.mean

    def _coupled(self, step: Array) -> Array:
        step[:, 0] -= step @ self.mean
        return self._mixing.T @ step if len(self.theta) > 1 else step

    def solve(self, gradient: Array) -> Array:
        return self._coupled(self._decoupled(gradient) * self._inverse)


def _between_classes(problem: Problem, curvature: Curvature) -> tuple[Array, Array]:
    """Mixtures of the classes that do not interact, and the relative curvature of each."""
    outputs = problem.loss.outputs
    if outputs == 1 or problem.penalty.sparsifies:
        return np.eye(outputs), np.ones((outputs, 1))
    coupling = problem.source.map_reduce(curvature.coupling)
    # Moving all classes together is left out: it is given the one negative eigenvalue.
    values, vectors = np.linalg.eigh(coupling / (np.trace(coupling) / outputs or 1.0) - 1)
    return vectors[:, 1:].T, np.maximum(values[1:, None], EPSILON)


def column_curvature(
    problem: Problem, curvature: Curvature, output: int | None
) -> tuple[Array, Array]:
    """Each column's mean weighted by curvature, and the Hessian's diagonal about that mean."""
    loss, theta = problem.loss, curvature.theta
    is_even = loss.quadratic or not (loss.curvature_depends_on_y or theta[:, 1:].any())
    if is_even and problem.past is None and curvature.override is None:
        h = loss.diagonal(loss.curvature(theta[:, :1].T, np.zeros(1)))[0]  # That of every row.
        return 0 * problem.spread, (h.mean() if output is None else h[output]) * problem.spread**2
    moments = problem.source.map_reduce(partial(curvature.moments, output))
    mean, squares = moments.mean - problem.centre, moments.squares
    if not problem.free[0]:
        squares = squares + moments.weight * mean**2
        mean = 0 * mean
    weight = problem.weight * (loss.outputs if output is None else 1)
    return np.append(0.0, mean * problem.free[1:]), np.append(moments.weight, squares) / weight


class RowSpace(Diagonal):
    """For more columns than rows: the Hessian through the singular vectors of the rows.

    Columns are scaled so that a ridge is the identity, so it must hold all of them or none.
    """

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
        rows = table.X.design(problem.centre + self.mean[1:], root)
        rows *= self._scale
        vectors, values, _ = patiently(np.linalg.svd, rows.T, False)
        size = np.sqrt(self.mean_curvature) * np.linalg.norm(problem.magnitude * self._scale)
        rank = int((values > _ROUNDINGS * EPSILON * size).sum())
        self._basis = vectors[:, :rank]
        self._values = self._classes * values[:rank] ** 2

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
        flat[:, 0] = -flat @ self.mean
        return np.asarray(flat)
