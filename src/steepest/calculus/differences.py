"""Numeric derivatives that choose their own step and state their error.

Steps shrink along a ladder. A polynomial through the latest rungs gives the derivative, and its
highest coefficients show how far the values are from smooth, whether by truncation, rounding or
noise. `scipy.differentiate` needs a first step that suits the function and stops at the first
rise in its error, so it cannot serve at 1e-5, at 1e17 or beside a kink.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..base.arrays import EPSILON, Array, Mask

#: Many functions of one variable at once: entry i of the answer is function i at entry i of the
#: question. It is NaN outside the domain, and a NaN in the question needs no answer.
Elementwise = Callable[[Array], Array]

_RATIO = 2.13  # Between rungs. Under a whole ratio, a fast wave can pass for a slow one.
_FIRST_STEP = 0.23
_LAST_STEP_AT_ZERO = 1e-40
_CONFIRMING_RUNGS = 4
_SAFETY = 6.0  # The stated error, in standard deviations of the scatter seen.
# Scatter as a share of the change in value: under _SMOOTH it can only be noise, and over _ROUGH
# the steps have not resolved the function.
_SMOOTH, _ROUGH = 1e-6, 1e-3
# Over this share, a flat stretch at a finer step is real. Under it, that is one tread of rounding.
_JAGGED = 0.03
# Wider ladders are tried, each _WIDER times the last, until the relative error is under _SHARP.
_WIDER, _MOST_WIDENINGS, _SHARP = 1e3, 8, 1e-10
#: For speed: the work on so many points stays in the processor's cache.
CHUNK = 8192


class Derivative(NamedTuple):
    """A derivative, with an estimate of its absolute error that errs on the large side."""

    value: Array
    error: Array


def weights(nodes: Sequence[float], n: int) -> Array:
    """What to multiply the values at `nodes` by, for the `n`-th derivative at zero."""
    exact, result = [Fraction(node) for node in nodes], []
    for node in exact:
        series = [Fraction(math.factorial(n))] + [Fraction(0)] * n  # Of a Lagrange polynomial.
        for other in exact:
            if other != node:
                pairs = zip([Fraction(0), *series], series, strict=False)
                series = [(lower - other * same) / (node - other) for lower, same in pairs]
        result.append(float(series[n]))
    return np.array(result)


@dataclass(frozen=True)
class Separable:
    """An `Elementwise` whose functions are all the same, so it may be asked at any few points."""

    at: Elementwise

    def __call__(self, points: Array) -> Array:
        return self.at(points)


def differentiate(f: Elementwise, x: Array, value: Array, n: int = 1) -> Derivative:
    """The `n`-th derivative at each `x`, where `f` is `value`. It is NaN where there is none."""
    with np.errstate(all="ignore"):
        x = np.where(np.isfinite(value), x, np.nan)
        best = _widened(f, x, value, n, (1, -1))
        # A loose answer may come from a kink or from the edge of the domain. Each side tells.
        if (loose := ~(best.error <= _SMOOTH * abs(best.value))).any():
            left, right = (_widened(f, np.where(loose, x, np.nan), value, n, (s,)) for s in (-1, 1))
            best = _reconciled(best, left, right)
        sound = best.sound
        return Derivative(np.where(sound, best.value, np.nan), np.where(sound, best.error, np.inf))


class _Estimate(NamedTuple):
    """The estimate from one step size, for each function of a batch."""

    value: Array
    #: The error in the derivative for each unit of error in the values.
    gain: Array
    scatter: Array
    change: Array
    step: Array
    #: The size of a plain difference quotient at the ladder's first usable step.
    chord: Array

    @property
    def error(self) -> Array:
        return _SAFETY * self.gain * self.scatter

    @property
    def roughness(self) -> Array:
        return np.divide(self.scatter, self.change, np.ones(len(self.step)), where=self.change > 0)

    @property
    def sound(self) -> Mask:
        """Whether the estimate means anything."""
        resolved = (self.roughness < _ROUGH) | (self.error < self.chord / 5) | (self.chord == 0)
        return np.asarray(resolved & ~np.isnan(self.value))

    def contradicts(self, other: "_Estimate") -> Mask:
        return abs(self.value - other.value) > self.error + other.error

    def unless(self, chosen: Mask, other: "_Estimate") -> "_Estimate":
        if (count := np.count_nonzero(chosen)) in (0, len(chosen)):
            return other if count else self
        return _Estimate(*(np.where(chosen, *pair) for pair in zip(other, self, strict=True)))


def _reconciled(central: _Estimate, left: _Estimate, right: _Estimate) -> _Estimate:
    """The sharpest of three estimates, or NaN if they show a kink or a jump."""
    kink = left.sound & right.sound & left.contradicts(right)
    # A kink that is merely near x leaves the central estimate firmly with one side.
    near = central.contradicts(left) != central.contradicts(right)
    near &= central.error < abs(left.value - right.value) / 10
    broken = ~np.isnan(left.value + right.value) & (~central.sound | kink & ~near)
    best = central
    for side in (left, right):
        sharper = (side.error < best.error / 10) & ~side.contradicts(central)
        best = best.unless(side.sound & (sharper | ~best.sound), side)
    return best._replace(value=np.where(broken, np.nan, best.value))


def _widened(f: Elementwise, x: Array, value: Array, n: int, sides: tuple[int, ...]) -> _Estimate:
    """Start at steps that suit a scale of 1, and widen them for as long as that helps."""
    top = np.maximum(_FIRST_STEP, _RATIO ** (n + 10) * np.spacing(abs(x)))
    best = _ladder(f, x, value, n, sides, top)
    for _ in range(_MOST_WIDENINGS):
        # Rounding, as to float32, can hide a step that is small beside x.
        lost = ((best.change == 0) | ~best.sound) & (top < _ROUGH * abs(x))
        cramped = (best.step > top / _RATIO ** (n + 8)) & (best.error > _SHARP * abs(best.value))
        cramped &= (best.change > 0) & (best.sound | (best.scatter < 10 * EPSILON * abs(value)))
        if not (lost | cramped).any():
            break
        top = top * _WIDER
        wider = _ladder(f, np.where(lost | cramped, x, np.nan), value, n, sides, top)
        wider = wider._replace(chord=np.fmax(wider.chord, best.chord))
        sharper = (wider.error < best.error) & (wider.roughness < best.roughness)
        best = best.unless(np.where(lost, wider.sound, sharper & ~wider.contradicts(best)), wider)
    # Steps that a nearby edge kept too short to change the value have shown nothing.
    blind = (best.chord == 0) & (best.step < _SMOOTH)
    return best._replace(value=np.where(blind, np.nan, best.value))


@cache
def _stencil(n: int, sides: tuple[int, ...]) -> tuple[int, Array]:
    """How many rungs a polynomial spans, and three rows of weights for their values.

    The first gives the derivative. The others give the two highest differences, at unit length.
    """
    count = (n + 7) // 2 if len(sides) == 2 else n + 5
    nodes = [0.0] + [side * _RATIO**rung for rung in range(count) for side in sides]
    rows = np.array([weights(nodes, order) for order in (n, len(nodes) - 2, len(nodes) - 1)])
    if len(sides) == 1:
        rows[1] = [*weights(nodes[:-1], len(nodes) - 2), 0.0]
    else:
        rows[1] = [0.0, *weights(nodes[1:], len(nodes) - 2)]
    rows[1:] /= np.linalg.norm(rows[1:], axis=1, keepdims=True)
    return count, rows


def _ladder(
    f: Elementwise, x: Array, value: Array, n: int, sides: tuple[int, ...], top: Array
) -> _Estimate:
    """The best estimate from steps of `top` and less."""
    wanted, whole = np.flatnonzero(np.isfinite(x)), np.full((6, x.size), np.nan)
    points = x.copy()

    def of_wanted(some: Array) -> Array:
        points[wanted] = some
        return f(points)[wanted]

    ask, size = (f, CHUNK) if isinstance(f, Separable) else (of_wanted, max(x.size, 1))
    for first in range(0, len(wanted), size):
        at: Any = (
            slice(first, first + size) if len(wanted) == x.size else wanted[first : first + size]
        )
        whole[:, at] = _best_rung(ask, x[at], value[at], n, sides, top[at])
    return _Estimate(*whole)


def _best_rung(
    f: Elementwise, x: Array, value: Array, n: int, sides: tuple[int, ...], top: Array
) -> _Estimate:
    """It steps down until the best estimate has stood for some rungs."""
    count, rows = _stencil(n, sides)
    gain, size, value_size = np.linalg.norm(rows[0]), abs(x), abs(value)
    window: deque[Array] = deque(maxlen=count)
    best = _Estimate(*np.full((6, x.size), np.nan))
    bottom = np.where(x == 0, _LAST_STEP_AT_ZERO ** (1 / n), 2 * np.spacing(size))
    step, active, seen, idle = top, np.ones(x.size, bool), np.zeros(x.size), np.zeros(x.size)
    while left := np.count_nonzero(active := active & (step >= bottom)):
        asked = x if left == x.size else np.where(active, x, np.nan)
        window.appendleft(_rises(f, asked, size, value, step, sides))
        if len(window) == count:
            rises = np.concatenate(window)
            products = rows[:, 1:] @ rises
            change = abs(rises[: 2 * len(sides)]).max(axis=0)
            rounding = EPSILON * (value_size + change)
            # Two differences can both be small by chance, so the rung above has a say.
            above, seen = seen, np.maximum(abs(products[1:]).max(axis=0), rounding / 2)
            scatter = np.fmax(seen, above / _RATIO)
            power = step**n if n > 1 else step
            chord = best.chord
            if np.count_nonzero(has_chord := chord > 0) < x.size:
                chord = np.where(has_chord, chord, change / power)
            rung = _Estimate(products[0] / power, gain / power, scatter, change, step, chord)
            error = rung.error
            usable = np.isfinite(rung.value + error)
            # Values that scatter at a small step were no more exact at a larger one.
            best = best._replace(scatter=np.fmax(best.scatter, seen * usable))
            best_error, roughness = best.error, best.roughness
            better = (error < best_error / 2) & (roughness > 10 * EPSILON)
            better |= abs(rung.value - best.value) > error + best_error
            if np.count_nonzero(better):
                better &= (rung.roughness < 10 * roughness) | (roughness > _JAGGED)
            chosen = usable & (np.isnan(best.value) | better)
            best, idle = best.unless(chosen, rung), (idle + usable) * ~chosen
            # A function that has been flat so far may yet have a narrow feature at x.
            settled = (roughness < _SMOOTH) | ((scatter <= 2 * rounding) & (chord > 0))
            active &= ~(settled & (idle >= _CONFIRMING_RUNGS))
        step = step / _RATIO
    return best


def _rises(
    f: Elementwise, x: Array, size: Array, value: Array, step: Array, sides: tuple[int, ...]
) -> Array:
    """The change in value over a step to each side, corrected for the rounding of `x + step`."""
    taken, rises = (size + step) - size, np.empty((len(sides), x.size))
    ratio = step / taken
    for side, rise in zip(sides, rises, strict=True):
        np.subtract(f(x + taken if side > 0 else x - taken), value, out=rise)
    rises *= ratio
    if len(sides) == 2:
        rises += (rises[0] + rises[1]) / 2 * (ratio - 1)  # The even part grows as the square.
    return rises
