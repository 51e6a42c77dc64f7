"""Minimise a quadratic plus an L1 penalty, by Newton steps on a guess at the signs.

Coordinate descent crawls on correlated columns. This takes no longer there than on others.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from ...base.arrays import Array

#: A coefficient that beats its penalty only by rounding, such as a copy of another, stays at zero.
ENTRY = 1 + 1e-10
#: Lets a singular Hessian be factored. It shortens a step, and does not move the answer.
JITTER = 1e-13
_FIRST_ENTRANTS = 16


class Subproblem(NamedTuple):
    """A quadratic with a unit diagonal, which has the gradient `slope` at x, and the penalty."""

    hessian: Array
    l1: Array
    x: Array
    slope: Array

    def rise(self, end: Array) -> float:
        """The change from x to `end`. Terms that cancel are joined before they are summed."""
        hessian, l1, x, slope = self
        move, pull = end - x, np.where(end == 0, np.sign(x), np.sign(end)) * l1
        crossing = 2 * l1 @ (np.abs(x) * (x * end < 0))
        return float(move @ (slope + pull + hessian @ move / 2) - crossing)

    def minimum(self) -> Array:
        """Let the zeros that press hardest enter, more at a time for as long as that goes well."""
        hessian, l1, x, slope = self.hessian, self.l1, self.x.copy(), self.slope.copy()
        signs, entrants, solves = np.sign(x), _FIRST_ENTRANTS, 0
        for _ in range(100 + 10 * len(x)):
            inside = np.flatnonzero((signs != 0) | (l1 == 0))
            own = Subproblem(hessian[np.ix_(inside, inside)], l1[inside], x[inside], slope[inside])
            end, kept = own._toward(signs[inside])
            slope += (end - own.x) @ hessian[inside]
            x[inside], signs[inside], solves = end, signs[inside] * kept, solves + 1
            if not kept.all():
                continue
            pressure = (np.abs(slope) - l1 * ENTRY) * ((signs == 0) & (l1 > 0))
            if not (pressure > 0).any():
                break
            entrants, solves = 2 * entrants if solves <= 3 else max(1, entrants // 2), 0
            entering = np.argsort(-pressure, kind="stable")[: min(entrants, (pressure > 0).sum())]
            signs[entering], entrants = -np.sign(slope[entering]), len(entering)
        return x

    def _toward(self, signs: Array) -> tuple[Array, NDArray[np.bool_]]:
        """Go toward the minimum for these signs. Returns the end, and which signs still stand."""
        hessian, l1, x, slope = self
        step = -slope
        for jitter in JITTER * 100.0 ** np.arange(8 if len(x) else 0):
            *_, step, failed = lapack.dposv(hessian + jitter * np.eye(len(x)), -slope - l1 * signs)
            if not failed:
                break
        crosses = signs * (x + step) * l1 < 0
        if not crosses.any():
            return x + step, ~crosses
        lengths = np.where(crosses, -x / np.where(crosses, step, 1), np.inf)
        # Stopping at the first zero is sure to gain. Going on, and holding more at zero, may too.
        stops = np.sort(lengths[crosses])[2 ** np.arange(int(crosses.sum()).bit_length()) - 1]
        ends = {t: np.where(lengths <= t, 0, x + t * step) for t in (*stops, 1.0)}
        best = min(ends, key=lambda t: self.rise(ends[t]))
        return ends[best], lengths > best
