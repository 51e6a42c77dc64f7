"""exp and log without calls or branches, so that a loop over rows runs on vector units."""

import math

from .compiler import ordered_helper
from .machine import bits_of, from_bits

# ln 2 in two parts. The first has 20 trailing zero bits, so its multiples are exact.
_LN2_HIGH = 0.6931471803691238
_LN2_LOW = 1.9082149292705877e-10
_LOG2_E = 1 / math.log(2)
# Adding this rounds to a whole number, and leaves that number in the low bits.
_ROUNDER = 1.5 * 2.0**52
EXP_RANGE = 708.0
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
# Taylor terms of (exp(r) - 1 - r) / r², highest first: enough for |r| <= ln(2) / 2.
_EXP_TERMS = tuple(1 / math.factorial(k) for k in range(13, 1, -1))
# Terms of atanh(s) / s in powers of s², highest first: enough for |s| <= 0.172.
_ATANH_TERMS = tuple(1 / k for k in range(21, 0, -2))


@ordered_helper
def exp_and_excess(x: float) -> tuple[float, float]:
    """`exp(x)` and `exp(x) - 1 - x`, each to full relative precision. x is clipped to ±708."""
    x = EXP_RANGE if x > EXP_RANGE else x
    clipped = -EXP_RANGE if x < -EXP_RANGE else x
    rounded = clipped * _LOG2_E + _ROUNDER
    twos = rounded - _ROUNDER
    r = clipped - twos * _LN2_HIGH - twos * _LN2_LOW
    tail = 0.0
    for term in _EXP_TERMS:
        tail = tail * r + term
    tail *= r * r
    value = (1 + (r + tail)) * from_bits((bits_of(rounded) + 1023) << 52)
    return value, tail if twos == 0 else value - 1 - x


@ordered_helper
def exp(x: float) -> float:
    return exp_and_excess(x)[0]


@ordered_helper
def _log_ratio(above: float, below: float) -> float:
    """`log((below + above) / (below - above))`."""
    s = above / below
    square, total = s * s, 0.0
    for term in _ATANH_TERMS:
        total = total * square + term
    return 2 * s * total


@ordered_helper
def log(x: float) -> float:
    """For positive x."""
    twos = (bits_of(x) - _ROOT_HALF_BITS) >> 52
    rest = from_bits(bits_of(x) - (twos << 52))
    return twos * _LN2_HIGH + (_log_ratio(rest - 1, rest + 1) + twos * _LN2_LOW)


@ordered_helper
def log1p(x: float) -> float:
    """`log(1 + x)` for x from 0 to 1."""
    halve = x > 0.4
    above, below = (x - 1, x + 3) if halve else (x, x + 2)
    return _log_ratio(above, below) + (_LN2_HIGH + _LN2_LOW if halve else 0.0)
