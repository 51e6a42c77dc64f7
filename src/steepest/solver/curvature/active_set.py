"""Minimise a quadratic plus an L1 penalty, by Newton steps on a guess at the signs.

Coordinate descent crawls on correlated columns. This takes no longer there than on others.
"""

from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import cho_solve, lapack

from ...base.arrays import Array, Index, Mask

#: A coefficient that beats its penalty only by rounding, such as a copy of another, stays at zero.
ENTRY = 1 + 1e-10
#: Lets a singular Hessian be factored. It shortens a step, and does not move the answer.
JITTER = 1e-13
_FIRST_ENTRANTS = 16
# Entrants double while each group settles its signs within this many solves.
_FEW_SOLVES = 3


class Quadratic(Protocol):
    """A positive semidefinite matrix, with a diagonal near 1."""

    def times(self, places: Index | slice, values: Array) -> Array:
        """The matrix times a vector that has these values at these places, and is 0 elsewhere."""

    def within(self, places: Index) -> "Quadratic": ...

    def solve(self, target: Array) -> Array: ...


class Gram(NamedTuple):
    """The matrix itself."""

    matrix: Array

    def times(self, places: Index | slice, values: Array) -> Array:
        return values @ self.matrix[places]

    def within(self, places: Index) -> "Gram":
        return Gram(self.matrix[np.ix_(places, places)])

    def solve(self, target: Array) -> Array:
        for jitter in JITTER * 100.0 ** np.arange(8):  # The last is above any rounding.
            *_, solution, failed = lapack.dposv(self.matrix + jitter * np.eye(len(target)), target)
            if not failed:
                break
        return np.asarray(solution)


class Root(NamedTuple):
    """The matrix is `root.T @ root`, and the columns of `root` are independent."""

    root: Array

    def times(self, places: Index | slice, values: Array) -> Array:
        return self.root[:, places] @ values @ self.root

    def within(self, places: Index) -> "Root":
        return Root(self.root[:, places])

    def solve(self, target: Array) -> Array:
        upper = np.linalg.qr(self.root, "r")
        return np.asarray(cho_solve((upper, False), target, check_finite=False))


class Subproblem(NamedTuple):
    """A quadratic that has the gradient `slope` at x, plus the penalty."""

    hessian: Quadratic
    l1: Array
    x: Array
    slope: Array

    def rise(self, end: Array) -> float:
        """The change from x to `end`. Terms that cancel are joined before they are summed."""
        hessian, l1, x, slope = self
        move = end - x
        penalty_slope = np.where(end == 0, np.sign(x), np.sign(end)) * l1
        crossing = 2 * l1 @ (np.abs(x) * (x * end < 0))
        mean_slope = slope + penalty_slope + hessian.times(slice(None), move) / 2
        return float(move @ mean_slope - crossing)

    def minimum(self) -> Array:
        """Let the zeros that press hardest enter, more at a time for as long as that goes well."""
        hessian, l1 = self.hessian, self.l1
        x, slope, signs = self.x.copy(), self.slope.copy(), np.sign(self.x)
        entrants = _FIRST_ENTRANTS
        solves = 0
        for _ in range(100 + 10 * len(x)):  # Rounding could make it cycle.
            inside = np.flatnonzero((signs != 0) | (l1 == 0))
            own = Subproblem(hessian.within(inside), l1[inside], x[inside], slope[inside])
            end, kept = own._toward(signs[inside])
            slope += hessian.times(inside, end - own.x)
            x[inside] = end
            signs[inside] *= kept
            solves += 1
            if not kept.all():
                continue
            pressure = (np.abs(slope) - l1 * ENTRY) * ((signs == 0) & (l1 > 0))
            if not (pressure > 0).any():
                break
            entrants = 2 * entrants if solves <= _FEW_SOLVES else max(1, entrants // 2)
            entrants = min(entrants, int((pressure > 0).sum()))
            entering = np.argsort(-pressure, kind="stable")[:entrants]
            signs[entering] = -np.sign(slope[entering])
            solves = 0
        return x

    def _toward(self, signs: Array) -> tuple[Array, Mask]:
        """Go toward the minimum for these signs. Returns the end, and which signs still stand."""
        hessian, l1, x, slope = self
        step = hessian.solve(-slope - l1 * signs) if len(x) else x
        crosses = signs * (x + step) * l1 < 0
        if not crosses.any():
            return x + step, ~crosses
        lengths = np.where(crosses, -x / np.where(crosses, step, 1), np.inf)
        # Stopping at the first zero is sure to gain. Going on, and holding more at zero, may too.
        stops = np.sort(lengths[crosses])[2 ** np.arange(int(crosses.sum()).bit_length()) - 1]
        ends = {t: np.where(lengths <= t, 0, x + t * step) for t in (*stops, 1.0)}
        best = min(ends, key=lambda t: self.rise(ends[t]))
        return ends[best], lengths > best
