"""Each loss and its slope in the linear predictor eta. A perfect fit has zero loss."""

import math

from ..base.arrays import Array
from .compiler import Kernel, Out, helper, ordered_helper
from .elementary import exp, exp_and_excess, log, log1p

SQUARED, HUBER, LOGISTIC, POISSON, SOFTMAX = range(5)


@ordered_helper
def _huber(eta: float, y: float, delta: float) -> tuple[float, float]:
    """With an infinite delta, this is the squared loss."""
    residual = eta - y
    slope = delta if residual > delta else residual
    slope = -delta if slope < -delta else slope
    return slope * (residual - slope / 2), slope


@ordered_helper
def _logistic(eta: float, y: float) -> tuple[float, float]:
    sign = 1 - 2 * y
    wrongness = sign * eta
    small = exp(-abs(wrongness))
    loss = log1p(small) + (0.0 if wrongness < 0 else wrongness)
    return loss, sign * (small if wrongness < 0 else 1.0) / (1 + small)


@ordered_helper
def _poisson(eta: float, y: float) -> tuple[float, float]:
    """Half the deviance, written in log(mean / y) so that large counts lose no digits."""
    surplus = eta - log(y if y > 0 else 1.0)
    ratio, excess = exp_and_excess(surplus)
    slope = excess + surplus if abs(surplus) < 1 else ratio - 1
    return (y * excess, y * slope) if y > 0 else (ratio, ratio)


@helper
def weighted_slopes(eta: Out, y: Array, w: Array, code: int, delta: float) -> float:
    """Return the weighted loss, and turn each eta into its weighted slope.

    Each loss has a loop of its own, or none would vectorise.
    """
    total = 0.0
    if code == LOGISTIC:
        for i in range(len(eta)):
            loss, slope = _logistic(eta[i], y[i])
            total += w[i] * loss
            eta[i] = w[i] * slope
    elif code == POISSON:
        for i in range(len(eta)):
            loss, slope = _poisson(eta[i] if w[i] > 0 else 0.0, y[i])
            total += w[i] * loss
            eta[i] = w[i] * slope
    elif delta == math.inf:
        for i in range(len(eta)):
            residual = eta[i] - y[i]
            eta[i] = w[i] * residual
            total += eta[i] * residual / 2
    else:
        for i in range(len(eta)):
            loss, slope = _huber(eta[i], y[i], delta)
            total += w[i] * loss
            eta[i] = w[i] * slope
    return total


@Kernel
def slopes(eta: Out, y: Array, w: Array, code: int, delta: float) -> float:
    return weighted_slopes(eta, y, w, code, delta)


@helper
def row_slopes(eta: Out, y: float, code: int, delta: float) -> None:
    """Turn one row's predictors, one for each class, into slopes."""
    if code == SOFTMAX:
        _softmax(eta, int(y))
    elif code == LOGISTIC:
        eta[0] = _logistic(eta[0], y)[1]
    elif code == POISSON:
        eta[0] = math.exp(eta[0]) - y
    else:
        eta[0] = _huber(eta[0], y, delta)[1]


@helper
def _softmax(eta: Out, label: int) -> float:
    top = eta[0]
    for k in range(len(eta)):
        top = eta[k] if eta[k] > top else top
    behind = top - eta[label]
    for k in range(len(eta)):
        eta[k] = exp(eta[k] - top)
    # The other classes are summed apart, so that a loss near zero keeps its digits.
    own, others = eta[label], 0.0
    eta[label] = 0.0
    for k in range(len(eta)):
        others += eta[k]
    eta[label] = -others
    for k in range(len(eta)):
        eta[k] /= own + others
    return math.log1p(others) if behind == 0 else behind + math.log(own + others)


@Kernel
def softmax_slopes(eta: Out, y: Array, w: Array) -> float:
    """`weighted_slopes` for a matrix of rows by classes."""
    total = 0.0
    for i in range(len(eta)):
        total += w[i] * _softmax(eta[i], int(y[i]))
        for k in range(eta.shape[1]):
            eta[i, k] *= w[i]
    return total
