"""The metric for an L1 penalty: the Hessian over the columns that are in play."""

import numpy as np
from scipy.linalg import lapack

from ..data.matrix import Index
from ..descent.result import Array
from ..kernels.coordinates import ENTRY, sweep
from .metrics import Metric, Newton, hessian
from .problem import Point, Problem

# Up to this many coefficients, all are in play.
_FEW = 200
# A column whose gradient is this near its penalty may enter when the others move.
_NEAR = 0.9
_SWEEPS = 5
_MOST_ROUNDS = 200
# Lets a singular Hessian be factored. It shortens a step, and does not move the answer.
_JITTER = 1e-13


def in_play(problem: Problem, point: Point) -> Index:
    """The columns in the model, and up to as many again of those that press hardest to enter."""
    free = np.flatnonzero(problem.free[1:])
    room = _FEW // problem.loss.outputs
    if len(free) <= room:
        return free
    pressure = np.abs(point.gradient).max(axis=0)[1 + free] / problem.l1[1 + free]
    inside = point.theta[:, 1 + free].any(axis=0)
    pressure[inside] = np.inf
    count = min(2 * int(inside.sum()) + max(room, 10), int((pressure > _NEAR).sum()))
    return free[np.sort(np.argsort(-pressure, kind="stable")[:count])]


class WorkingSet(Metric):
    """Its step minimises the quadratic model plus the penalty, so zeros are exact."""

    def __init__(self, problem: Problem, point: Point) -> None:
        super().__init__(problem, point)
        outputs, size = self.theta.shape
        columns = in_play(problem, point)
        self._outside = problem.free.copy()
        self._outside[own := np.append(0, 1 + columns)] = False
        every = None if len(own) == size else columns
        whole = hessian(problem, self.theta, every) / problem.weight
        self.firmness = float(np.diag(whole)[:: len(own)].sum())
        self.hessian = whole if every is None else None
        free = np.tile(problem.free[own], outputs)
        self._at = (size * np.arange(outputs)[:, None] + own).ravel()[free]
        whole = whole[np.ix_(free, free)] + np.diag(problem.l2[self._at % size])
        # A column that these rows do not bend is given a little curvature, to keep steps finite.
        least = _JITTER * max(self.firmness, _JITTER) * problem.spread[self._at % size] ** 2
        self._scale = 1 / np.sqrt(np.maximum(np.diag(whole), least))
        self._level = whole * self._scale * self._scale[:, None]
        np.fill_diagonal(self._level, 1)
        self._l1 = problem.l1[self._at % size] * self._scale

    def serves(self, point: Point) -> bool:
        pressing = np.abs(point.gradient) > self.problem.l1 * ENTRY
        return not (pressing | (point.theta != 0))[:, self._outside].any()

    def solve(self, gradient: Array) -> Array:
        raise NotImplementedError("The step is not linear in the gradient.")

    def newton(self, point: Point) -> Newton:
        start = point.theta.take(self._at) / self._scale
        slope = point.gradient.take(self._at) * self._scale
        end = _minimise(self._level, self._l1, start, slope)
        step = np.zeros(point.theta.shape)
        step.flat[self._at] = np.where(
            end == 0, -point.theta.take(self._at), (end - start) * self._scale
        )
        gain = max(-_rise(self._level, self._l1, start, slope, end), 0)
        finished = self.serves(point) and np.array_equal(start == 0, end == 0)
        return Newton(step, gain, gain if finished else np.inf)


def _rise(hessian: Array, l1: Array, x: Array, slope: Array, end: Array) -> float:
    """The change in the model from x to `end`. Terms that cancel are joined before they are summed."""
    move = end - x
    pull = np.where(end == 0, np.sign(x), np.sign(end)) * l1
    crossing = 2 * l1 @ (np.abs(x) * (x * end < 0))
    return float(move @ (slope + pull + hessian @ move / 2) - crossing)


def _minimise(hessian: Array, l1: Array, x: Array, slope: Array) -> Array:
    """Coordinate descent finds which coefficients are zero, and Newton's method finds the rest."""
    x, slope = x.copy(), slope.copy()
    for _ in range(_MOST_ROUNDS):
        sweep(hessian, l1, _SWEEPS, x, slope)
        inside = np.flatnonzero((x != 0) | (l1 == 0))
        if not len(inside):
            break
        own, here = hessian[np.ix_(inside, inside)], x[inside]
        end, whole = _within_signs(own, l1[inside], here, slope[inside])
        slope += (end - here) @ hessian[inside]
        x[inside] = end
        if whole and not ((x == 0) & (l1 > 0) & (np.abs(slope) > l1 * ENTRY)).any():
            break
    return x


def _within_signs(hessian: Array, l1: Array, x: Array, slope: Array) -> tuple[Array, bool]:
    """Go toward the minimum for these signs, and say whether it was reached."""
    pull = slope + l1 * np.sign(x)
    for jitter in _JITTER * 100.0 ** np.arange(8):
        *_, step, failed = lapack.dposv(hessian + jitter * np.eye(len(x)), -pull)
        if not failed:
            break
    crosses = (x * (x + step) < 0) & (l1 > 0)
    if not crosses.any():
        return x + step, True
    # Stopping at the first zero is sure to gain. Going further, and holding all at zero, may too.
    lengths = np.where(crosses, -x / np.where(crosses, step, 1), np.inf)
    ends = [np.where(lengths <= t, 0, x + t * step) for t in np.geomspace(lengths.min(), 1, 6)]
    return min(ends, key=lambda end: _rise(hessian, l1, x, slope, end)), False
