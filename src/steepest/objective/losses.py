"""What the solvers need to know of each loss. Its value and slope are compiled, in `kernels`.

`eta` is the linear predictor: a row for each row of data, and a column for each output.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from ..base.arrays import Array
from ..data.features import BadRow
from ..kernels import losses as compiled
from ..kernels.elementary import EXP_RANGE

# Stands in for a share or a mean of zero, whose logarithm is no place to start from.
_NEXT_TO_NOTHING = 1e-12
# Past delta the Huber loss is straight. This share of a secant's curvature keeps steps finite.
_OUTLIER_CURVATURE = 0.01


@dataclass(frozen=True)
class Loss:
    """Half the squared residual, and the base of every other loss."""

    name: ClassVar[str] = "squared"
    code: ClassVar[int] = compiled.SQUARED
    classifies: ClassVar[bool] = False
    #: Whether a row's loss can fall for ever, so that there may be no finite optimum.
    escapes: ClassVar[bool] = False

    outputs: int = 1
    delta: float = math.inf

    @property
    def reach(self) -> float:
        """The change in eta over which the curvature changes by a factor of about e."""
        return 1.0 if self.escapes else self.delta

    @property
    def quadratic(self) -> bool:
        return self.reach == math.inf

    def check(self, y: Array) -> None:
        """Refuse a target outside the loss's range."""

    def totals(self, y: Array, w: Array) -> Array:
        """The weighted sums of the target from which `constant` follows."""
        return np.array([w @ y])

    def constant(self, means: Array) -> Array:
        """The best eta for all rows at once."""
        return means

    def mean(self, eta: Array) -> Array:
        """What the model expects of the target."""
        return eta

    def curvature(self, eta: Array, y: Array) -> Array:
        """Each row's second derivative, in the form that `bend` and `diagonal` read."""
        return np.ones_like(eta)

    def bend(self, curvature: Array, change: Array) -> Array:
        """How the slopes follow small changes in eta, given as rows by changes by outputs."""
        return curvature[:, None] * change

    def diagonal(self, curvature: Array) -> Array:
        """The second derivative in each output alone."""
        return curvature

    def most_curvature(self, y: Array) -> Array:
        """A curvature that each row is not expected to exceed on the way to the optimum."""
        return np.ones(len(y))

    def settled(self, eta: Array, y: Array, limit: float) -> NDArray[np.bool_]:
        """Where a loss that escapes has fallen to within `limit` of its floor."""
        raise NotImplementedError

    def gains(self, change: Array, y: Array) -> Array:
        """For a loss that escapes: negative where repeating a change in eta hurts in the end."""
        raise NotImplementedError

    def slopes(self, eta: Array, y: Array, w: Array) -> float:
        """Return the weighted loss, and turn eta into the weighted slopes."""
        return compiled.slopes(eta.reshape(-1), y, w, self.code, self.delta)


@dataclass(frozen=True)
class Huber(Loss):
    """Squared within `delta` of the target, and straight beyond."""

    name = "huber"
    code = compiled.HUBER

    def totals(self, y: Array, w: Array) -> Array:
        """The second gives a size for y that no outlier can sway."""
        return np.array([w @ y, w @ np.log(np.where(y == 0, 1, np.abs(y)))])

    def constant(self, means: Array) -> Array:
        return means[:1]

    def curvature(self, eta: Array, y: Array) -> Array:
        size = np.abs(eta - y[:, None]) / self.delta
        return np.where(size <= 1, 1.0, _OUTLIER_CURVATURE / np.maximum(size, 1))


@dataclass(frozen=True)
class Poisson(Loss):
    """Half the deviance of counts whose mean is exp(eta)."""

    name = "poisson"
    code = compiled.POISSON
    escapes = True

    def check(self, y: Array) -> None:
        if y.min() < 0:
            row = int((y < 0).argmax())
            raise BadRow(f"y is negative in ROW: {y[row]:g}. The Poisson loss needs counts.", row)

    def constant(self, means: Array) -> Array:
        return np.log(np.where(means > 0, means, _NEXT_TO_NOTHING))

    def mean(self, eta: Array) -> Array:
        return np.exp(np.minimum(eta, EXP_RANGE))

    def curvature(self, eta: Array, y: Array) -> Array:
        return self.mean(eta)

    def most_curvature(self, y: Array) -> Array:
        return np.maximum(y, 1)

    def settled(self, eta: Array, y: Array, limit: float) -> NDArray[np.bool_]:
        return np.asarray((y[:, None] == 0) & (eta < math.log(limit)))

    def gains(self, change: Array, y: Array) -> Array:
        return np.where(y[:, None] == 0, -change, -np.abs(change))


@dataclass(frozen=True)
class Logistic(Loss):
    """Minus the log of the probability of the right class, out of two."""

    name = "logistic"
    code = compiled.LOGISTIC
    classifies = escapes = True

    def totals(self, y: Array, w: Array) -> Array:
        return np.array([w @ (1 - y), w @ y])

    def constant(self, means: Array) -> Array:
        return np.diff(np.log(np.maximum(means, _NEXT_TO_NOTHING)))

    def mean(self, eta: Array) -> Array:
        return np.asarray(expit(np.hstack([-eta, eta])))

    def curvature(self, eta: Array, y: Array) -> Array:
        odds = np.exp(-np.abs(eta))
        return np.asarray(odds / (1 + odds) ** 2)

    def most_curvature(self, y: Array) -> Array:
        return np.full(len(y), 0.25)

    def settled(self, eta: Array, y: Array, limit: float) -> NDArray[np.bool_]:
        return np.asarray(self.gains(eta, y) > -math.log(limit))

    def gains(self, change: Array, y: Array) -> Array:
        return (2 * y[:, None] - 1) * change


@dataclass(frozen=True)
class Softmax(Logistic):
    """The same for three or more classes. Its curvature is kept as the probabilities."""

    name = "softmax"
    code = compiled.SOFTMAX

    def totals(self, y: Array, w: Array) -> Array:
        return np.bincount(y.astype(np.intp), w, self.outputs).astype(np.float64)

    def constant(self, means: Array) -> Array:
        logs = np.log(np.maximum(means, _NEXT_TO_NOTHING))
        return np.asarray(logs - logs.mean())

    def mean(self, eta: Array) -> Array:
        return np.asarray(softmax(eta, axis=1))

    def curvature(self, eta: Array, y: Array) -> Array:
        return self.mean(eta)

    def bend(self, curvature: Array, change: Array) -> Array:
        # Measured from the likeliest class, a probability near 1 cancels no digits.
        change = change - np.take_along_axis(change, curvature.argmax(axis=1)[:, None, None], 2)
        return np.asarray(curvature[:, None] * (change - change @ curvature[:, :, None]))

    def diagonal(self, curvature: Array) -> Array:
        return curvature * (curvature @ (1 - np.eye(self.outputs)))

    def most_curvature(self, y: Array) -> Array:
        return np.full(len(y), 0.5)

    def gains(self, change: Array, y: Array) -> Array:
        return np.take_along_axis(change, y.astype(np.intp)[:, None], 1) - change

    def slopes(self, eta: Array, y: Array, w: Array) -> float:
        return compiled.softmax_slopes(eta, y, w)


REGRESSION_LOSSES = {loss.name: loss for loss in (Loss, Huber, Poisson)}


def for_classes(count: int) -> Loss:
    return Logistic() if count == 2 else Softmax(count)
