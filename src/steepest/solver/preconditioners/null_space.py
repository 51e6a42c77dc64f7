"""The directions in which a factored Hessian has no curvature, as with collinear columns.

Newton's step cannot cancel a slope along them. So the certificate needs that slope to be rounding,
and its gap is then an estimate. The constants here all decide what counts as rounding.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ...base.arrays import EPSILON, Array, Index
from ...linalg.factor import RESOLVED
from ...objective.penalty import Penalty
from ...objective.problem import Point, Problem

#: A column takes part in a flat direction if it has this share of the largest standardised entry.
PART_OF_FLAT = 1e-5
# Standardised entries of a flat direction below this share of the largest are rounding.
_FLAT_ERROR = 1e-13
# A move is more than rounding if its mean square is this many times that of the rounding.
_CLEAR_OF_NOISE = 4
# A column is far from zero at this many spreads, and a row is light at this far below the mean.
_FAR = 100
# An L1 term of this many times a slope's rounding is not lost in it.
_FAR_FROM_LOST = 1e9
# A slope within this share of what float32's rounding allows is rounding in float64 too.
_FINE_SHARE = 1e-5
# The mean square of a predictor's rounding, with standardised coefficients of about 100,000.
_ORDINARY_ROUNDING = 1e-21


def collinear_slope(problem: Problem, theta: Array) -> Array:
    """The slope that each column has if it only copies others, to the precision of its values."""
    centred, given = problem.gradient_sizes(theta)
    return np.asarray(
        RESOLVED * centred + problem.resolution * given + EPSILON * problem.penalty.l1
    )


@dataclass(frozen=True)
class NullSpace:
    """`basis` has a column for each direction, and a row for each of the `places` in the flattened
    theta. `spread` is that of each place's column, and `shape` is theta's.
    """

    basis: Array
    places: Index
    spread: Array
    shape: tuple[int, ...]

    @property
    def _entries(self) -> Index:
        """Each place's entry in a row of theta."""
        return self.places % self.shape[1]

    def columns(self) -> Index:
        """The matrix columns that take part in some direction."""
        sizes = np.abs(self.basis * self.spread[:, None])
        entries = np.unique(self._entries[(sizes > PART_OF_FLAT * sizes.max(axis=0)).any(axis=1)])
        return np.asarray(entries[entries > 0] - 1)

    def is_level(self, problem: Problem, point: Point) -> bool:
        """Whether the objective has no slope along it either.

        It has one where a direction changes an L1 term, or moves rows whose curvature is zero.
        """
        if self._may_hide_light_rows(problem) and self._moves_rows(problem, weighted=False):
            return False
        if problem.loss.quadratic and not problem.penalty.sparsifies:
            return True  # Every row has a curvature of 1, so no row moves.
        slopes = problem.slope(point).take(self.places) @ self.basis
        rounding = collinear_slope(problem, point.theta)[self._entries]
        allowed = rounding @ np.abs(self.basis)
        if not (np.abs(slopes) <= allowed).all():
            return False
        # That rounding can exceed a large column's L1 term. With coarse values, or with large
        # coefficients that cancel, it can also exceed the slope of separated or straight rows.
        l1, loss = problem.penalty.l1[self._entries], problem.loss
        is_coarse = problem.resolution.max() > EPSILON**0.5
        is_blurred = is_coarse or problem.rounding(point.theta) > _ORDINARY_ROUNDING
        may_hide = (
            (loss.may_lack_optimum and is_blurred)
            or (loss.kinks and is_coarse and (np.abs(slopes) > _FINE_SHARE * allowed).any())
            or ((l1 > 0) & (l1 < rounding)).any()
        )
        return not (may_hide and self._moves_rows(problem, weighted=True))

    def _may_hide_light_rows(self, problem: Problem) -> bool:
        """Far from zero, the rounding of heavy rows can hide a true difference in light ones."""
        if _FAR * problem.statistics.lightest >= problem.weight / problem.source.rows:
            return False
        columns = self.columns()
        is_far = (problem.magnitude[1 + columns] > _FAR * problem.spread[1 + columns]).any()
        return bool(is_far and (problem.statistics.precision[columns] < EPSILON**0.5).all())

    def _moves_rows(self, problem: Problem, weighted: bool) -> bool:
        """Whether some direction moves the rows, whatever their curvature, beyond rounding."""
        noise = (problem.resolution * problem.magnitude)[self._entries, None]
        # In this basis, rounding alone moves the rows by a mean square of 1 in every direction.
        basis = np.linalg.qr(self.basis * noise).Q / noise
        vectors = np.zeros((basis.shape[1], self.shape[0] * self.shape[1]))
        vectors[:, self.places] = basis.T
        task = partial(_products, len(vectors), weighted)
        moves = problem.over_rows(vectors.reshape(-1, self.shape[1]), task)
        total = problem.weight if weighted else problem.source.rows
        return bool(np.linalg.eigvalsh(moves)[-1] > _CLEAR_OF_NOISE * total)

    def penalty_gain(self, problem: Problem, theta: Array) -> float:
        """What a penalty that is lost in the rows' rounding could still gain along it."""
        entries = self._entries
        if not problem.penalty.penalised[entries[entries > 0]].all():
            return 0.0
        if problem.loss.kinks and problem.penalty.l1.any():
            # Straight rows may balance an L1 term. Where it is not lost, `is_level` counted it.
            is_seen = problem.penalty.l1 > _FAR_FROM_LOST * collinear_slope(problem, theta)
            if is_seen[1 + self.columns()].all():
                return 0.0
        penalty, x = problem.penalty.within(entries), theta.take(self.places)
        sizes = np.abs(self.basis * self.spread[:, None])
        basis = self.basis * (sizes > _FLAT_ERROR * sizes.max(axis=0))
        if penalty.l1.any():
            least = min(penalty.value(_sparsest(penalty, x, v)) for v in basis.T)
            return float(penalty.value(x) - least)
        root = np.sqrt(penalty.l2)
        directions = basis * root[:, None]
        directions /= np.linalg.norm(directions, axis=0).clip(np.finfo(float).tiny)
        part = directions @ np.linalg.lstsq(directions, root * x)[0]
        return float(part @ part) / 2


def _products(count: int, weighted: bool, predictors: Array, _: Array, w: Array) -> Array:
    moves = predictors * np.sqrt(w)[:, None] if weighted else predictors
    moves = moves.reshape(len(w), count, predictors.shape[1] // count)
    if moves.shape[2] > 1:  # Moving all classes together moves no row.
        moves -= moves.mean(axis=2, keepdims=True)
    return np.asarray(np.einsum("iak,ibk->ab", moves, moves, optimize=True))


def _sparsest(penalty: Penalty, theta: Array, direction: Array) -> Array:
    """The point of a line with the least L1 term. It is a weighted median of the zeros."""
    weights = penalty.l1 * np.abs(direction)
    if not (moving := weights > 0).any():
        return theta
    zeros = -theta[moving] / direction[moving]
    length = np.quantile(zeros, 0.5, method="inverted_cdf", weights=weights[moving])
    return min(theta, theta + length * direction, key=penalty.value)
