"""The curvature that recent steps imply."""

from collections import deque
from collections.abc import Callable

import numpy as np

from ..base.arrays import Array


class Memory:
    """The last few pairs of (change in point, change in gradient), flattened."""

    def __init__(self, size: int) -> None:
        self.pairs: deque[tuple[Array, Array, float]] = deque(maxlen=size)

    def add(self, step: Array, change: Array) -> None:
        """Remember a step, unless it met no positive curvature."""
        curvature = float(np.vdot(step, change))
        if 0 < curvature < np.inf:
            self.pairs.append((step.ravel(), change.ravel(), curvature))

    def solve(
        self,
        gradient: Array,
        precondition: Callable[[Array], Array] = np.copy,
        *,
        rescale: bool = True,
    ) -> Array:
        """Inverse curvature times `gradient`, by the two-loop recursion.

        `precondition` is the first guess at that product and returns a new array. `rescale` sizes
        the guess by the latest step.
        """
        rest = gradient.flatten()
        shares = []
        for step, change, curvature in reversed(self.pairs):
            shares.append(step.dot(rest) / curvature)
            rest -= shares[-1] * change
        solution = precondition(rest.reshape(gradient.shape)).ravel()
        if rescale and self.pairs:
            _, change, curvature = self.pairs[-1]
            solution *= curvature / np.vdot(change, precondition(change.reshape(gradient.shape)))
        for (step, change, curvature), share in zip(self.pairs, reversed(shares), strict=True):
            solution += (share - change.dot(solution) / curvature) * step
        return solution.reshape(gradient.shape)
