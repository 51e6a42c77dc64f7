"""What a search can tell from a curve's values: swings, patterns left over, units and cost."""

import sys

import numpy as np

from ..base.arrays import Array, Index, Mask
from .curve import Curve

# A curve swings if it rises and falls this much more between the rows than on them.
_SWINGING = 1.3
_EULER = 1e-3  # A share of a parameter that stands clear of the errors of a solver.
# Residuals follow a pattern if their autocorrelation is this many standard errors from 0.
_PATTERN = 3.0
# So many Python calls take about a millisecond. A wide search would then take minutes.
_MANY_CALLS = 2000
# An adaptive solver's calls differ between guesses by more than this number and this share.
_STRAY_CALLS, _STRAY_SHARE = 20, 0.1


class Gaps:
    """The curve at each row of a sample, at the next row of the whole table, and between them."""

    def __init__(self, sample: Curve, every: Array, random: np.random.Generator) -> None:
        """`every` has the whole table's distinct values of x, in order."""
        (x,) = map(np.unique, sample.inputs().values())
        following = every[np.minimum(np.searchsorted(every, x) + 1, every.size - 1)]
        between = x + (following - x) * random.uniform(0.2, 0.8, x.size)
        places, self.order = np.unique(np.r_[x, between, following], return_inverse=True)
        self.curve = sample.at(places)

    def swings(self, thetas: Array) -> Mask:
        # A function that refuses every guess gives one NaN for each, which the clipping repeats.
        values = self.curve.many(thetas).take(self.order, axis=1, mode="clip")
        here, between, following = np.split(values, 3, axis=1)
        path = (abs(between - here) + abs(following - between)).sum(axis=1)
        return np.asarray(~(path <= _SWINGING * abs(following - here).sum(axis=1)))


def has_pattern(residuals: Array, x: Array) -> bool:
    """Whether neighbours along x have like or opposite residuals. Replicates count as one."""
    places = np.unique(x, return_inverse=True)[1]
    sums = np.bincount(places, residuals) / np.sqrt(np.bincount(places))
    return bool(abs(sums[1:] @ sums[:-1]) * sums.size**0.5 > _PATTERN * (sums @ sums))


def is_costly(curve: Curve, thetas: Array) -> bool:
    """Whether a function does much work, or work that depends on the guess, as a solver does.

    Work is counted in Python calls and not in seconds, so that a seed fixes the search. The dearest
    guess is left out, since an import or the garbage collector may have added to it.
    """
    least, *_, most, _ = sorted(_python_calls(curve, theta) for theta in thetas)
    return most > min(_MANY_CALLS, least * (1 + _STRAY_SHARE) + _STRAY_CALLS)


def _python_calls(curve: Curve, theta: Array) -> int:
    calls, tracer = 0, sys.gettrace()

    def count(*event: object) -> None:
        nonlocal calls
        calls += 1

    sys.settrace(count)
    try:
        curve.many(theta[None])
    finally:
        sys.settrace(tracer)
    return calls


def powers_of_y(curve: Curve, thetas: Array, chosen: Index, upper: Array) -> Array:
    """The power of y's unit in each chosen parameter, or all 0 if none carries the curve's size.

    Scaling them by those powers scales the curve, and leaves an equation as easy to solve. By
    Euler's theorem on homogeneous functions, they satisfy `f = Σ power θ ∂f/∂θ`.
    """
    powers, sizes = np.zeros(upper.size), thetas[:, chosen]
    widths = np.where(sizes + _EULER * abs(sizes) > upper[chosen], -_EULER, _EULER) * abs(sizes)
    means, slopes = curve.jacobian(thetas, chosen.tolist(), widths)
    terms = np.hstack([*slopes * sizes[..., None] / abs(means).max(axis=1)[:, None, None]]).T
    target = (means / abs(means).max(axis=1, keepdims=True)).ravel()
    if np.isfinite(terms).all():
        powers[chosen] = np.linalg.lstsq(terms, target)[0].round()
    return powers if abs(terms @ powers[chosen] - target).max() < 30 * _EULER else 0 * powers
