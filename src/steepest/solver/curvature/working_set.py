"""The metric for an L1 penalty: the Hessian over the columns that are in play."""

import numpy as np

from ...base.arrays import Array, Index
from ...objective.problem import Point, Problem
from .active_set import ENTRY, JITTER, Subproblem
from .metrics import Metric, Newton, hessian

# Up to this many coefficients, all are in play.
_FEW = 200
# A column whose gradient is this near its penalty may enter when the others move.
_NEAR = 0.9


def in_play(problem: Problem, point: Point) -> Index:
    """The columns in the model, and up to as many again of those that press hardest to enter."""
    free = np.flatnonzero(problem.free[1:])
    room = _FEW // problem.loss.outputs
    if len(free) <= room:
        return free
    pressure = np.abs(point.gradient).max(axis=0)[1 + free] / problem.penalty.l1[1 + free]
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
        self.mean_curvature = float(np.diag(whole)[:: len(own)].sum())
        self.hessian = whole if every is None else None
        free = np.tile(problem.free[own], outputs)
        self._at = (size * np.arange(outputs)[:, None] + own).ravel()[free]
        whole = whole[np.ix_(free, free)] + np.diag(problem.penalty.l2[self._at % size])
        # A column that these rows do not bend is given a little curvature, to keep steps finite.
        least = JITTER * max(self.mean_curvature, JITTER) * problem.spread[self._at % size] ** 2
        self._scale = 1 / np.sqrt(np.maximum(np.diag(whole), least))
        self._level = whole * self._scale * self._scale[:, None]
        np.fill_diagonal(self._level, 1)
        self._l1 = problem.penalty.l1[self._at % size] * self._scale

    def serves(self, point: Point) -> bool:
        pressing = np.abs(point.gradient) > self.problem.penalty.l1 * ENTRY
        return not (pressing | (point.theta != 0))[:, self._outside].any()

    def solve(self, gradient: Array) -> Array:
        raise NotImplementedError("The step is not linear in the gradient.")

    def newton(self, point: Point) -> Newton:
        start = point.theta.take(self._at) / self._scale
        slope = point.gradient.take(self._at) * self._scale
        model = Subproblem(self._level, self._l1, start, slope)
        end = model.minimum()
        step = np.zeros(point.theta.shape)
        step.flat[self._at] = np.where(
            end == 0, -point.theta.take(self._at), (end - start) * self._scale
        )
        gain = max(-model.rise(end), 0)
        finished = self.serves(point) and np.array_equal(start == 0, end == 0)
        return Newton(step, gain, gain if finished else np.inf)
