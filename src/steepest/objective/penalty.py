"""The elastic net, `sum(l1 * |theta| + l2 * theta² / 2)`, and the bounds on the coefficients."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..base.arrays import EPSILON, Array, Index, Mask

# A step that was aimed at a bound misses it by at most this share of the sizes in the sum.
_LANDING = 4 * EPSILON
# For speed: of more coefficients than this, those that rest at zero and add no gap are set aside.
_MANY = 500


def inner(one: Array, other: Array) -> Any:
    """The inner product of two arrays like theta, or that of each pair in two stacks of them."""
    return float(np.vdot(one, other)) if one.ndim < 3 else np.einsum("ijk,ijk->i", one, other)


@dataclass(frozen=True, eq=False)
class Penalty:
    """Each vector has an entry for the intercept, which is left free, and one for each column.

    A coefficient is at a *corner* where the penalty has no single slope: at zero under an L1 term,
    or on a bound. Its constraint is then *binding*. A penalty `times` a stack of factors serves a
    stack of thetas, and gives a value for each.

    Attributes:
        bounds: Two rows, the lower and the upper, if any bound is finite.
    """

    l1: Array
    l2: Array
    bounds: Array | None = None

    @cached_property
    def penalised(self) -> Mask:
        """The entries that have an L1 or an L2 term, which keeps them finite."""
        return (self.l1 > 0) | (self.l2 > 0)

    @cached_property
    def penalises_any(self) -> bool:
        return bool(np.count_nonzero(self.penalised))

    @cached_property
    def sparsifies(self) -> bool:
        """Whether it has corners, and so holds some coefficients exactly at zero or at a bound."""
        return self.bounds is not None or bool(np.count_nonzero(self.l1))

    def times(self, factor: Any) -> "Penalty":
        scaled = Penalty(factor * self.l1, factor * self.l2, self.bounds)
        if np.count_nonzero(factor):  # What is cached holds for any factor but 0.
            vars(scaled).update(penalised=self.penalised, sparsifies=self.sparsifies)
        return scaled

    def within(self, places: Index, unit: Array | None = None) -> "Penalty":
        """The penalty on some entries alone, each counted in its `unit` if that is given."""
        l1, l2 = self.l1[places], self.l2[places]
        bounds = None if self.bounds is None else self.bounds[:, places]
        if unit is None:
            return Penalty(l1, l2, bounds)
        return Penalty(l1 * unit, l2 * unit**2, None if bounds is None else bounds / unit)

    def value(self, theta: Array) -> Any:
        ridge = inner(self.l2 * theta, theta) / 2
        return ridge + inner(self.l1 * np.sign(theta), theta) if self.sparsifies else ridge

    def smooth_gradient(self, theta: Array) -> Array:
        """The gradient of the L2 term."""
        return self.l2 * theta

    def sides(self, theta: Array) -> tuple[Array, Array]:
        """The L1 term's slopes just below and just above theta. Past a bound, they are infinite."""
        l1, negated = self.l1, -self.l1
        below, above = np.where(theta > 0, l1, negated), np.where(theta < 0, negated, l1)
        if self.bounds is not None:
            below[theta <= self.bounds[0]] = -np.inf
            above[theta >= self.bounds[1]] = np.inf
        return below, above

    def binding(self, theta: Array) -> Mask:
        at_zero: Mask = np.logical_and(theta == 0, self.l1)
        if self.bounds is None:
            return at_zero
        return np.asarray(at_zero | (theta <= self.bounds[0]) | (theta >= self.bounds[1]))

    def margins(self, theta: Array, gradient: Array) -> Array:
        """Each coefficient's slack in the KKT conditions, for a smooth gradient.

        It is how far that may change before the coefficient leaves its corner. Below 0, it is a
        violation.
        """
        below, above = self.sides(theta)
        return np.minimum(above + gradient, -gradient - below)

    def slope(self, theta: Array, gradient: Array) -> Array:
        """Add the L1 term to a smooth gradient: of all subgradients, the one nearest zero."""
        if not self.sparsifies:
            return gradient
        below, above = self.sides(theta)
        return gradient + np.minimum(np.maximum(-gradient, below), above)

    def stretch(self, signs: Array) -> tuple[Array, Array]:
        """From corner to corner: how low and high coefficients with these signs can go."""
        lower, upper = (-np.inf, np.inf) if self.bounds is None else self.bounds
        sides = signs * self.l1
        low = np.where(sides > 0, np.maximum(lower, 0.0), lower)
        return low, np.where(sides < 0, np.minimum(upper, 0.0), upper)

    def clipped(self, theta: Array) -> Array:
        """The nearest point within the bounds."""
        return theta if self.bounds is None else np.clip(theta, *self.bounds)

    def moved(self, theta: Array, step: Array) -> Array:
        """`theta + step`, within the bounds, and exactly on those that it reaches to rounding."""
        end = theta + step
        if self.bounds is None:
            return end
        slack = _LANDING * (np.abs(theta) + np.abs(step)) * (step != 0)
        for bound in self.bounds:
            end = np.where(np.abs(end - bound) <= slack, bound, end)
        return self.clipped(end)

    def endless_part(self, direction: Array) -> Array:
        """A direction, without the entries that would come to a bound."""
        if self.bounds is None:
            return direction
        ahead = np.where(direction > 0, self.bounds[1], self.bounds[0])
        return np.where(np.isinf(ahead), direction, 0)

    def prox(self, theta: Array, rate: float) -> Array:
        """The point that minimises the L1 term plus its squared distance from theta over 2 rate."""
        if not self.sparsifies:
            return theta
        return self.clipped(theta - np.clip(theta, -rate * self.l1, rate * self.l1))

    def duality_gap(
        self, theta: Array, gradient: Array, objective: Any, error: Array | float = 0.0
    ) -> Any:
        """A bound on the Fenchel-Young gap `r(theta) + r*(-g) + gᵀtheta` for a loss's gradient g.

        It counts the coefficients that are penalised or on a bound, and holds for every g within
        `error` of the one given. Split g into `c = clip(g, -l1, l1)` and the excess `e = g - c`.
        The L1 term's gap is `l1 |theta| + c theta`, and the excess adds the lesser of:

        - `(e + l2 theta)² / 2 l2`, the L2 term's gap;
        - `e theta + l2 theta² / 2 + max(|e| / l1) * objective`, since the optimum's L1 term is no
          more than the objective.
        """
        if not self.sparsifies:
            slope = np.abs(gradient + self.l2 * theta) + error
            steps = np.divide(slope, self.l2, where=self.penalised, out=np.zeros(slope.shape))
            return inner(steps, slope) / 2
        if theta.ndim == 2 and theta.size > _MANY:
            at = np.flatnonzero((theta != 0) | ~(np.abs(gradient) + error <= self.l1))
            penalty, error = self.within(at % len(self.l1)), np.broadcast_to(error, theta.shape)
            return penalty.duality_gap(theta.take(at), gradient.take(at), objective, error.flat[at])
        l1, l2, counted = self.l1, self.l2, self.penalised
        if self.bounds is not None:
            # A coefficient that meets the KKT conditions on its bound gains nothing. The others
            # gain no more than they would without bounds.
            optimal = self.margins(theta, gradient + l2 * theta) >= error
            counted = (counted | self.binding(theta)) & ~optimal
        within = np.minimum(np.maximum(gradient, -l1), l1)
        excess_error = np.maximum(np.minimum(error, np.abs(gradient) + error - l1), 0)
        sizes, excess = np.abs(theta) * counted, gradient - within
        corner = inner(sizes, l1 + within * np.sign(theta) + error)
        slope = (np.abs(excess + l2 * theta) + excess_error) * counted
        over = (np.abs(excess) + excess_error) * counted
        axes = (1, 2) if theta.ndim == 3 else None
        with np.errstate(divide="ignore", invalid="ignore"):
            by_ridge = np.where(slope == 0, 0, slope**2 / (2 * l2)).sum(axes)
            overshoot = np.where(over == 0, 0, over / l1).max(axes, initial=0)
            by_lasso = inner((excess + l2 * theta / 2) * counted, theta) + overshoot * objective
        gap = corner + np.fmin(by_ridge, abs(by_lasso))
        return gap if axes else float(gap)
