"""Quadratic models of the objective: what each one states, and the Hessian as a matrix.

About a point, a model takes the objective to be `f + gᵀs + sᵀHs / 2`, plus any L1 term and bounds.
H is the Hessian or an approximation. A `Preconditioner` has the step `-H⁻¹g`, and the models in
`proximal/` minimise over the L1 term too. Callers ask for abilities, and never for a type.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from ...base.arrays import Array, Index, Mask
from ...linalg.factor import factor, part_along
from ...objective.problem import LOSS_ERROR, SUM_ERROR, Point, Problem, prepended
from ...objective.sums import RowCurvature
from ..certificate import Remainder
from .costs import Work, gram_work, reading_work
from .null_space import NullSpace

# The proof needs this. If a step moves no predictor by more than this share of a typical residual,
# its product with a stored Hessian has far less rounding than the gradient is allowed.
_SHORT_STEP = 1e-3

#: Makes the preconditioner for conjugate gradients at a point.
Guide = Callable[[Problem, Point, RowCurvature | None], "Preconditioner"]


class NewtonStep(NamedTuple):
    """The step to a model's minimum.

    Attributes:
        gain: The fall in the objective that the model predicts. Without an L1 term or bounds, that
            is the Newton decrement `gᵀH⁻¹g / 2`.
        same_zeros: Whether the step leaves the set of zero coefficients as it is.
    """

    step: Array
    gain: float
    same_zeros: bool = True


class Resources(NamedTuple):
    """What a descent can offer a new model beside the rows. Most need none of it.

    Attributes:
        tol: The relative gap that is asked for.
        most_products: The products with the rows that one step may take.
        reusable: The `reusable` of the model before.
    """

    tol: float
    guide: Guide
    most_products: Callable[[], int]
    reusable: Any


class QuadraticModel(ABC):
    """The curvature of a problem's rows at one point, or an approximation of it.

    An `override` gives each row's curvature in the place of the loss.
    """

    #: Whether it has the true Hessian of its rows over the coefficients that it moves.
    is_newton: ClassVar[bool] = False
    #: Whether its step minimises over an L1 term and bounds, within a working set.
    is_proximal: ClassVar[bool] = False
    #: Whether its steps come from products with the rows, so that it is cheap to measure.
    is_iterative: ClassVar[bool] = False
    #: Whether it holds the factored Hessian of all its coefficients.
    is_factored: ClassVar[bool] = False
    #: Whether it takes `Resources.guide`.
    needs_guide: ClassVar[bool] = False
    #: Whether it serves one step only, so that its cost is that of a step.
    lasts_one_step: ClassVar[bool] = False
    #: Whether a sample of sparse rows would make it cheaper.
    gains_by_sample: ClassVar[bool] = True
    #: Whether it is sure to take fewer passes than the cheaper models that it follows.
    is_sure_gain: ClassVar[bool] = True
    #: Whether a gradient that was summed in float32 is good enough for its step.
    allows_single = False
    #: The rows' mean curvature in the predictor.
    mean_curvature: float
    #: The mean loss's Hessian over all of theta, if this model has it.
    hessian: Array | None = None
    #: The directions without curvature, if it has found any.
    null_space: NullSpace | None = None
    #: What the next model of the same problem need not make again.
    reusable: Any = None
    _last_floor: tuple[Point | None, float] = None, 0.0

    def __init__(
        self, problem: Problem, point: Point, override: RowCurvature | None = None
    ) -> None:
        self.problem, self.theta = problem, point.theta
        self.curvature = problem.curvature(point.theta, override)

    @classmethod
    def measured(
        cls, problem: Problem, point: Point, override: RowCurvature | None, resources: Resources
    ) -> Self:
        return cls(problem, point, override)

    @classmethod
    def work(cls, problem: Problem, size: int) -> Work:
        """The work of measuring it once, for so many entries in a row of theta."""
        return Work().plus(reading_work(problem), 2)

    @abstractmethod
    def newton(self, point: Point) -> NewtonStep: ...

    @property
    def preconditioner(self) -> "Preconditioner | None":
        """Its linear map from a gradient to a step, if it has one."""
        return None

    @property
    def solver(self) -> "NewtonSolver | None":
        """What solves Newton's equations with it to rounding, as the certificate needs, if any."""
        return None

    def keeps_memory_of(self, earlier: "QuadraticModel | None") -> bool:
        """Whether what L-BFGS has learnt under an earlier model still corrects this one."""
        return earlier is self

    def may_extend(self, newton: NewtonStep, noise: float) -> bool:
        """Whether a line search may go beyond the whole step while the objective falls."""
        return False

    def flat_part(self, vector: Array) -> Array:
        """The part of a vector like theta along which the curvature is known to be zero."""
        return np.zeros(vector.shape)

    def serves(self, point: Point) -> bool:
        """Whether it can be used at this point at all."""
        return True

    def floor(self, point: Point) -> float:
        """The loss that rounding alone would leave in a perfect fit."""
        if self._last_floor[0] is not point:
            floor = self.mean_curvature * self.problem.allowed_rounding(point.theta) / 2
            self._last_floor = point, floor
        return self._last_floor[1]

    def noise(self, point: Point) -> float:
        """By how much rounding may move the objective."""
        error, loss = math.sqrt(self.problem.rounding(point.theta)), abs(point.loss)
        slope = math.sqrt(2 * self.mean_curvature * loss)
        if kinks := self.problem.loss.kinks:  # No row's slope lies beyond them.
            slope = min(slope, max(-kinks[0], kinks[1]) * self.problem.loss.inner_curvature)
        return error * (slope + self.mean_curvature * error / 2) + LOSS_ERROR * loss

    def gain_error(self, point: Point) -> float:
        """The gain that the rounding of the predictors and of the gradient could feign or hide."""
        return self.mean_curvature * self.problem.user_rounding(point.theta) / 2


class Preconditioner(QuadraticModel):
    """A model whose step is linear in the gradient."""

    #: Whether it costs so much that it is kept to guide conjugate gradients, however stale.
    is_costly: ClassVar[bool] = False

    @abstractmethod
    def solve(self, gradient: Array) -> Array:
        """`H⁻¹ gradient`."""

    def newton(self, point: Point) -> NewtonStep:
        slope = self.problem.slope(point)
        step = -self.solve(slope)
        return NewtonStep(step, -float(np.vdot(slope, step)) / 2)

    @property
    def preconditioner(self) -> "Preconditioner":
        return self

    def as_guide(self) -> Guide:
        """How conjugate gradients get a preconditioner of this kind at later points."""
        return (lambda *_: self) if self.is_costly else type(self)


class NewtonSolver(Preconditioner):
    """Solves Newton's equations for the coefficients in `mask`, and leaves the others as they are.

    It is a `DualHessian`, which the certificate takes.
    """

    is_newton = True

    def __init__(
        self,
        problem: Problem,
        point: Point,
        override: RowCurvature | None = None,
        mask: Mask | None = None,
    ) -> None:
        super().__init__(problem, point, override)
        self.mask = problem.free[None].repeat(len(self.theta), 0) if mask is None else mask
        self.sizes = problem.summed_size

    @property
    def solver(self) -> "NewtonSolver":
        return self

    def times(self, vectors: Array) -> Array:
        """The objective's Hessian, from the rows, times each of some arrays like theta."""
        problem = self.problem
        product = problem.source.map_reduce(partial(self.curvature.times, vectors))
        return np.asarray(product / problem.weight + problem.penalty.l2 * vectors)

    def share(self, problem: Problem) -> float:
        return self.problem.weight / problem.weight

    def solved(self, point: Point, problem: Problem) -> Mask:
        return self.mask

    def gradient_change(self, problem: Problem, point: Point, step: Array) -> Array | None:
        return None

    @abstractmethod
    def remainder(
        self, problem: Problem, point: Point, step: Array, left: Array, error: Array
    ) -> Remainder: ...

    @abstractmethod
    def remeasured(self, point: Point, override: RowCurvature | None) -> "NewtonSolver":
        """One of the same kind on the same rows, with the curvature at this point."""

    @abstractmethod
    def flat_columns(self) -> Index:
        """The matrix columns that take part in a direction without curvature."""


def hessian(
    problem: Problem,
    theta: Array,
    columns: Index | None = None,
    override: RowCurvature | None = None,
) -> Array:
    """The Hessian of the summed loss, over the intercept and some columns, output by output."""
    if problem.summary and override is None:
        return _block(problem.summary.hessian, theta, columns)
    total = problem.source.map_reduce(partial(problem.curvature(theta, override).matrix, columns))
    return total + _block(problem.past.hessian, theta, columns) if problem.past else total


def _block(matrix: Array, theta: Array, columns: Index | None) -> Array:
    """A copy of the part for the intercept and some columns. `matrix` may be a diagonal alone."""
    if columns is None:
        return matrix.copy() if matrix.ndim == 2 else np.diag(matrix)
    places = np.arange(theta.size).reshape(theta.shape)
    at = places.take(prepended(0, 1 + columns), 1).ravel()
    return matrix.take(at, 0).take(at, 1) if matrix.ndim == 2 else np.diag(matrix[at])


def value_noise(
    problem: Problem, with_intercept: Array, diagonal: Array, places: Index | slice = slice(None)
) -> Array:
    """The curvature that the rounding of each column's values would give by itself.

    It follows from the Hessian's first row and its diagonal, for each output, at the `places`.
    """
    centre = problem.origin[places]
    uncentred = diagonal + 2 * centre * with_intercept + centre**2 * diagonal[:, :1]
    return np.asarray(problem.resolution[places] ** 2 * np.maximum(uncentred, diagonal))


class Dense(NewtonSolver):
    """The Hessian as a matrix.

    Attributes:
        free: The places in the flattened theta that it covers.
        whiten: Columns over those places, which turn the Hessian into the identity.
        flat: Columns that span the directions in which it has no curvature.
    """

    is_factored = True

    def __init__(
        self,
        problem: Problem,
        point: Point,
        override: RowCurvature | None = None,
        mask: Mask | None = None,
        summed: Array | None = None,
    ) -> None:
        """`summed` is what `hessian` gives for these columns or for all, if that is at hand."""
        super().__init__(problem, point, override, mask)
        outputs, size = self.theta.shape
        places, columns = np.arange(size), None
        if mask is not None:
            columns = np.flatnonzero(mask[:, 1:].any(axis=0))
            places = prepended(0, 1 + columns)
        if summed is None:
            summed = hessian(problem, self.theta, columns, override)
        elif len(summed) > outputs * len(places):
            summed = _block(summed, self.theta, columns)
        whole = summed / problem.weight
        del summed  # It may be large.
        self.hessian = whole if columns is None else None
        self.free = self.mask.ravel().nonzero()[0]
        self.spread = problem.spread[self.free % size]
        diagonal, whole = whole.diagonal().reshape(outputs, -1), whole.copy()
        blocks = whole.reshape(outputs, len(places), outputs, len(places))
        self.mean_curvature = sum(diagonal[:, 0].tolist())
        noise = value_noise(problem, blocks[:, 0].diagonal().T, diagonal, places)
        whole.ravel()[:: len(whole) + 1] = (diagonal + problem.penalty.l2[places]).ravel()
        # Moving all classes together changes no prediction, and a ridge is least without it. So
        # steps keep out of it, and some curvature there keeps it from blurring the factor.
        self._together = np.zeros(size)
        if outputs > 1:
            self._together[places] = diagonal.sum(axis=0) / outputs**2
            is_decided = problem.penalty.penalised & problem.penalty.sparsifies
            self._together *= self.mask.all(axis=0) & ~is_decided
            np.einsum("kjmj->kmj", blocks)[:] += self._together[places]
        if len(self.free) < len(whole):
            kept = np.flatnonzero(self.mask[:, places])
            whole, noise = whole[np.ix_(kept, kept)], noise.take(kept)
        del blocks, diagonal
        usual = (self.mean_curvature or 1) * self.spread**2
        times = self._times if problem.past is None else None
        self.whiten, self.flat = factor(whole, times, noise.ravel(), usual)
        if self.flat.size:
            self.whiten -= part_along(self.flat, self.whiten, self.spread)
            self.null_space = NullSpace(self.flat, self.free, self.spread, self.theta.shape)

    @classmethod
    def work(cls, problem: Problem, size: int) -> Work:
        outputs, rows = problem.loss.outputs, problem.source.rows
        count, work = size * outputs, super().work(problem, size)
        if problem.densify:
            work = work.plus(gram_work(problem, count, rows))
        else:
            work = work.plus(gram_work(problem, size, rows), outputs * (outputs + 1) / 2)
        # The factor is inverted. Without a penalty, it may take eigenvectors to find what is flat.
        spectra = 0 if problem.penalty.penalises_any else count**3
        return work.plus(Work(entries=2 * count**2, factoring=2 * count**3, spectra=spectra))

    def remeasured(self, point: Point, override: RowCurvature | None) -> "Dense":
        return Dense(self.problem, point, override)

    def gain_error(self, point: Point) -> float:
        """The gradient's error counts by the condition number, in standardised coordinates."""
        squares = np.vecdot(self.whiten, self.whiten)
        condition = self.mean_curvature * float(squares @ self.spread**2)
        return super().gain_error(point) + SUM_ERROR**2 * condition * point.loss

    def gradient_change(self, problem: Problem, point: Point, step: Array) -> Array | None:
        """Its step cancels the gradient over the mask. The rest takes the rows or their summary."""
        change = -problem.slope(point) - problem.penalty.smooth_gradient(step)
        if not np.count_nonzero(problem.free & ~self.mask):
            return change
        summary = self.problem.summary if self.curvature.override is None else None
        if summary is None or np.vdot(abs(step), self.sizes) ** 2 > _SHORT_STEP**2 * point.loss:
            return None
        return np.where(self.mask, change, step @ summary.hessian / problem.weight)

    def remainder(
        self, problem: Problem, point: Point, step: Array, left: Array, error: Array
    ) -> Remainder:
        """The step leaves out two kinds of direction: all classes together, and the flat ones."""
        common = self.common_part(point.theta) if len(step) > 1 else 0 * step
        gain = float(np.vdot(problem.penalty.l2 * common, common)) / 2
        if self.null_space is None:
            return Remainder(gain)
        if self.share(problem) < 1 or not self.null_space.is_level(problem, point):
            return Remainder(math.inf)
        return Remainder(gain + self.null_space.penalty_gain(problem, point.theta + step), False)

    def _times(self, columns: Array) -> Array:
        vectors = self.shaped(columns)
        product = self.times(vectors) + self._together * vectors.sum(axis=1, keepdims=True)
        return np.asarray(product.reshape(len(vectors), -1)[:, self.free].T)

    def shaped(self, columns: Array) -> Array:
        """Turn each column over the free coefficients into an array like theta."""
        vectors = np.zeros((columns.shape[1], self.theta.size))
        vectors[:, self.free] = columns.T
        return vectors.reshape(-1, *self.theta.shape)

    def solve(self, gradient: Array) -> Array:
        step = np.zeros(gradient.shape)
        step.put(self.free, self.whiten.dot(gradient.take(self.free).dot(self.whiten)))
        return step - self.common_part(step) if len(step) > 1 else step

    def common_part(self, vector: Array) -> Array:
        """The part of a vector like theta that moves all classes together, where steps may not."""
        return np.full(vector.shape, vector.sum(axis=0) / len(vector) * (self._together > 0))

    def flat_part(self, vector: Array) -> Array:
        common = self.common_part(vector)
        if not self.flat.size:
            return common
        column = (vector - common).take(self.free)[:, None]
        return np.asarray(common + self.shaped(part_along(self.flat, column, self.spread))[0])

    def flat_columns(self) -> Index:
        return self.null_space.columns() if self.null_space else np.empty(0, np.int64)
