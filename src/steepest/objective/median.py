"""The exact weighted median of the absolute residuals, without holding them."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ..base.arrays import Array
from ..kernels.histogram import add_sizes

#: The median absolute value of a standard normal number.
NORMAL_MEDIAN = 0.6744897501960817
_BINS = 1024
# For speed: the first bins lie within this factor of the guess.
_NEAR = 1.05
_EMPTY_BINS = np.repeat([[0.0], [math.inf], [0.0]], _BINS + 2, axis=1)


def median_residual(reduce: Callable[..., Array], guess: float) -> float:
    """Each pass makes a histogram of the bin that held the median in the last one.

    `reduce` is that of `FittedRows`. A finite `guess` saves a pass if it is near.
    """
    low, high = (guess / _NEAR, guess * _NEAR) if guess < math.inf else (0.0, math.inf)
    while True:
        weights, lows, highs = reduce(partial(_histogram, low, high), _join)
        filled = (weights > 0).nonzero()[0]
        below = weights[filled].cumsum()
        at = int(below.searchsorted(below[-1] / 2 * (1 - 1e-12)))
        low, high = float(lows[filled[at]]), float(highs[filled[at]])
        if below[at] <= below[-1] / 2 * (1 + 1e-12):
            return (high + float(lows[filled[at + 1]])) / 2
        if high <= low * (1 + 1e-13):
            return low


def _histogram(low: float, high: float, eta: Array, y: Array, w: Array) -> Array:
    """The weight, least and greatest residual of each bin."""
    table = _EMPTY_BINS.copy()
    add_sizes(np.abs(eta[:, 0] - y), np.ascontiguousarray(w), low, high, table)
    return table


def _join(one: Array, other: Array) -> Array:
    return np.array([one[0] + other[0], np.minimum(one[1], other[1]), np.maximum(one[2], other[2])])
