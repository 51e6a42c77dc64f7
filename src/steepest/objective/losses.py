"""The losses, each with the facts that the rest of the package goes by.

A loss's value and slope are compiled, in `kernels/losses.py`. `eta` is the linear predictor: a row
for each row of data, and a column for each output.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
from scipy.special import expit, gammaln, xlogy

from ..base.arrays import Array, Mask
from ..base.options import option, setting
from ..data.vectors import BadRow
from ..kernels import classes
from ..kernels import losses as compiled
from ..kernels.elementary import EXP_RANGE
from .median import NORMAL_MEDIAN, median_residual

# Stands in for a share or a mean of zero, whose logarithm is no place to start from.
_NEXT_TO_NOTHING = 1e-12
# Smaller odds in float32 would make products subnormal, and so slow.
_SINGLE_RANGE = 50.0
# A delta of 1.345 standard deviations keeps 95% of the efficiency of least squares (Huber, 1964).
_DELTA_PER_MEDIAN = 1.345 / NORMAL_MEDIAN
# Where most rows fit exactly, the median residual tends to zero. Delta stops at this many times the
# rounding of a predictor, so that rounding does not decide whether a row is an outlier.
_DELTA_ROUNDINGS = 300
_LEAST_DELTA = 1e-140  # For a target of zeros. Its square is still a number.


def _log(mean: Array) -> Array:
    return np.log(np.where(mean > 0, mean, _NEXT_TO_NOTHING))


def _exp(eta: Array) -> Array:
    return np.exp(np.minimum(eta, EXP_RANGE))


def _quick_exp(eta: Array) -> Array:
    """For curvatures. Predictions use `_exp`, which needs no compiler."""
    values = np.array(eta, np.float64, order="C")
    compiled.exponentiate(values.reshape(-1))
    return values


def _to_odds(eta: Array, y: Array) -> Array:
    """Turn predictors into odds against each row's largest. Returns how far class y is behind."""
    is_single, behind = eta.dtype == np.float32, np.empty(len(eta))
    least = np.array([-_SINGLE_RANGE if is_single else -EXP_RANGE], eta.dtype)
    classes.below_largest(eta, y, least, behind)
    if is_single:
        np.exp(eta, out=eta)
    else:
        compiled.exponentiate(eta.reshape(-1))
    return behind


def _logit(mean: Array) -> Array:
    return _log(mean) - _log(1 - mean)


class Link(NamedTuple):
    """How the predictor and the target's mean determine each other."""

    predictor: Callable[[Array], Array]
    mean: Callable[[Array], Array]
    #: Whether eta is in the target's units. Otherwise it is a pure number, of a size near 1.
    has_units: bool
    #: Whether the mean is proportional to exp(eta), so that an offset can be a log exposure.
    multiplicative: bool
    #: What the exponential of a coefficient is called, if it means anything.
    ratio: str | None


IDENTITY = Link(np.asarray, np.asarray, has_units=True, multiplicative=False, ratio=None)
LOG = Link(_log, _exp, has_units=False, multiplicative=True, ratio="rate ratio")
LOGIT = Link(_logit, expit, has_units=False, multiplicative=False, ratio="odds ratio")


class Targets(NamedTuple):
    """The values that a loss can fit, from `least` to `most`, and what a message calls them."""

    called: str
    least: float = -math.inf
    most: float = math.inf


class FittedRows(NamedTuple):
    """The rows at the present fit, from which a loss estimates its parameter.

    Attributes:
        reduce: `reduce(statistic, combine)` is one pass. It combines `statistic(eta, y, w)` over
            runs of rows, and adds them if `combine` is left out. Both must be picklable.
        weight: The sum of the rows' weights.
        rounding: The typical rounding error in a predictor.
    """

    reduce: Callable[..., Any]
    weight: float
    rounding: float


class ParameterEstimate(NamedTuple):
    """An estimate of one parameter or an array of them, and the range that trials must keep to."""

    value: Any
    least: Any = 0.0
    most: Any = math.inf


#: What the certificate and the steps take on trust. Each loss states these in its own body, since
#: one that is inherited from another loss could make a false fit pass as `converged`.
_PREMISES = ("smooth", "quadratic", "self_concordant", "kinks", "curvature", "dual_gaps")


@dataclass(frozen=True)
class Loss(ABC):
    """A convex loss of one row, which is never below zero. `register` checks that it states all
    of the facts below. A fact that depends on a parameter is a property.

    Attributes:
        outputs: The number of predictors for each row.
    """

    name: ClassVar[str]
    #: As in "Poisson regression".
    title: ClassVar[str]
    row_loss: ClassVar[Any]
    link: ClassVar[Link]
    targets: ClassVar[Targets]
    classifies: ClassVar[bool]
    #: Whether `variance` is the target's variance itself, and not only in proportion to it.
    known_dispersion: ClassVar[bool]
    #: Whether it is an M-estimator that limits the pull of outliers, and not a likelihood.
    robust: ClassVar[bool]
    #: Whether a row's loss can fall for ever. Such a loss also gives `recession_signs`.
    may_lack_optimum: ClassVar[bool]
    curvature_depends_on_y: ClassVar[bool]
    #: Whether the slope is continuous in eta. Any other loss also gives `rounded`.
    smooth: ClassVar[bool]
    #: Whether it is exactly `(eta - y)² / 2`.
    quadratic: ClassVar[Any]
    #: Whether `|l'''| <= l''`, so that the curvature changes by at most a factor of e as eta moves
    #: by 1. That is generalised self-concordance with a constant of 1 (Bach, 2010).
    self_concordant: ClassVar[bool]
    #: For a loss that is `inner_curvature * (eta - y)² / 2` between a negative and a positive
    #: residual, and straight beyond them: those two residuals. They meet at a corner. None for any
    #: other loss.
    kinks: ClassVar[Any]
    #: Its own parameters: from each one's name in an estimator and a model file, to its field.
    parameter_fields: ClassVar[Mapping[str, str]]
    #: The field that is estimated from the rows if it is left at its default, or None. Such a loss
    #: also gives `estimate`, `score` and `score_name`.
    estimated: ClassVar[str | None]
    #: What `score` measures.
    score_name: ClassVar[str] = "loss"

    outputs: int = 1

    @abstractmethod
    def curvature(self, eta: Array, y: Array) -> Array:
        """Each row's second derivative, in the form that `curvature_times` and `diagonal` read."""

    @abstractmethod
    def dual_gaps(self, eta: Array, y: Array, change: Array) -> Array:
        """An upper bound on each row's Fenchel-Young gap, or infinity where there is none.

        With the conjugate `l*` and the dual value `u = l'(eta) + change`, that gap is
        `l(eta) + l*(u) - u * eta`. It equals the integral of `(change - t) / h(t)` from 0 to
        `change`, where `h(t)` is the curvature at the place where the slope is `l'(eta) + t`.
        """

    @abstractmethod
    def most_curvature(self, y: Array) -> Array:
        """A curvature that each row is not expected to exceed on the way to the optimum."""

    @abstractmethod
    def variance(self, mean: Array) -> Array:
        """The variance of a target with this mean, at a dispersion of 1."""

    @property
    def extreme(self) -> str:
        """What a row whose loss can fall for ever has, for a message."""
        return "a target of 0" if self.targets.most == math.inf else "a target of 0 or 1"

    @property
    def note(self) -> str:
        """What the reader of a summary should know of its parameters, if anything."""
        return ""

    @property
    def inner_curvature(self) -> float:
        """The curvature between the `kinks`."""
        return 1.0

    def rounded(self, width: float, true_gaps: bool = False) -> "Loss":
        """For a loss that is not smooth: the same with `kinks` so far apart, about its corner.

        With `true_gaps`, that one's `dual_gaps` are those of this loss, at the rounded slopes.
        """
        raise NotImplementedError

    def recession_signs(self, y: Array) -> Array:
        """For each row, 1 or -1 if its loss falls for ever as eta goes that way, or else 0."""
        raise NotImplementedError

    def saturated(self, y: Array, precision: Array) -> Array:
        """Each row's log-likelihood at a perfect fit, or NaN for a loss that has no AIC.

        `precision` is the row's weight over the dispersion.
        """
        return np.full(len(y), np.nan)

    def estimate(self, rows: FittedRows) -> ParameterEstimate:
        """The value of the `estimated` field that the present fit implies. It is not negative."""
        raise NotImplementedError

    def score(self, eta: Array, y: Array) -> Array:
        """Each held-out row's error, on a scale that is the same for any `estimated` value."""
        raise NotImplementedError

    @property
    def parameters(self) -> dict[str, float]:
        """Its own parameters, by their names in an estimator."""
        return {name: getattr(self, field) for name, field in self.parameter_fields.items()}

    def with_parameters(self, values: Mapping[str, float]) -> Self:
        changes: dict[str, Any] = {self.parameter_fields[name]: values[name] for name in values}
        return replace(self, **changes)

    @cached_property
    def parameter(self) -> float:
        """The last argument of `row_loss`. A loss with several parameters makes it a tuple."""
        return float(next(iter(self.parameters.values()), 0))  # A kernel keeps its first types.

    @property
    def needs_estimate(self) -> bool:
        """Whether the `estimated` field still has its default, which is where estimation starts."""
        field = self.estimated
        return field is not None and getattr(self, field) == getattr(type(self), field)

    @property
    def is_least_squares(self) -> bool:
        """Whether it is `quadratic` now, and will stay so."""
        return bool(self.quadratic and not self.needs_estimate)

    @property
    def curvature_scale(self) -> float:
        """The change in eta over which the curvature may change severalfold. It serves speed."""
        if self.kinks:
            return float(self.kinks[1] - self.kinks[0]) / 2
        return math.inf if self.link.has_units else 1.0

    def check(self, y: Array) -> None:
        """Refuse a target outside the loss's range."""
        called, least, most = self.targets
        if (least > -math.inf and y.min() < least) or (most < math.inf and y.max() > most):
            row = int(((y < least) | (y > most)).argmax())
            fault = "negative" if y[row] < 0 else "zero" if y[row] == 0 else "too large"
            raise BadRow(
                f"y is {fault} in ROW: {y[row]:g}. {self.title} regression needs {called}.", row
            )

    def totals(self, y: Array, w: Array) -> Array:
        """The weighted sums of the target from which `constant` follows."""
        return np.array([w @ y])

    def constant(self, means: Array) -> Array:
        """The best eta for all rows at once, from the totals over the weight."""
        return self.link.predictor(means[:1])

    def mean(self, eta: Array) -> Array:
        """What the model expects of the target."""
        return self.link.mean(eta)

    def slopes(self, eta: Array, y: Array, w: Array) -> float:
        """Return the weighted loss, and turn eta into the weighted slopes."""
        kernel = compiled.with_loss(compiled.slopes, self.row_loss)
        return float(kernel(eta.reshape(-1), y, w, self.parameter))

    def by_row(self, eta: Array, y: Array) -> tuple[Array, Array]:
        """The loss and the slope at each eta, for a loss with one output. `y` is broadcast."""
        slopes, values = np.array(eta, order="C"), np.empty(eta.shape)
        kernel = compiled.with_loss(compiled.by_row, self.row_loss, row_loss=self.row_loss)
        kernel(
            slopes.ravel(), np.broadcast_to(y, eta.shape).flatten(), self.parameter, values.ravel()
        )
        return values, slopes

    def curvature_times(self, curvature: Array, change: Array) -> Array:
        """How the slopes follow small changes in eta, given as rows by changes by outputs."""
        return curvature[:, None] * change

    def diagonal(self, curvature: Array) -> Array:
        """The second derivative in each output alone."""
        return curvature

    def damped_curvature(self, damping: float, eta: Array, y: Array) -> Array:
        """A curvature to step by where the loss is nearly straight and Newton would overshoot.

        It is at least `damping` times that of a parabola with the row's slope and its minimum at y.
        """
        slopes = np.array(eta, order="C")
        self.slopes(slopes, y, np.ones(len(y)))
        distance = np.maximum(np.abs(eta - self.link.predictor(y[:, None])), self.curvature_scale)
        return np.maximum(self.curvature(eta, y), damping * np.abs(slopes) / distance)

    def gains(self, change: Array, y: Array) -> Array:
        """Negative where repeating a change in eta raises a row's loss in the end."""
        signs = self.recession_signs(y)[:, None]
        return np.where(signs == 0, -np.abs(change), signs * change)

    def perfectly_predicted(self, eta: Array, y: Array, limit: float) -> Mask:
        """Where a loss that can fall for ever has fallen to within about `limit` of zero."""
        return np.asarray(self.gains(eta, y) > -math.log(limit))


def self_concordant_gaps(loss: Loss, eta: Array, y: Array, change: Array) -> Array:
    """`Loss.dual_gaps` for a loss that is `self_concordant`.

    There `h(t) >= h - |t|`. So with `r = |change| / h` up to a half, the integral is at most
    `(1 + r) * change² / 2h`. For softmax, this holds class by class with `h` the probability.
    """
    gaps = np.ascontiguousarray(loss.curvature(eta, y))
    compiled.fenchel_gaps(np.ravel(change), gaps.reshape(-1))
    return gaps


#: Every loss by name. The estimators, the command, the model file and the tests all read it.
LOSSES: dict[str, type[Loss]] = {}
L = TypeVar("L", bound=type[Loss])


def register(loss: L) -> L:
    """Add a loss to `LOSSES`, if it states every fact."""
    missing = [fact for fact in Loss.__annotations__ if not hasattr(loss, fact)]
    missing += sorted(loss.__abstractmethods__)
    missing += [fact for fact in _PREMISES if fact not in vars(loss) and fact not in missing]
    if not missing:
        needed = ["recession_signs"] if loss.may_lack_optimum else []
        needed += [] if loss.smooth else ["rounded"]
        needed += ["estimate", "score", "score_name"] if loss.estimated else []
        missing = [fact for fact in needed if getattr(loss, fact) is getattr(Loss, fact)]
    if missing:
        raise TypeError(f"The loss {loss.__name__} does not state: {', '.join(missing)}.")
    LOSSES[loss.name] = loss
    return loss


@register
class Squared(Loss):
    """Half the squared residual."""

    name = "squared"
    title = "Linear"
    row_loss: ClassVar[Any] = staticmethod(compiled.squared)
    link = IDENTITY
    targets = Targets("numbers")
    classifies = False
    known_dispersion = False
    may_lack_optimum = False
    curvature_depends_on_y = False
    robust = False
    smooth = True
    quadratic = True
    self_concordant = False
    kinks: ClassVar[Any] = None
    parameter_fields: ClassVar[Mapping[str, str]] = {}
    estimated: ClassVar[str | None] = None

    def curvature(self, eta: Array, y: Array) -> Array:
        return np.ones_like(eta)

    def dual_gaps(self, eta: Array, y: Array, change: Array) -> Array:
        return change**2 / 2

    def most_curvature(self, y: Array) -> Array:
        return np.ones(len(y))

    def variance(self, mean: Array) -> Array:
        return np.ones_like(mean)

    def saturated(self, y: Array, precision: Array) -> Array:
        return np.log(precision / (2 * np.pi)) / 2


@register
@dataclass(frozen=True)
class Huber(Squared):
    """Squared within `delta` of the target, and straight beyond."""

    name = "huber"
    title = "Huber"
    row_loss = staticmethod(compiled.huber)
    curvature_depends_on_y = True
    robust = True
    smooth = True
    self_concordant = False
    parameter_fields: ClassVar[Mapping[str, str]] = {"huber_delta": "delta"}
    estimated = "delta"
    score_name = "absolute error"
    saturated = Loss.saturated

    delta: float = math.inf

    @property
    def quadratic(self) -> bool:  # type: ignore[override]
        return self.delta == math.inf

    @property
    def kinks(self) -> tuple[float, float] | None:
        return None if self.quadratic else (-self.delta, self.delta)

    @property
    def note(self) -> str:
        return f"Residuals beyond {self.delta:.6g} count in proportion, not squared."

    def estimate(self, rows: FittedRows) -> ParameterEstimate:
        """1.345 standard deviations, as the median absolute residual (MAD) estimates them."""
        least = max(_DELTA_ROUNDINGS * rows.rounding, _LEAST_DELTA)
        median = median_residual(rows.reduce, guess=self.delta / _DELTA_PER_MEDIAN)
        return ParameterEstimate(_DELTA_PER_MEDIAN * median, least)

    def score(self, eta: Array, y: Array) -> Array:
        return np.abs(eta[:, 0] - y)

    def curvature(self, eta: Array, y: Array) -> Array:
        return np.where(np.abs(eta - y[:, None]) <= self.delta, 1.0, 0.0)

    def dual_gaps(self, eta: Array, y: Array, change: Array) -> Array:
        """Only a row within delta may change its slope, which must stay within delta."""
        residual = eta - y[:, None]
        inside = np.maximum(np.abs(residual), np.abs(residual + change)) <= self.delta
        return np.where(inside | (change == 0), change**2 / 2, np.inf)


@register
class Poisson(Loss):
    """Half the deviance of counts whose mean is exp(eta)."""

    name = "poisson"
    title = "Poisson"
    row_loss: ClassVar[Any] = staticmethod(compiled.poisson)
    link = LOG
    targets = Targets("counts", least=0)
    classifies = False
    known_dispersion = True
    may_lack_optimum = True
    curvature_depends_on_y = False
    robust = False
    smooth = True
    quadratic = False
    self_concordant = True
    kinks = None
    dual_gaps = self_concordant_gaps
    parameter_fields: ClassVar[Mapping[str, str]] = {}
    estimated: ClassVar[str | None] = None

    def curvature(self, eta: Array, y: Array) -> Array:
        return _quick_exp(eta)

    def most_curvature(self, y: Array) -> Array:
        return np.maximum(y, 1)

    def variance(self, mean: Array) -> Array:
        return mean

    def saturated(self, y: Array, precision: Array) -> Array:
        return np.asarray(precision * (xlogy(y, y) - y - gammaln(y + 1)))

    def recession_signs(self, y: Array) -> Array:
        return np.where(y == 0, -1.0, 0.0)

    def perfectly_predicted(self, eta: Array, y: Array, limit: float) -> Mask:
        return np.asarray((y[:, None] == 0) & (eta < math.log(limit)))


@register
class Gamma(Loss):
    """Half the deviance of sizes, whose spread is in proportion to their mean."""

    name = "gamma"
    title = "Gamma"
    row_loss = staticmethod(compiled.gamma)
    link = LOG._replace(ratio="mean ratio")
    targets = Targets("numbers above 0. The loss 'tweedie' also takes zeros", least=math.ulp(0))
    classifies = False
    known_dispersion = False
    may_lack_optimum = False
    curvature_depends_on_y = True
    robust = False
    smooth = True
    quadratic = False
    self_concordant = True
    kinks = None
    dual_gaps = self_concordant_gaps
    parameter_fields: ClassVar[Mapping[str, str]] = {}
    estimated = None

    def curvature(self, eta: Array, y: Array) -> Array:
        return y[:, None] * _quick_exp(-eta)

    def most_curvature(self, y: Array) -> Array:
        return np.maximum(y, 1)

    def variance(self, mean: Array) -> Array:
        return mean**2

    def saturated(self, y: Array, precision: Array) -> Array:
        return np.asarray(xlogy(precision, precision) - precision - gammaln(precision) - np.log(y))


@register
@dataclass(frozen=True)
class Tweedie(Loss):
    """Half the deviance of totals that may be zero, whose variance is `mean ** power`."""

    name = "tweedie"
    title = "Tweedie"
    row_loss = staticmethod(compiled.tweedie)
    link = LOG
    targets = Targets("numbers from 0 up", least=0)
    classifies = False
    known_dispersion = False
    may_lack_optimum = True
    curvature_depends_on_y = True
    robust = False
    smooth = True
    quadratic = False
    self_concordant = True
    kinks = None
    dual_gaps = self_concordant_gaps
    parameter_fields: ClassVar[Mapping[str, str]] = {"power": "power"}
    estimated = None

    power: float = 1.5

    def __post_init__(self) -> None:
        if not 1 < self.power < 2:
            raise ValueError(
                f"{setting('power')} must be between 1 and 2, not {self.power:g}. For 1, use "
                f"{option('loss', 'poisson')}, and for 2, {option('loss', 'gamma')}."
            )

    def curvature(self, eta: Array, y: Array) -> Array:
        rise, fall = 2 - self.power, self.power - 1
        return rise * _quick_exp(rise * eta) + fall * y[:, None] * _quick_exp(-fall * eta)

    def most_curvature(self, y: Array) -> Array:
        return np.maximum(y, 1)

    def variance(self, mean: Array) -> Array:
        return np.asarray(mean**self.power)

    def recession_signs(self, y: Array) -> Array:
        return np.where(y == 0, -1.0, 0.0)

    def perfectly_predicted(self, eta: Array, y: Array, limit: float) -> Mask:
        return Poisson().perfectly_predicted((2 - self.power) * eta, y, limit)


@register
class Binomial(Loss):
    """Half the deviance of shares, for each trial."""

    name = "binomial"
    title = "Binomial"
    row_loss: ClassVar[Any] = staticmethod(compiled.binomial)
    link = LOGIT
    targets = Targets("shares from 0 to 1, with the trials as weights", least=0, most=1)
    classifies = False
    known_dispersion = True
    may_lack_optimum = True
    curvature_depends_on_y = False
    robust = False
    smooth = True
    quadratic = False
    self_concordant = True
    kinks = None
    dual_gaps = self_concordant_gaps
    parameter_fields: ClassVar[Mapping[str, str]] = {}
    estimated = None

    def totals(self, y: Array, w: Array) -> Array:
        return np.array([w @ (1 - y), w @ y])

    def constant(self, means: Array) -> Array:
        logs = _log(means)
        return logs[1:] - logs[:-1]

    def curvature(self, eta: Array, y: Array) -> Array:
        curvature = np.empty(eta.shape)
        compiled.logistic_curvature(eta.ravel(), curvature.reshape(-1))
        return curvature

    def most_curvature(self, y: Array) -> Array:
        return np.full(len(y), 0.25)

    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def saturated(self, y: Array, precision: Array) -> Array:
        won, lost = precision * y, precision * (1 - y)
        ways = gammaln(precision + 1) - gammaln(won + 1) - gammaln(lost + 1)
        return np.asarray(ways + xlogy(won, y) + xlogy(lost, 1 - y))

    def recession_signs(self, y: Array) -> Array:
        return np.select([y == 0, y == 1], [-1.0, 1.0])


@register
class Logistic(Binomial):
    """Minus the log of the probability of the right class, out of two."""

    name = "logistic"
    title = "Logistic"
    row_loss: ClassVar[Any] = staticmethod(compiled.logistic)
    targets = Targets("classes")
    classifies = True
    smooth = True
    quadratic = False
    self_concordant = True
    kinks = None
    dual_gaps = self_concordant_gaps
    curvature = Binomial.curvature

    def mean(self, eta: Array) -> Array:
        """Each class's probability."""
        odds_against = np.hstack([eta, -eta])
        with np.errstate(over="ignore"):  # This is `expit`, but NumPy's exp is vectorised.
            np.exp(odds_against, out=odds_against)
        odds_against += 1
        return np.asarray(np.reciprocal(odds_against, out=odds_against))

    def saturated(self, y: Array, precision: Array) -> Array:
        return np.zeros(len(y))


@register
class Softmax(Logistic):
    """The same for three or more classes. Its curvature is kept as the probabilities."""

    name = "softmax"
    title = "Softmax"
    row_loss = staticmethod(compiled.softmax)
    smooth = True
    quadratic = False
    self_concordant = True
    kinks = None
    dual_gaps = self_concordant_gaps

    def totals(self, y: Array, w: Array) -> Array:
        return np.bincount(y.astype(np.intp), w, self.outputs).astype(np.float64)

    def constant(self, means: Array) -> Array:
        logs = _log(means)
        return np.asarray(logs - logs.mean())

    def mean(self, eta: Array) -> Array:
        probabilities = np.array(eta, order="C")
        _to_odds(probabilities, np.zeros(len(eta)))
        classes.normalise(probabilities)
        return probabilities

    def curvature(self, eta: Array, y: Array) -> Array:
        return self.mean(eta)

    def curvature_times(self, curvature: Array, change: Array) -> Array:
        # Measured from the likeliest class, a probability near 1 cancels no digits.
        change = change - np.take_along_axis(change, curvature.argmax(axis=1)[:, None, None], 2)
        return np.asarray(curvature[:, None] * (change - change @ curvature[:, :, None]))

    def damped_curvature(self, damping: float, eta: Array, y: Array) -> Array:
        """The row's own class is given a little more probability."""
        p, rows, label = self.mean(eta), np.arange(len(y)), y.astype(np.intp)
        distance = np.maximum(eta.max(axis=1) - eta[rows, label], 2.0)
        p[rows, label] = np.maximum(p[rows, label], damping / distance)
        return np.asarray(p / p.sum(axis=1, keepdims=True))

    def diagonal(self, curvature: Array) -> Array:
        variances = np.empty(curvature.shape, curvature.dtype)
        classes.variances(np.ascontiguousarray(curvature), variances)
        return variances

    def most_curvature(self, y: Array) -> Array:
        return np.full(len(y), 0.5)

    def gains(self, change: Array, y: Array) -> Array:
        return np.take_along_axis(change, y.astype(np.intp)[:, None], 1) - change

    def slopes(self, eta: Array, y: Array, w: Array) -> float:
        behind = _to_odds(eta, y)
        return classes.slopes(eta, y, w, behind, np.empty(len(eta)))


def regression_losses() -> list[str]:
    return [name for name, loss in LOSSES.items() if not loss.classifies]


def for_classes(count: int) -> Loss:
    return Logistic() if count == 2 else Softmax(count)
