"""Stand-ins for the Hessian, from the exact one down to its diagonal.

A metric turns a gradient into a step, and says how far above the optimum that gradient allows
the objective to be. One that is not exact cannot see how flat the flattest direction is, so for
that it relies on the penalty, or on a small share of its own curvature.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.linalg import svd

from ...base.arrays import EPSILON, Array, Index
from ...objective.problem import Point, Problem
from .factor import factor, part_along

# The least share of a metric's curvature that the real one is taken to have, in any direction.
# For a diagonal, it admits columns that agree to eight digits and more.
_DIAGONAL_DOUBT = 1e-16
# Classes may see the columns differently, but their collinearity is known.
_SHARED_DOUBT = 1e-8


class Newton(NamedTuple):
    """A metric's view from one point."""

    step: Array
    gain: float  # The fall in the objective that it predicts for the step.
    excess: float  # The most that the objective may lie above its optimum.


class Metric(ABC):
    #: Whether this is the Hessian of its rows.
    exact: ClassVar[bool] = True
    #: The rows' mean curvature in the predictor.
    mean_curvature: float
    #: The mean loss's Hessian over all of theta, if this metric has it.
    hessian: Array | None = None

    def __init__(self, problem: Problem, point: Point) -> None:
        self.problem, self.theta = problem, point.theta

    @abstractmethod
    def solve(self, gradient: Array) -> Array: ...

    def excess(self, gradient: Array, gain: float) -> float:
        return gain

    def newton(self, point: Point) -> Newton:
        slope = self.problem.slope(point)
        step = -self.solve(slope)
        gain = -float(np.vdot(slope, step)) / 2
        return Newton(step, gain, self.excess(slope, gain))

    def flat_part(self, vector: Array) -> Array:
        """The part of a vector like theta along which the curvature is known to be zero."""
        return np.zeros(vector.shape)

    def serves(self, point: Point) -> bool:
        """Whether it can be used at this point at all."""
        return True


def hessian(
    problem: Problem,
    theta: Array,
    columns: Index | None = None,
    rule: Callable[[Array, Array], Array] | None = None,
) -> Array:
    """The Hessian of the summed loss, over the intercept and some columns, output by output."""
    task = partial(problem.curvature(theta, rule).matrix, columns)
    total = problem.source.map_reduce(task)
    if problem.past is not None:
        places = np.arange(theta.size).reshape(theta.shape)
        at = (places if columns is None else places[:, np.append(0, 1 + columns)]).ravel()
        past = problem.past.hessian
        total += past[np.ix_(at, at)] if past.ndim == 2 else np.diag(past[at])
    return total


class Dense(Metric):
    """The Hessian itself."""

    def __init__(
        self, problem: Problem, point: Point, rule: Callable[[Array, Array], Array] | None = None
    ) -> None:
        super().__init__(problem, point)
        outputs, size = self.theta.shape
        self._curvature = problem.curvature(self.theta, rule)
        self.hessian = whole = hessian(problem, self.theta, rule=rule) / problem.weight
        self.free = np.flatnonzero(np.tile(problem.free, outputs))
        self.spread = np.tile(problem.spread, outputs)[self.free]
        diagonal = np.diag(whole).reshape(outputs, size)
        self.mean_curvature = float(diagonal[:, 0].sum())
        # Moving all classes together changes no prediction. Curvature there keeps steps out of it.
        self._together = diagonal.mean(axis=0) / outputs if outputs > 1 else np.zeros(size)
        whole = whole + np.diag(np.tile(problem.penalty.l2, outputs))
        if outputs > 1:
            whole += np.kron(np.ones((outputs, outputs)), np.diag(self._together))
        sizes = diagonal + diagonal[:, :1] * np.append(0.0, problem.centre) ** 2
        if len(self.free) < len(whole):
            whole = whole[np.ix_(self.free, self.free)]
        usual = (self.mean_curvature or 1) * self.spread**2
        times = self._times if problem.past is None else None
        self.whiten, self.flat = factor(whole, times, sizes.ravel()[self.free], usual)
        if self.flat.size:
            self.whiten -= part_along(self.flat, self.whiten, self.spread)

    def _times(self, columns: Array) -> Array:
        problem, vectors = self.problem, self.shaped(columns)
        product = problem.source.map_reduce(partial(self._curvature.times, vectors))
        product = product / problem.weight + problem.penalty.l2 * vectors
        product += self._together * vectors.sum(axis=1, keepdims=True)
        return product.reshape(len(vectors), -1)[:, self.free].T

    def shaped(self, columns: Array) -> Array:
        """Turn each column over the free coefficients into an array like theta."""
        vectors = np.zeros((columns.shape[1], self.theta.size))
        vectors[:, self.free] = columns.T
        return vectors.reshape(-1, *self.theta.shape)

    def solve(self, gradient: Array) -> Array:
        step = np.zeros(gradient.shape)
        step.flat[self.free] = self.whiten @ (gradient.take(self.free) @ self.whiten)
        return step

    def flat_part(self, vector: Array) -> Array:
        if not self.flat.size:
            return super().flat_part(vector)
        own = vector.take(self.free)[:, None]
        return np.asarray(self.shaped(part_along(self.flat, own, self.spread))[0])


class Diagonal(Metric):
    """Each column's own curvature, once the intercept has taken its mean, times the classes'."""

    exact = False

    def __init__(self, problem: Problem, point: Point) -> None:
        super().__init__(problem, point)
        self.mixing, self.classes = _between_classes(problem, self.theta)
        self.mean, self.rows = column_curvature(problem, self.theta, None)
        self.mean_curvature = float(self.rows[0]) * problem.loss.outputs
        self.rows = self.classes * self.rows
        if problem.past is not None:
            past = problem.past.hessian
            past = past if past.ndim == 1 else np.diag(past)
            earlier = past.reshape(self.theta.shape).mean(axis=0) / problem.weight
            self.mean *= self.rows[0, 0] / (self.rows[0, 0] + earlier[0] or 1)
            self.rows += earlier
        self._inverse = self._invert(self.rows + problem.penalty.l2)
        doubted = _DIAGONAL_DOUBT * self.rows + problem.penalty.l2
        doubted[:, 0] = self.rows[:, 0]
        self._doubted_inverse = self._invert(doubted)

    def _invert(self, curvature: Array) -> Array:
        usable = self.problem.free & (curvature > 1e-290)
        return np.divide(1, curvature, where=usable, out=np.zeros(curvature.shape))

    def _apart(self, gradient: Array) -> Array:
        mixed = self.mixing @ gradient if len(gradient) > 1 else gradient
        return mixed - mixed[:, :1] * self.mean

    def _together(self, step: Array) -> Array:
        step[:, 0] -= step @ self.mean
        return self.mixing.T @ step if len(self.theta) > 1 else step

    def solve(self, gradient: Array) -> Array:
        return self._together(self._apart(gradient) * self._inverse)

    def excess(self, gradient: Array, gain: float) -> float:
        apart = self._apart(gradient)
        return float(np.vdot(apart * self._doubted_inverse, apart)) / 2


def _between_classes(problem: Problem, theta: Array) -> tuple[Array, Array]:
    """Mixtures of the classes that do not interact, and the relative curvature of each."""
    outputs = len(theta)
    if outputs == 1 or problem.penalty.sparsifies:
        return np.eye(outputs), np.ones((outputs, 1))
    coupling = problem.source.map_reduce(problem.curvature(theta).coupling)
    # Moving all classes together is left out: it is given the one negative eigenvalue.
    values, vectors = np.linalg.eigh(coupling / (np.trace(coupling) / outputs or 1.0) - 1)
    return vectors[:, 1:].T, np.maximum(values[1:, None], EPSILON)


def column_curvature(problem: Problem, theta: Array, output: int | None) -> tuple[Array, Array]:
    """Each column's mean weighted by curvature, and the Hessian's diagonal about that mean."""
    loss = problem.loss
    if problem.past is None and (
        loss.quadratic or not (loss.curvature_depends_on_y or theta[:, 1:].any())
    ):
        h = loss.diagonal(loss.curvature(theta[:, :1].T, np.zeros(1)))[0]  # That of every row.
        return 0 * problem.spread, (h.mean() if output is None else h[output]) * problem.spread**2
    moments = problem.source.map_reduce(partial(problem.curvature(theta).moments, output))
    mean, squares = moments.mean - problem.centre, moments.squares
    if not problem.free[0]:
        mean, squares = 0 * mean, squares + moments.weight * mean**2
    weight = problem.weight * (problem.loss.outputs if output is None else 1)
    return np.append(0.0, mean * problem.free[1:]), np.append(moments.weight, squares) / weight


class RowSpace(Diagonal):
    """For more columns than rows: the Hessian through the singular vectors of the rows."""

    def __init__(self, problem: Problem, point: Point) -> None:
        super().__init__(problem, point)
        table, loss = problem.source.whole(), problem.loss
        self._ridge = float(problem.penalty.l2.any())
        self._scale = np.sqrt(
            self._invert(problem.penalty.l2 if self._ridge else problem.spread**2)
        )
        self._scale[0] = 0
        h = loss.curvature(table.X.times(self.theta, problem.centre), table.y)
        root = np.sqrt(table.w * loss.diagonal(h).mean(axis=1) / problem.weight)
        rows = table.X.design(problem.centre + self.mean[1:], root)
        rows *= self._scale
        vectors, values, _ = svd(rows.T, full_matrices=False, overwrite_a=True, check_finite=False)
        noise = (
            16
            * EPSILON
            * np.sqrt(self.mean_curvature)
            * np.linalg.norm(problem.magnitude * self._scale)
        )
        rank = int((values > noise).sum())
        self._basis, self._values = vectors[:, :rank], self.classes * values[:rank] ** 2

    def _solve(self, gradient: Array, trust: float) -> Array:
        apart = self._apart(gradient)
        scaled = apart * self._scale
        along = scaled @ self._basis
        step = along / (trust * self._values + self._ridge) @ self._basis.T
        if self._ridge:
            rest = scaled - along @ self._basis.T
            step += rest - rest @ self._basis @ self._basis.T  # Twice, or rounding is left.
        step *= self._scale
        step[:, 0] = apart[:, 0] * self._inverse[:, 0]
        return self._together(step)

    def solve(self, gradient: Array) -> Array:
        return self._solve(gradient, 1.0)

    def flat_part(self, vector: Array) -> Array:
        if self._ridge:
            return super().flat_part(vector)
        scaled = vector * self.problem.spread
        flat = (scaled - scaled @ self._basis @ self._basis.T) * self._scale
        flat[:, 0] = -flat @ self.mean
        return np.asarray(flat)

    def excess(self, gradient: Array, gain: float) -> float:
        if len(gradient) == 1:
            return gain
        return float(np.vdot(gradient, self._solve(gradient, _SHARED_DOUBT))) / 2
