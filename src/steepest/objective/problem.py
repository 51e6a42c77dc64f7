"""The objective: a weighted mean loss over some rows, plus a penalty.

Solvers work on `theta`, with a row for each output, which acts on `(1, x - centre)`. That differs
from the user's coefficients only in the intercept, and it keeps large offsets from cancelling.
"""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import add
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..base.arrays import EPSILON, Array, Index, Mask, Values
from ..data.matrix import Moments
from ..data.source import Source
from ..design.schema import Schema
from .losses import Loss
from .penalty import Penalty
from .sparse_hessian import Pairing
from .statistics import Statistics
from .sums import Curvature, RowCurvature, loss_gradient, of_predictors, slope_moments

T = TypeVar("T")

# A column that is set in fewer rows than this is an indicator, as far as the penalty goes.
_RARE = 0.1
# Sparse columns are worked on as dense chunks if they are this full or few, which is then faster,
_FULL = 0.25
# or if a column's mean is this many spreads from zero: centring afterwards would cancel digits.
_OFF_CENTRE = 30.0
# Past this many columns, a product in extended precision would cost about as much as a step.
_PRECISE_COLUMNS = 4096
# A column that was computed in float64 has been rounded a few times.
_ROUNDINGS = 8
# A fit is allowed an error from rounding of at most this share of the predictor's variance.
_MOST_ROUNDING = 1e-12
# Float32 is used for passes of so many multiplications, on sizes within so many digits of 1.
_MANY_PRODUCTS = 4e6
_SINGLE_DIGITS = 9
#: The proof takes a gradient's sum to be in error by at most this share of the size of its terms,
SUM_ERROR = 8 * EPSILON
#: and the objective by at most this share of itself.
LOSS_ERROR = 1e-14
#: A sum of squares that comes from a Gram matrix loses its digits at this share of its first value.
CANCELLED = 1e-9


class Point(NamedTuple):
    """The objective at theta. The gradient leaves out the L1 term, and is 0 where not free."""

    theta: Array
    loss: float
    gradient: Array

    @classmethod
    def of_sums(cls, theta: Array, sums: Array) -> "Point":
        """From what a pass gives: the loss, followed by the flattened gradient."""
        return cls(theta, float(sums[0]), sums[1:].reshape(theta.shape))


class RoughPoint(Point):
    """A point from products in float32, or from a `QuadraticSummary`.

    It may guide a step, and is never judged.
    """


@dataclass(frozen=True)
class ObjectiveSettings:
    """The user's choices that shape the objective.

    Attributes:
        factors: What the penalty is multiplied by, for each matrix column.
        bounds: The lower and the upper bound of each matrix column's coefficient, as two rows.
        by_likelihood: Whether the user asked for maximum likelihood. A ridge is then our remedy:
            on all columns for too few rows, or else by `factors` on those that would run off.
        ridges: For each matrix column of a smooth term, its ridge on the summed loss; else 0.
    """

    alpha: float | None = 0.0  # None stands for one over the total weight.
    l1_ratio: float = 0.0
    standardize: bool = False
    fit_intercept: bool = True
    offset: int | None = None  # The matrix column whose coefficient is 1.
    factors: Array | None = field(default=None, compare=False)
    bounds: Array | None = field(default=None, compare=False)
    by_likelihood: bool = False
    ridges: Array | None = field(default=None, compare=False)

    @property
    def has_ridge_on_all(self) -> bool:
        return self.alpha != 0 and self.factors is None

    def dropped(self, schema: Schema) -> list[int]:
        """The first level of each unpenalised category: the others and the intercept imply it."""
        firsts = [
            span.start
            for position, span in schema.spans.items()
            if schema.name(position) not in schema.smooth
            if self.alpha == 0
            or (self.factors is not None and (self.by_likelihood or not self.factors[span].any()))
        ]
        return firsts if self.fit_intercept else firsts[1:]


class QuadraticSummary(NamedTuple):
    """The summed loss of some rows, as its second-order expansion about a point.

    For least squares it is exact, and holds their sufficient statistics `XᵀX`, `Xᵀy` and `yᵀy`.
    """

    point: Point
    hessian: Array  # A matrix over the flattened theta, or its diagonal alone.

    def at(self, theta: Array) -> Point:
        move = theta - self.point.theta
        flat = move.ravel()
        product = flat @ self.hessian if self.hessian.ndim == 2 else flat * self.hessian
        change = product.reshape(move.shape)
        rise = float(np.vdot(move, self.point.gradient + change / 2))
        return Point(theta, self.point.loss + rise, self.point.gradient + change)

    def sums(self, thetas: Array) -> Array:
        """The loss and its gradient at each of a stack of thetas. The Hessian must be a matrix."""
        moves = (thetas - self.point.theta).reshape(len(thetas), len(self.hessian))
        gradient, changes = self.point.gradient.ravel(), moves @ self.hessian
        losses = self.point.loss + np.vecdot(moves, gradient + changes / 2)
        return np.concatenate([losses[:, None], gradient + changes], axis=1)

    def recentred(self, shift: Array) -> "QuadraticSummary":
        """The same for one output, with columns whose centre is higher by `shift`."""
        (theta, loss, gradient), shift = self.point, prepended(0.0, shift)
        theta = np.column_stack([theta[:, 0] + theta @ shift, theta[:, 1:]])
        hessian = self.hessian - np.outer(shift, self.hessian[0])
        hessian -= np.outer(hessian[:, 0], shift)
        return QuadraticSummary(Point(theta, loss, gradient - gradient[0, 0] * shift), hessian)

    def __add__(self, other: "QuadraticSummary") -> "QuadraticSummary":  # type: ignore[override]
        """With other rows, whose quadratic is about the same theta."""
        theta, loss, gradient = self.point
        point = Point(theta, loss + other.point.loss, gradient + other.point.gradient)
        return QuadraticSummary(point, self.hessian + other.hessian)


@dataclass
class Tally:
    """Counts the passes of a problem and of those made from it, up to a limit."""

    passes: int = 0
    limit: float = math.inf

    @property
    def left(self) -> int:
        return int(min(self.limit - self.passes, sys.maxsize))


@dataclass(frozen=True, eq=False)
class Problem:
    """Vectors have an entry for the intercept and then one for each column, but for `centre`.

    Attributes:
        spread: The root mean square of `x - centre`.
        free: Which coefficients are fitted. The others keep their value in `constant`.
        constant: The best theta without any effects.
        past: A quadratic for earlier rows of a stream, which count beside the source's.
        sample: Some of the source's rows, if the first pass copied them.
        summary: The source's summed loss, if it is quadratic and some pass has gathered it.
        single: Whether `evaluate` multiplies in float32.
        pairings: The results of `pairing`, shared with the problems that are made from this one.
        hessians: The last Hessian of a model with smooth terms, shared likewise.
    """

    source: Source
    schema: Schema
    loss: Loss
    statistics: Statistics
    weight: float
    centre: Array
    spread: Array
    free: Mask
    constant: Array
    alpha: float
    penalty: Penalty
    past: QuadraticSummary | None = None
    sample: Source | None = None
    summary: QuadraticSummary | None = None
    tally: Tally = field(default_factory=Tally)
    single: bool = False
    pairings: dict[Source, Pairing] = field(default_factory=dict)
    hessians: dict[Any, tuple[Array, Array]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        source: Source,
        loss: Loss,
        terms: ObjectiveSettings,
        schema: Schema,
        statistics: Statistics,
        centre: Array | None = None,
        summary: QuadraticSummary | None = None,
    ) -> "Problem":
        columns, weight = statistics.columns, statistics.weight
        if not weight:
            raise ValueError("All weights are zero, so there is nothing to fit.")
        if centre is None:
            centre = columns.mean * terms.fit_intercept
            if schema.smooth:  # Curves are centred already, and a category's block stays diagonal.
                centre[source.dense_width :] = 0
        free = _varies(columns) if terms.fit_intercept else columns.nonzero > 0
        if schema.levels:
            free[terms.dropped(schema)] = False
        constant = np.zeros((loss.outputs, 1 + len(free)))
        if terms.fit_intercept:
            constant[:, 0] = loss.constant(statistics.totals / weight)
        if terms.offset is not None:
            free[terms.offset], constant[:, 1 + terms.offset] = False, 1
        alpha = 1 / weight if terms.alpha is None else terms.alpha
        scale = prepended(0.0, free * (units(columns, schema) if terms.standardize else 1))
        strength = alpha if terms.factors is None else alpha * prepended(0.0, terms.factors)
        l1, l2 = strength * terms.l1_ratio * scale, strength * (1 - terms.l1_ratio) * scale**2
        if terms.ridges is not None:
            l2[1:] = np.where(terms.ridges > 0, terms.ridges / weight, l2[1:])
        bounds = None if terms.bounds is None else np.hstack([[[-np.inf], [np.inf]], terms.bounds])
        penalty = Penalty(l1, l2, bounds)
        return cls(
            source=source,
            schema=schema,
            loss=loss,
            statistics=statistics,
            weight=weight,
            centre=centre,
            spread=prepended(1.0, np.hypot(columns.deviation, columns.mean - centre)),
            free=prepended(terms.fit_intercept, free),
            constant=penalty.clipped(constant),
            alpha=alpha,
            penalty=penalty,
            summary=summary,
        )

    def at_alpha(self, alpha: Any) -> "Problem":
        """The same problem with another strength of the penalty, or with a stack of them."""
        penalty = self.penalty.times(alpha / self.alpha)
        return replace(self, alpha=alpha, penalty=penalty, tally=Tally())

    def on(self, source: Source, weight: float) -> "Problem":
        """The same model on other rows."""
        return replace(self, source=source, weight=weight, sample=None, summary=None, tally=Tally())

    def within(self, columns: Index, source: Source) -> "Problem":
        """The same model with some columns alone, which `source` holds. They lose their names."""
        places, whole = prepended(0, 1 + columns), self.statistics.columns
        sums = (vector[columns] for vector in (whole.mean, whole.squares, whole.nonzero))
        moments, precision = Moments(whole.weight, *sums), self.statistics.precision[columns]
        return replace(
            self.on(source, self.weight),
            schema=Schema(len(columns)),
            statistics=replace(self.statistics, columns=moments, precision=precision),
            centre=self.centre[columns],
            spread=self.spread[places],
            free=self.free[places],
            constant=self.constant[:, places],
            penalty=self.penalty.within(places),
        )

    @property
    def pairing(self) -> Pairing:
        """Which sparse columns share rows. It takes a pass, the first time."""
        if self.source not in self.pairings:
            self.pairings[self.source] = self.source.map_reduce(Pairing.of)
        return self.pairings[self.source]

    @property
    def unrestrained(self) -> Mask:
        """The entries of a row of theta that neither the penalty nor two bounds keep finite."""
        penalty = self.penalty
        boxed = penalty.bounds is not None and np.isfinite(penalty.bounds).all(axis=0)
        return self.free & ~(penalty.penalised | boxed)

    @property
    def may_lack_optimum(self) -> bool:
        """The intercept alone can diverge only if some class, or every count, is absent."""
        if not self.loss.may_lack_optimum:
            return False
        unrestrained = self.unrestrained
        return bool(
            unrestrained[1:].any() or (unrestrained[0] and not self.statistics.totals.all())
        )

    @cached_property
    def densify(self) -> bool:
        """Whether curvature is measured on dense chunks, even of sparse rows."""
        source = self.source
        sparse_width = source.width - source.dense_width
        in_a_row = source.stored / source.rows - source.dense_width
        full = source.dense_width >= sparse_width or in_a_row > _FULL * sparse_width
        return full or self.is_off_centre

    @property
    def is_off_centre(self) -> bool:
        """Whether some sparse column must be centred before it is multiplied."""
        sparse = slice(self.source.dense_width, None)
        is_far = np.abs(self.centre[sparse]) > _OFF_CENTRE * self.spread[1:][sparse]
        return bool((is_far & self.free[1:][sparse]).any())

    @cached_property
    def suits_single(self) -> bool:
        """Whether the table is dense, large enough to matter, and of values that float32 holds."""
        source = self.source
        if source.dense_width < source.width or source.stored * self.loss.outputs <= _MANY_PRODUCTS:
            return False
        sizes = prepended(self.weight / source.rows, self.spread[self.spread > 0])
        return bool((np.abs(np.log10(sizes)) < _SINGLE_DIGITS).all())

    @cached_property
    def in_single(self) -> "Problem":
        return replace(self, single=True)

    def pinned(self, theta: Array) -> Array:
        """Theta with every coefficient that is not free at its set value, and all in bounds."""
        return self.penalty.clipped(np.where(self.free, theta, self.constant))

    @np.errstate(all="ignore")
    def summed_loss(self, theta: Array) -> Point:
        """The rows' part of the objective, times the weight."""
        self.tally.passes += 1
        typed: Any = theta.astype(np.float32) if self.single else theta
        sums = self.source.map_reduce(partial(loss_gradient, self.loss, self.centre, typed))
        point = Point.of_sums(theta, sums)
        if self.past is None:
            return point
        earlier = self.past.at(theta)
        return Point(theta, point.loss + earlier.loss, point.gradient + earlier.gradient)

    def evaluate(self, theta: Array) -> Point:
        return self.objective(self.summed_loss(theta))

    @np.errstate(all="ignore")
    def objective(self, summed: Point) -> Point:
        """From the summed loss at a point to the mean loss with the penalty."""
        theta, loss, gradient = summed
        loss, gradient = loss / self.weight, gradient / self.weight
        if self.penalty.penalises_any:
            loss = loss + self.penalty.value(theta)
            gradient += self.penalty.smooth_gradient(theta)
        return (RoughPoint if self.single else Point)(theta, loss, gradient * self.free)

    def expansion(self, point: Point, hessian: Array | None, curvature: float) -> QuadraticSummary:
        """The summed loss about a point of the objective, from the mean loss's `hessian`.

        Without one, a diagonal is made from the rows' mean `curvature`.
        """
        theta, weight = point.theta, self.weight
        if hessian is None:
            hessian = np.tile(curvature / len(theta) * self.spread**2, len(theta))
        loss, gradient = point.loss - self.penalty.value(theta), self.loss_gradient(point)
        return QuadraticSummary(Point(theta, weight * loss, weight * gradient), weight * hessian)

    def loss_gradient(self, point: Point) -> Array:
        """The gradient of the mean loss alone."""
        return point.gradient - self.penalty.smooth_gradient(point.theta)

    def slope(self, point: Point) -> Array:
        """The gradient with the L1 term: of all subgradients, the one nearest zero."""
        return self.penalty.slope(point.theta, point.gradient)

    def curvature(self, theta: Array, override: RowCurvature | None = None) -> Curvature:
        return Curvature(self.loss, self.centre, theta, self.densify, override)

    def over_rows(
        self,
        vectors: Array,
        statistic: Callable[[Array, Array, Array], T],
        combine: Callable[[T, T], T] = add,
    ) -> T:
        """One pass: combine `statistic(predictors, y, w)` over runs of the rows that have weight.

        `predictors` has a column for each row of `vectors`, which are shaped like theta's.
        """
        task = partial(of_predictors, statistic, combine, self.centre, vectors)
        return self.source.map_reduce(task, combine)

    @cached_property
    def origin(self) -> Array:
        """`centre`, after a 0 for the intercept."""
        return prepended(0.0, self.centre)

    @cached_property
    def magnitude(self) -> Array:
        """The size of each column's values, to which their rounding is proportional."""
        return np.asarray(np.hypot(self.spread, self.origin))

    @cached_property
    def summed_size(self) -> Array:
        """The size of each column in the predictor's sum. Sparse columns enter it uncentred."""
        if (end := 1 + self.source.dense_width) == len(self.spread):
            return self.spread
        return np.concatenate([self.spread[:end], self.magnitude[end:]])

    @cached_property
    def resolution(self) -> Array:
        """Two values of a column that differ by less than this share are the same to rounding.

        A penalty keeps a coefficient from fitting the rounding of a coarse type, so under one all
        values are taken as they are: a free column may differ from a penalised one by that alone.
        """
        precision = prepended(0.0, self.statistics.precision) * (not self.penalty.penalises_any)
        source = self.source
        roundings: Array | float = _ROUNDINGS
        if not self.densify:  # Sparse columns are centred by one long sum, which rounds each term.
            terms = (source.width - source.dense_width) * source.stored / source.rows
            roundings += 2 * math.sqrt(terms) * (np.arange(len(precision)) > source.dense_width)
        return np.asarray(np.maximum(precision, roundings * EPSILON))

    def gradient_sizes(self, theta: Array) -> tuple[Array, Array]:
        """Bounds on the mean size of the terms that sum to the gradient: centred, and as given."""
        moments = self.source.map_reduce(partial(slope_moments, self.loss, self.centre, theta))
        deviation = np.sqrt(moments.variance)
        centred = prepended(1.0, np.hypot(deviation, moments.mean - self.centre))
        given = prepended(1.0, np.hypot(deviation, moments.mean))
        mean_slope = moments.weight / self.weight
        return mean_slope * centred, mean_slope * given

    def rounding(self, theta: Array) -> float:
        """The mean square of the rounding error in a predictor."""
        terms = theta * self.summed_size
        return (2 * EPSILON) ** 2 * (float(np.vdot(terms, terms)) + self._partial_sums)

    @cached_property
    def _partial_sums(self) -> float:
        """Each addition also rounds the sum so far, which is about as large as the predictor."""
        size, target = 0.0 if self.loss.link.has_units else 1.0, self.statistics.target
        if self.loss.quadratic:
            size = target.variance[0] + (0 if self.free[0] else target.mean[0] ** 2)
        return float(size * (1 + len(self.free) / 100))

    def user_rounding(self, theta: Array) -> float:
        """The same with the user's coefficients, whose intercept also holds the centre's part."""
        terms = theta * self.origin
        return self.rounding(theta) + EPSILON**2 * float(np.vdot(terms, terms))

    def allowed_rounding(self, theta: Array) -> float:
        """`rounding`, up to what ordinary coefficients cause. Huge ones that cancel get no more."""
        level, variance = 0.0, 1.0
        if self.loss.link.has_units:
            level, variance = self.statistics.target.mean[0], self.statistics.target.variance[0]
        if not (level or variance):  # A target of zeros gives rounding no size to be measured by.
            return EPSILON**2
        ordinary = (64 * EPSILON * level) ** 2 + _MOST_ROUNDING * variance
        return min(self.rounding(theta), float(ordinary))

    def to_user(self, theta: Array) -> Array:
        user = theta.copy()
        user[..., 0] = theta[..., 0] - theta[..., 1:] @ self._precise_centre
        if self.loss.outputs > 1 and self.penalty.sparsifies:
            # Only the intercepts' differences are determined.
            user[..., 0] -= user[..., 0].mean(axis=-1, keepdims=True)
        return user

    @cached_property
    def _precise_centre(self) -> Array:
        """Large coefficients may cancel, and the intercept would take on their rounding."""
        return (
            self.centre.astype(np.longdouble)
            if len(self.centre) <= _PRECISE_COLUMNS
            else self.centre
        )

    def from_user(self, user: Array) -> Array:
        theta = user.copy()
        theta[:, 0] += user[:, 1:] @ self.centre
        return theta

    def gradient_to_user(self, gradient: Array) -> Array:
        return np.asarray((gradient + gradient[:, :1] * self.origin) * self.free)


def prepended(first: Any, values: Values) -> Values:
    """A vector with the intercept's entry in front, in half of the time of `np.append`."""
    return np.concatenate(([first], values))


def _varies(columns: Moments) -> Mask:
    """A column that differs only in its last digit is constant."""
    return columns.deviation > 2 * EPSILON * np.abs(columns.mean)


def units(columns: Moments, schema: Schema) -> Array:
    """What standardising divides each column by. An indicator is left as it is."""
    share, deviation = columns.nonzero / columns.weight, columns.deviation
    indicator = (share < _RARE * (1 - 1e-9)) | ~_varies(columns)
    indicator[schema.count - len(schema.levels) :] = True
    size = np.hypot(deviation, columns.mean)
    return np.divide(size, np.sqrt(share), out=deviation, where=indicator & (share > 0))
