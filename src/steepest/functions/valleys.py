"""Where curvature is lost in the noise, the floor of the valley is followed until it changes.

The floor is the least value with one variable pinned. A minimum has a rising floor on both sides,
and a valley of equal minima on neither. A floor that rises on one side only is a plateau.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from ..base.arrays import Array
from ..descent.lbfgs import Memory
from .curvature import are_few, dense_model, modelled
from .noise import CLEAR, NEGLIGIBLE
from .objective import Objective
from .probes import End, Probe, Ray, first_change
from .quasi_newton import quasi_newton

#: A variable that is this many times its first size has gone far.
GROWN = 30.0
_MOST_VALLEYS = 3
_INVOLVED = 1e-4  # A variable with less of the greatest variance is no part of a valley.
_STRAY = 0.3  # The random share in a direction, which keeps it off lines of symmetry.
# Distances are in asinh(x / its first size), so that far out a unit is a factor of e.
_SHORTEST, _LONGEST_STRIDE, _REACH = 1e-12, 1.0, 4.0
_FIRST_STRIDE, _STRIDE_GROWTH = 0.1, 4.0
_MOST_STRIDES = 60
_FALL = 6.0  # A floor's value is a mean, so a fall of this many times the noise is real.
_SWAMPED = 1e3  # Once the noise has grown this much, the floor can no longer be seen.
# Rounding grows by degrees. Sudden "noise" of this share of f is a feature too steep to resolve.
_NO_ROUNDING = 1e-6
_STAIR = 1e-9  # A share of f.
# This much farther on, an exponential has risen by more than the twelfth power would have.
_ON = 2.0
_STEEP = _ON**12
_BEYOND_TOOTH = 8.0  # Times the distance of a wall.
_FLOOR_ROUNDS, _FLOOR_STEPS = 8, 40


def valleys(probe: Probe, blurred: Sequence[Array]) -> Iterator[tuple[int, Array]]:
    """The variables that the blurred moves leave least certain, each with a way to move it.

    They are the pivots of a Cholesky factor of the covariance that those moves span, where a
    variable that has gone far comes first.
    """
    spread = np.array([move / probe.size / max(1.0, probe.length(move)) for move in blurred])
    growth = abs(probe.x) / probe.objective.first_size
    for remaining in range(len(blurred), max(0, len(blurred) - _MOST_VALLEYS), -1):
        unit = abs(spread).max()
        if not unit:
            return
        variances = np.sum((spread / unit) ** 2, axis=0)
        far = (growth > GROWN) & (variances > _INVOLVED)
        i = int(np.argmax(growth * far if far.any() else variances))
        weights = spread[:, i] / unit / np.linalg.norm(spread[:, i] / unit)
        stray = probe.random.uniform(-_STRAY, _STRAY, len(blurred)) / math.sqrt(remaining)
        yield i, (weights + stray) @ spread * probe.size
        spread = spread - np.outer(weights, weights @ spread)


def follow(probe: Probe, i: int, move: Array) -> Ray:
    """Follow the floor as variable `i` goes the way of `move`. `probe` notes a lower place."""
    valley = _Valley(probe, i, move)
    stride = abs(valley.distance_to(probe.x[i] + move[i]))
    stride = min(max(stride, _SHORTEST), _FIRST_STRIDE)
    # A run may have come a long way down a floor that is level here.
    back = valley.distance_to(probe.objective.start[i])
    level, distance = 0.0, stride
    while (ray := valley.floor_at(distance)).end is End.LEVEL:
        rising = ray.rise > _FALL * valley.noise and distance < _MOST_STRIDES
        if distance >= back and ((distance >= _REACH and not rising) or valley.swamped):
            return ray
        stride = min(_STRIDE_GROWTH * stride, _LONGEST_STRIDE)
        level, distance = distance, distance + stride
    if ray.end is End.UP and level:
        ray = first_change(valley.floor_at, level, distance, ray, valley.noise)
        # Where terms cancel to exactly 0, as in 1 - tanh(x), a slope begins with a tiny stair.
        is_stair = ray.end is End.CLIFF and ray.rise < _STAIR * valley.height
        beyond = valley.distance_to(probe.x[i] + _ON * ray.move[i])
        is_steep = ray.end is End.UP and valley.floor_at(beyond).rise > _STEEP * ray.rise
        return ray._replace(end=End.FADE) if is_stair or is_steep else ray
    for _ in range(_MOST_STRIDES if ray.end is End.DOWN else 0):
        stride = min(_STRIDE_GROWTH * stride, _LONGEST_STRIDE)
        distance += stride
        farther = valley.floor_at(distance)
        if farther.end is not End.DOWN or farther.rise >= ray.rise:
            break
        ray = farther
    return ray


def keeps_rising(probe: Probe, i: int, wall: Ray) -> bool:
    """Whether the floor is higher still beyond a wall. A tooth of rounding error is soon passed."""
    beyond = follow(probe, i, _BEYOND_TOOTH * wall.move)
    return beyond.end is End.UP and beyond.rise > _BEYOND_TOOTH * wall.rise / 2


def hurry(probe: Probe) -> None:
    """If a variable has grown a lot, follow its valley onward. Steps would only creep along it."""
    growth = abs(probe.x) / probe.objective.first_size * probe.free
    i = int(np.argmax(growth))
    if growth[i] > GROWN:
        follow(probe, i, probe.axis(i, probe.x[i]))


class _Valley:
    """One side of a valley, with the places on its floor that are known so far."""

    def __init__(self, probe: Probe, i: int, move: Array) -> None:
        self.probe, self.i, self.tangent = probe, i, move
        self.unit = probe.objective.first_size[i] * np.sign(move[i])
        self.origin = math.asinh(probe.x[i] / self.unit)
        self.floor = [probe.x]
        self.noise = probe.noise

    @property
    def swamped(self) -> bool:
        return self.noise > _SWAMPED * max(self.probe.noise, self.probe.allowance)

    @property
    def height(self) -> float:
        """The size of the values on the run."""
        return max(abs(self.probe.value), abs(self.probe.objective.first_point().value))

    def distance_to(self, place: float) -> float:
        return math.asinh(place / self.unit) - self.origin

    def floor_at(self, distance: float) -> Ray:
        """How the floor at a distance compares with the point."""
        probe, objective, i = self.probe, self.probe.objective, self.i
        wanted = self.unit * np.sinh(self.origin + distance)
        place = float(np.clip(wanted, objective.lower[i], objective.upper[i]))
        pinned = objective.pinned(i, place)
        guess = self._predict(pinned, place)
        if guess is None:
            return Ray(End.EDGE, self.floor[-1] - probe.x, math.nan)
        low, gain = _descend(pinned, guess, probe)
        self.noise = max(probe.noise, low.noise)
        move, rise = low.x - probe.x, low.value - probe.value
        if low.value < probe.value - probe.allowance - _FALL * self.noise:
            probe.note(low.x, low.value)
            end = End.DOWN
        elif rise > CLEAR * self.noise or (self.swamped and rise > _NO_ROUNDING * self.height):
            return Ray(End.UP if NEGLIGIBLE * gain < rise else End.LOST, move, rise)
        else:
            end = End.LEVEL if place == wanted else End.BOUND
        self.floor.append(low.x)
        return Ray(end, move, rise)

    def _predict(self, pinned: Objective, place: float) -> Array | None:
        """The lowest of several guesses at the floor, one of which continues the run's own path."""
        last, i = self.floor[-1], self.i
        before = self.floor[-2] if self.floor[1:] else last - self.tangent
        ways = (last - before, last - pinned.start, last)
        guesses = [last, *(last + way * (place - last[i]) / way[i] for way in ways)]
        stretch = np.log(place / last[i]) / np.log(last[i] / before[i])
        as_powers = last * (last / before) ** stretch
        guesses.append(np.where(np.isfinite(as_powers), as_powers, last))
        values = np.array([pinned.value(guess) for guess in guesses])
        return None if np.isnan(values).all() else pinned.clip(guesses[np.nanargmin(values)])


def _descend(objective: Objective, x: Array, origin: Probe) -> tuple[Probe, float]:
    """Descend from `x` to the floor. Also returns what a Newton step might still gain there."""
    point, metric, gain = objective.point(x), None, 0.0
    for _ in range(_FLOOR_ROUNDS):
        steps = objective.own_steps(point, origin.noise) or quasi_newton(
            objective, point, Memory(30), metric=metric, noise=origin.noise
        )
        *_, point = point, *islice(steps, _FLOOR_STEPS)
        probe = Probe(objective, point)
        free = int(probe.free.sum())
        if not (free and are_few(objective, free)):
            break
        probe, quadratic = modelled(probe, dense_model)
        metric, gain = quadratic.metric, quadratic.gain
        probe.search(quadratic.step)
        gain = max(gain, probe.value - probe.lowest[1] - NEGLIGIBLE * probe.noise)
        if gain <= max(origin.noise, probe.noise, abs(probe.value - origin.value) / 100):
            break
        clear = probe.lowest[1] < probe.value - NEGLIGIBLE * probe.noise
        point = objective.point(probe.lowest[0] if clear else probe.x + quadratic.step)
        if math.isnan(point.value):
            break
    return probe, gain
