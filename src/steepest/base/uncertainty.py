"""Whether rows contradict classical standard errors, and how estimates with errors are written."""

import math

import numpy as np
from scipy.special import fdtr, fdtrc, stdtr

from .arrays import Array, Mask

#: What `errors=` accepts.
ERROR_CHOICES = ("auto", "classical", "robust")

# A variance that is too small by this factor still gives a 95% interval a coverage of 92.6%.
_TOLERATED_RATIO = 1.2
# The chance of leaving classical errors that were right. That costs little: the others hold too.
_FALSE_ALARMS = 0.1
_ENDLESS = 1e12  # Degrees of freedom. F is chi-squared by then, and SciPy takes no infinity.
# Far out in the tail, a p-value says more about the normal curve than about the rows.
_LEAST_PRINTED_P = 1e-16
_MOST_DIGITS = 16
# Whole numbers of up to this many digits are easier to read without an exponent.
_PLAIN_DIGITS = 9


def contradicted(
    ratio: Array, freedom: Array, known_dispersion: bool, spare: float = math.inf
) -> Mask:
    """For each term, whether the residuals rule out its classical variance.

    A term's estimate is `sum(c * noise)` over the rows, for influence weights `c`. If the model's
    variance is right, its HC2 variance over its classical one is about `F(freedom, spare)`.

    Args:
        ratio: `sum(c² * residual² / (1 - leverage))` over the classical variance.
        freedom: `sum(c²)² / sum(c⁴)`, which is Satterthwaite's count of the rows that matter.
        known_dispersion: Whether the size of the noise was given, and so may also be too large.
        spare: If it was estimated, the rows less the coefficients.
    """
    spare = min(spare, _ENDLESS)
    tails = 2 if known_dispersion else 1
    chance = _FALSE_ALARMS / max(tails * len(ratio), 1)
    tail = np.where(ratio > 1, fdtrc(freedom, spare, ratio), fdtr(freedom, spare, ratio))
    return np.asarray(doubtful(ratio, known_dispersion) & (tail < chance))


def doubtful(ratio: Array, known_dispersion: bool) -> Mask:
    """The terms that enough rows would contradict, for a caller whose `freedom` costs a pass."""
    return (ratio > _TOLERATED_RATIO) | ((ratio < 1 / _TOLERATED_RATIO) & known_dispersion)


def two_sided_p(statistic: Array, freedom: float) -> Array:
    """From Student's t, or the normal if `freedom` is infinite. It never underflows to 0."""
    return np.asarray(np.maximum(2 * stdtr(freedom, -np.abs(statistic)), np.finfo(float).tiny))


def p_text(p: float) -> str:
    """A p-value as a table shows it."""
    if math.isnan(p):
        return ""
    return f"<{_LEAST_PRINTED_P:g}" if p < _LEAST_PRINTED_P else f"{p:.2g}"


def number_text(value: float, digits: int = 4, margin: float = math.nan) -> str:
    """At least `digits` significant digits, and enough for two of `margin`. NaN is blank."""
    if math.isnan(value):
        return ""
    if value and math.isfinite(value):
        leading = math.floor(math.log10(abs(value)))
        if leading < _PLAIN_DIGITS:
            digits = max(digits, leading + 1)
        if 0 < margin < math.inf:
            digits = max(digits, leading - math.floor(math.log10(margin)) + 2)
    return f"{value + 0.0:.{min(digits, _MOST_DIGITS)}g}"
