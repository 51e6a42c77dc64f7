"""The elastic net: `sum(l1 * |theta| + l2 * theta² / 2)`, with a strength for each column."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..base.arrays import Array, Mask


@dataclass(frozen=True, eq=False)
class Penalty:
    """Each vector has an entry for the intercept, which is 0, and then one for each column."""

    l1: Array
    l2: Array

    @cached_property
    def held(self) -> Mask:
        """The columns that it keeps finite. The rows alone decide the others."""
        return (self.l1 > 0) | (self.l2 > 0)

    @cached_property
    def holds_any(self) -> bool:
        return bool(self.held.any())

    @cached_property
    def sparsifies(self) -> bool:
        """Whether it has a corner at zero, and so gives exact zeros."""
        return bool(self.l1.any())

    def value(self, theta: Array) -> float:
        ridge = float(np.vdot(self.l2 * theta, theta)) / 2
        return ridge + float((np.abs(theta) @ self.l1).sum()) if self.sparsifies else ridge

    def smooth_gradient(self, theta: Array) -> Array:
        """The gradient of the L2 term."""
        return self.l2 * theta

    def slope(self, theta: Array, gradient: Array) -> Array:
        """Add the L1 term to a smooth gradient: of all subgradients, the one nearest zero."""
        if not self.sparsifies:
            return gradient
        at_zero = np.clip(-gradient, -self.l1, self.l1)
        return gradient + np.where(theta == 0, at_zero, self.l1 * np.sign(theta))

    def prox(self, theta: Array, rate: float) -> Array:
        """The point that minimises the L1 term plus its squared distance from theta over 2 rate."""
        if not self.sparsifies:
            return theta
        return theta - np.clip(theta, -rate * self.l1, rate * self.l1)

    def duality_gap(self, theta: Array, gradient: Array, objective: float) -> float:
        """The most that the held columns can gain, if the loss were linear with this gradient.

        The loss is convex, so it lies above that line, and the gain bounds its own. With an L2 term
        it is Fenchel's gap, column by column. Without one, a slope that exceeds `l1` by a share e
        gains at most e times the optimum's L1 term, which is no more than the `objective`.
        """
        l1, l2 = self.l1[self.held], self.l2[self.held]
        theta, gradient = theta[:, self.held], gradient[:, self.held]
        within = np.clip(gradient, -l1, l1)
        excess = gradient - within
        corner = float((l1 * np.abs(theta) + within * theta).sum())
        slope = excess + l2 * theta
        with np.errstate(divide="ignore", invalid="ignore"):
            by_ridge = np.where(slope == 0, 0, slope**2 / (2 * l2)).sum()
            overshoot = np.where(excess == 0, 0, np.abs(excess) / l1).max(initial=0)
            by_lasso = np.vdot(slope - l2 * theta / 2, theta) + overshoot * objective
        return corner + float(min(by_ridge, abs(by_lasso)))
