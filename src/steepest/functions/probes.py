"""What values of the function say about one point: its noise, and its shape along lines."""

import math
from enum import Enum
from typing import NamedTuple

import numpy as np

from ..base.arrays import EPSILON, Array
from .objective import Evaluation, Objective

#: A change of this many times the noise is certainly real.
CLEAR = 30.0
#: The second difference that a stencil aims for, in units of noise: six digits of curvature.
AIM = 1e6
# A stencil is too wide once its third or fourth difference is this share of its second.
_QUADRATIC = 0.1
# A change from nothing to this many times the noise, in one doubling, is a cliff and no slope.
_CLIFF = 1e9
_NOISE_SPACING = 1e-13  # Some hundred floats apart: finer than any feature that we could resolve.
_NOISE_OFFSETS = np.array([1.0, 2.1, 2.9, 4.2, 5.1, 5.8, 7.3, 8.1, 9.0])
_MOST_RESIZES = 40
# How far, in sizes, a ray follows a level direction, and how far if all directions are level.
_FARTHEST, _FARTHEST_IF_FLAT = 1e4, 1e30


class Line(NamedTuple):
    """The parabola `slope * t + curvature * t² / 2` that the function follows along `direction`."""

    direction: Array
    slope: float
    curvature: float


class End(Enum):
    """What a walk away from the point came to."""

    UP = "the function rose"
    DOWN = "the function fell"
    CLIFF = "it was level, and then jumped"
    LEVEL = "it never changed"
    BOUND = "a bound came first"
    EDGE = "the domain ended"


class Ray(NamedTuple):
    """How a walk ended, the move to its last point, and the rise there."""

    end: End
    move: Array
    rise: float


class Probe:
    """Evaluates the function around one point, and keeps the lowest place that it has seen.

    Attributes:
        free: Which variables are not at a bound.
        noise: The standard deviation of the error in a value here.
        lowest: The lowest place seen, and the function there.
    """

    def __init__(self, objective: Objective, point: Evaluation, coarseness: float = 1.0) -> None:
        self.objective, self.point = objective, point
        self.x, self.size = point.x, objective.size(point.x)
        self.random = np.random.default_rng(0)
        self.room = objective.room(point.x)
        self.free = self.room > 0
        self.lowest, self._highest = (point.x, point.value), point.value
        self.noise = self._noise(_NOISE_SPACING * coarseness)

    def rise(self, move: Array) -> float:
        """How much higher the function is after a move, which stops at the bounds."""
        x = self.objective.clip(self.x + move)
        value = self.objective.value(x)
        self.note(x, value)
        return value - self.point.value

    def note(self, x: Array, value: float) -> None:
        self._highest = max(self._highest, value)
        if value < self.lowest[1]:
            self.lowest = x, value

    def length(self, move: Array) -> float:
        """The largest share of its size by which a variable moves."""
        return float(np.max(abs(move) / self.size))

    def axis(self, i: int, length: float) -> Array:
        move = np.zeros(self.x.size)
        move[i] = length
        return move

    def is_flat(self) -> bool:
        """Whether the function is constant around the point, up to a cliff or for good."""
        if self.lowest[1] < self._highest or self.point.gradient.any() or not self.free.any():
            return False
        shake = 1e-3 * self.size * self.random.uniform(0.5, 1, self.x.size)
        signs = self.random.choice([-1, 1], self.x.size)
        moves = (shake, -shake, signs * shake, -signs * shake)
        return not any(self.ray(m, _FARTHEST_IF_FLAT).end in (End.UP, End.DOWN) for m in moves)

    def _noise(self, spacing: float) -> float:
        """The scatter of values at the finest spacing at which they vary.

        They lie to one side, so that a kink is no noise. A lone jump is none either, so a second
        stretch overrules the first if it is far quieter.
        """
        signs = self.objective.roomy_side(self.x, self.random)
        widest = np.minimum(self.size / 100, (self.objective.upper - self.objective.lower) / 60)
        step = spacing * np.maximum(abs(self.x), 1e-10 * self.size)
        step = np.minimum(step * self.random.uniform(0.5, 1, self.x.size), widest)
        while (scatter := self._scatter(signs * step)) is None:
            if ((step >= widest) | (step == 0)).all():
                break
            step = np.minimum(10 * step, widest)
        floor = max(EPSILON * abs(self.point.value) / 2, 1e-320)
        if scatter and scatter > CLEAR * floor:
            spread = float(np.ptp([self.rise(signs * step * t) for t in 3 * _NOISE_OFFSETS[3:]]))
            scatter = spread if spread < scatter / CLEAR else scatter
        return max(floor, scatter or 0.0)

    def _scatter(self, step: Array) -> float | None:
        """The scatter of nine values about a cubic, or None if too few of them differ."""
        if not (far := self.rise(step * _NOISE_OFFSETS[-1])):
            return None
        rises = np.array([*(self.rise(step * t) for t in _NOISE_OFFSETS[:-1]), far])
        if not np.isfinite(rises).all():
            return 0.0
        if len(set(rises)) <= 4:
            return None
        unit = np.ptp(rises)
        squares = np.polyfit(_NOISE_OFFSETS, (rises - far) / unit, 3, full=True)[1][0]
        return float(unit * math.sqrt(squares / 5))

    def line(self, direction: Array, longest: float) -> Line:
        """Stretch `direction`, up to `longest` times, until five values give a sharp parabola."""
        moving = direction != 0
        reach = abs(direction[moving])
        longest = min(longest, float(np.min(self.room[moving] / reach)) / 2)
        shortest = float(np.min(2 * np.spacing(abs(self.x[moving])) / reach))
        t = min(max(1.0, shortest), longest)
        narrow, wide, aim = 0.0, math.inf, AIM * self.noise
        found = None
        for _ in range(_MOST_RESIZES):
            step = (self.x + t * direction) - self.x if moving.sum() == 1 else t * direction
            a, b, c, d = (self.rise(k * step) for k in (-2, -1, 1, 2))
            second, third, fourth = b + c, (d - a) / 2 - (c - b), a + d - 4 * (b + c)
            blur = CLEAR * (self.noise + EPSILON * (abs(a) + abs(d)))
            line = Line(step, (c - b) / 2 - third / 6, second - fourth / 12)
            if not max(abs(third), abs(fourth)) <= _QUADRATIC * abs(second) + blur:
                wide, wanted = t, t / 100
            elif abs(second) > max(100 * aim, blur):
                found, wide, wanted = line, t, t * math.sqrt(aim / abs(second))
            elif abs(second) > aim / 100 or abs(line.slope) > AIM * aim:
                return line
            else:
                found, narrow, wanted = line, t, t * math.sqrt(aim / max(abs(second), self.noise))
            if not narrow < wanted < wide:
                wanted = math.sqrt(narrow) * math.sqrt(wide)
            wanted = min(max(wanted, shortest), longest)
            if wide < 3 * narrow or wanted == t or not wanted:
                break
            t = wanted
        return found or Line(step, 0.0, 0.0)

    def ray(self, move: Array, farthest: float = _FARTHEST) -> Ray:
        """Double a move until the function clearly changes or its length passes `farthest`."""
        level, place = False, self.x
        while True:
            before, place = place, self.objective.clip(self.x + move)
            rise = self.rise(move)
            if math.isnan(rise):
                return Ray(End.EDGE, move, rise)
            if abs(rise) > CLEAR * self.noise:
                cliff = level and abs(rise) > _CLIFF * self.noise
                return Ray(End.CLIFF if cliff else End.UP if rise > 0 else End.DOWN, move, rise)
            if np.array_equal(place, before) and not np.array_equal(place, self.x + move):
                return Ray(End.BOUND, move, rise)
            if not 0 < self.length(move) < farthest:
                return Ray(End.LEVEL, move, rise)
            level, move = True, 2 * move

    def search(self, move: Array) -> None:
        """Look for a low point along a move that should lead down, both nearer and farther."""
        move = move / max(1.0, self.length(move))
        rise = self.rise(move)
        for factor in (2.0, 0.25):
            best, trial = rise, move
            for _ in range(_MOST_RESIZES):
                trial = factor * trial
                further = self.rise(trial)
                if further < best:
                    best = further
                elif factor > 1 or best < 0 or abs(further) <= self.noise:
                    break
            if best < min(rise, 0):
                return
