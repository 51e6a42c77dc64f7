"""The model for a single fit with an L1 penalty or bounds: the Hessian over a working set."""

import numpy as np

from ...base.arrays import Array, Index
from ...kernels.active_set import ENTRY, JITTER
from ...objective.problem import Point, Problem, prepended
from ...objective.sums import RowCurvature
from ..preconditioners.costs import Work
from ..preconditioners.hessian import Dense, NewtonStep, QuadraticModel, hessian
from .model import ProximalModel, unit_sizes, working_set

# Up to this many coefficients, the working set has them all.
_FEW = 200
# Past that, at least this many columns may enter at once.
_LEAST_ENTRANTS = 10
# A column whose gradient is within this share of its L1 term may enter when the others move.
_NEAR = 0.1
# The Hessian's square root costs this many times its Cholesky factor.
_PRECISE_COST = 10


def working_columns(problem: Problem, point: Point) -> Index:
    """The columns in the model, and up to as many again of those that are nearest to entering."""
    free, penalty = problem.free[1:].nonzero()[0], problem.penalty
    if len(free) <= (room := _FEW // problem.loss.outputs) or problem.summary:
        return free
    inside = problem.free & ~penalty.binding(point.theta).all(axis=0)
    margins = penalty.margins(point.theta, point.gradient).min(axis=0)
    room = int(inside[1:].sum()) + max(room, _LEAST_ENTRANTS)
    return np.flatnonzero(working_set(problem, inside, margins, room, _NEAR)[1:])


class WorkingSet(QuadraticModel):
    """Its step minimises the quadratic model plus the penalty, so zeros are exact."""

    is_newton = True
    is_proximal = True
    _keeps_root = False

    def __init__(
        self, problem: Problem, point: Point, override: RowCurvature | None = None
    ) -> None:
        super().__init__(problem, point, override)
        outputs, size = self.theta.shape
        columns = working_columns(problem, point)
        inside = np.zeros(size, bool)
        inside[0] = inside[1 + columns] = True
        self._outside = problem.free & ~inside
        self._mask = (problem.free & inside)[None].repeat(outputs, 0)
        self._at = self._mask.ravel().nonzero()[0]
        unit, matrix = self._measure(point, columns)
        penalty = problem.penalty.within(self._at % size, unit)
        self._model = ProximalModel(matrix, penalty, self._at, unit, is_root=self._keeps_root)

    @classmethod
    def work(cls, problem: Problem, size: int) -> Work:
        return Dense.work(problem, size)

    def _measure(self, point: Point, columns: Index) -> tuple[Array, Array]:
        """A unit for each coefficient of the working set, and the Hessian in those units."""
        problem, places = self.problem, self._at % self.theta.shape[1]
        every = None if len(columns) == problem.source.width else columns
        whole = hessian(problem, self.theta, every, self.curvature.override) / problem.weight
        self.mean_curvature = float(whole.diagonal()[:: 1 + len(columns)].sum())
        self.hessian = whole if every is None else None
        kept = self._mask.take(prepended(0, 1 + columns), 1).ravel().nonzero()[0]
        whole = whole.take(kept, 0).take(kept, 1)
        diagonal = whole.diagonal() + problem.penalty.l2[places]
        scale = unit_sizes(diagonal, self.mean_curvature, problem.spread[places])
        whole *= scale * scale[:, None]
        np.fill_diagonal(whole, 1)
        return scale, whole

    def serves(self, point: Point) -> bool:
        if not np.count_nonzero(self._outside):
            return True
        penalty = self.problem.penalty
        resting = penalty.margins(point.theta, point.gradient) >= -ENTRY * penalty.l1
        return bool((resting & penalty.binding(point.theta))[:, self._outside].all())

    def newton(self, point: Point) -> NewtonStep:
        (step, gain), penalty = self._model.step(point), self.problem.penalty
        end = penalty.moved(point.theta, step)
        same_zeros = not np.count_nonzero(penalty.binding(point.theta) != penalty.binding(end))
        return NewtonStep(step, gain, same_zeros and self.serves(point))

    def may_extend(self, newton: NewtonStep, noise: float) -> bool:
        """Where only an L1 term has a slope, it is the jitter that limits the step."""
        return newton.same_zeros and newton.gain > noise


class PreciseWorkingSet(WorkingSet):
    """For nearly collinear columns. It keeps the Hessian's square root, with all its digits."""

    _keeps_root = True

    @classmethod
    def work(cls, problem: Problem, size: int) -> Work:
        return Work().plus(super().work(problem, size), _PRECISE_COST)

    def may_extend(self, newton: NewtonStep, noise: float) -> bool:
        return newton.same_zeros

    def _measure(self, point: Point, columns: Index) -> tuple[Array, Array]:
        dense = Dense(self.problem, point, self.curvature.override, self._mask)
        self.mean_curvature = dense.mean_curvature
        scale = 1 / (np.sqrt(max(dense.mean_curvature, JITTER)) * dense.spread)
        # The root is the inverse of a whitening in which flat directions have a little curvature.
        # The closer the fit, the less rounding is in its gradient, and the less of that will do.
        size = float(np.linalg.norm(point.theta.take(self._at) / scale))
        closeness = np.clip(np.sqrt(point.loss) / (size or 1), JITTER, 1)
        flat = np.linalg.qr(dense.flat / scale[:, None]).Q / np.sqrt(JITTER * closeness)
        whiten = np.hstack([dense.whiten / scale[:, None], flat])
        lengths = np.linalg.norm(whiten, axis=0)
        return scale, np.linalg.inv(whiten / lengths).T / lengths
