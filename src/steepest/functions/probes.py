"""What values of the function say about its shape along lines through one point."""

import math
from collections.abc import Callable
from enum import Enum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..base.arrays import EPSILON, Array
from .noise import CLEAR, Noise, finest_noise, measure_noise
from .objective import Evaluation, Objective

#: The second difference that a stencil aims for, in units of noise: six digits of curvature.
AIM = 1e6
# A stencil is too wide once its third or fourth difference is this share of its second.
_QUADRATIC = 0.1
#: No power up to the 18th rises from CLEAR to this many times the noise when the distance doubles.
SUDDEN = 1e7
_BISECTIONS = 7  # A rise that is still sudden within 1% of the distance is a jump.
_WIDEST_STAIR = 0.1  # A jump within this share of a size may be a stair of rounded values.
_MOST_RESIZES = 40  # For speed. It spans twelve powers of ten even by doubling.
# How far, in sizes, a ray follows a level direction, and how far if all directions are level.
_FARTHEST, _FARTHEST_IF_FLAT = 1e4, 1e30


class Line(NamedTuple):
    """The parabola `slope * t + curvature * t² / 2` that the function follows along `direction`."""

    direction: Array
    slope: float
    curvature: float


class End(Enum):
    """What ended a search outward from the point."""

    UP = "the function rose"
    DOWN = "the function fell"
    EXPONENTIAL = "it was level, and then rose as an exponential does"
    TURN = "it was level, and then rose as a power does, as where a valley turns back"
    JUMP = "it was level, and then jumped"
    LEVEL = "it never changed"
    BOUND = "a bound came first"
    EDGE = "the domain ended"
    LOST = "the minimisation for a profile did not converge"


class Ray(NamedTuple):
    """How a search outward ended, the move to its last point, and the rise there."""

    end: End
    move: Array
    rise: float


def first_change(
    ray_to: Callable[[float], Ray], level: float, changed: float, ray: Ray, noise: float
) -> Ray:
    """Bisect a sudden rise between two distances, which may hide a dip or be a jump."""
    if ray.rise <= SUDDEN * noise:
        return ray
    for _ in range(_BISECTIONS):
        middle = (level + changed) / 2
        nearer = ray_to(middle)
        if nearer.end is End.DOWN:
            return nearer
        if nearer.end is End.LEVEL:
            level = middle
        elif nearer.end is End.UP and nearer.rise <= SUDDEN * noise:
            return nearer._replace(end=End.EXPONENTIAL)
        else:
            changed, ray = middle, nearer
    return ray._replace(end=End.JUMP)


class Probe:
    """Evaluates the function around one point, and keeps the lowest place that it has seen.

    Attributes:
        free: Which variables are not at a bound.
        noise: The standard deviation of the error in a value here.
        value: The function here, with less of that error than one evaluation has.
        allowance: A gain that does not count against the point, as the tolerance permits it.
        lowest: The lowest place seen, and the function there.
    """

    def __init__(self, objective: Objective, point: Evaluation, noise: Noise | None = None) -> None:
        self.objective, self.point = objective, point
        self.x, self.size = point.x, objective.size(point.x)
        self.room = objective.room(point.x)
        self.free = self.room > 0
        self.noise, self.value = noise or measure_noise(objective, point)
        self.allowance = 0.0
        self.lowest = point.x, self.value

    @cached_property
    def random(self) -> np.random.Generator:
        return np.random.default_rng(0)

    @property
    def refuted(self) -> bool:
        """Whether a clearly lower place has been seen."""
        return self.lowest[1] < self.value - self.allowance - CLEAR * self.noise

    def rise(self, move: Array) -> float:
        """How much higher the function is after a move, which stops at the bounds."""
        x = self.objective.clip(self.x + move)
        value = self.objective.value(x)
        self.note(x, value)
        return value - self.value

    def note(self, x: Array, value: float) -> None:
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
        """Whether the function is constant around the point, up to a jump or for good."""
        if self.point.gradient.any() or not self.free.any():
            return False
        nudge = 1e-3 * self.size * self.random.uniform(0.5, 1, self.x.size)
        signs = self.random.choice([-1, 1], self.x.size)
        moves = (nudge, -nudge, signs * nudge, -signs * nudge)
        rays = (self.ray(move, _FARTHEST_IF_FLAT) for move in moves)
        return not any(
            ray.end in (End.UP, End.EXPONENTIAL, End.DOWN)
            or (ray.end is End.JUMP and self.length(ray.move) < _WIDEST_STAIR)
            for ray in rays
        )

    def line(self, direction: Array, longest: float) -> Line:
        """Stretch `direction`, up to `longest` times, until five values give a sharp parabola.

        The second difference should be about AIM times the noise, and dwarf the third and fourth.
        Compare Gill, Murray, Saunders and Wright (1983), "Computing forward-difference intervals
        for numerical optimization".
        """
        moving = direction != 0
        reach = abs(direction[moving])
        longest = min(longest, float(np.min(self.room[moving] / reach)) / 2)
        shortest = float(np.min(2 * np.spacing(abs(self.x[moving])) / reach))
        t = min(max(1.0, shortest), longest)
        narrow, wide, aim = 0.0, math.inf, AIM * self.noise
        best_line = None
        for _ in range(_MOST_RESIZES):
            step = (self.x + t * direction) - self.x if moving.sum() == 1 else t * direction
            a, b, c, d = (self.rise(k * step) for k in (-2, -1, 1, 2))
            second, third, fourth = b + c, (d - a) / 2 - (c - b), a + d - 4 * (b + c)
            error = CLEAR * (self.noise + EPSILON * (abs(a) + abs(d)))
            line = Line(step, (c - b) / 2 - third / 6, second - fourth / 12)
            # The fourth difference has the centre's error six times over.
            if not max(abs(third), abs(fourth) - 2 * error) <= _QUADRATIC * abs(second) + error:
                wide, wanted = t, t / 100
            elif abs(second) > max(100 * aim, error):
                best_line, wide, wanted = line, t, t * math.sqrt(aim / abs(second))
            elif abs(second) > aim / 100 or abs(line.slope) > AIM * aim:
                return line
            else:
                best_line, narrow = line, t
                wanted = t * math.sqrt(aim / max(abs(second), self.noise))
            if not narrow < wanted < wide:
                wanted = math.sqrt(narrow) * math.sqrt(wide)
            wanted = min(max(wanted, shortest), longest)
            if wide < 3 * narrow or wanted == t or not wanted:
                break
            t = wanted
        return best_line or Line(step, 0.0, 0.0)

    def ray(self, move: Array, farthest: float = _FARTHEST) -> Ray:
        """Double a move until the function clearly changes or its length passes `farthest`."""
        stretch, before = 1.0, self.x
        while (ray := self._ray_to(stretch * move)).end is End.LEVEL:
            place = self.objective.clip(self.x + ray.move)
            if np.array_equal(place, before) and not np.array_equal(place, self.x + ray.move):
                return ray._replace(end=End.BOUND)
            if not 0 < self.length(ray.move) < farthest:
                return ray
            stretch, before = 2 * stretch, place
        if stretch > 1 and ray.end is End.DOWN and -ray.rise > SUDDEN * self.noise:
            return ray._replace(end=End.JUMP)
        if stretch > 1 and ray.end is End.UP:
            return first_change(
                lambda k: self._ray_to(k * move), stretch / 2, stretch, ray, self.noise
            )
        return ray

    def _ray_to(self, move: Array) -> Ray:
        x = self.objective.clip(self.x + move)
        there = Evaluation(x, self.objective.value(x), self.point.gradient)
        rise, noise = there.value - self.value, self.noise
        if math.isnan(rise):
            return Ray(End.EDGE, move, rise)
        if self.length(move) > 1 and CLEAR * noise < abs(rise) < SUDDEN * noise:
            # Larger variables are rounded more coarsely.
            noise = max(noise, finest_noise(self.objective, there).deviation)
        if abs(rise) <= CLEAR * noise:
            return Ray(End.LEVEL, move, rise)
        self.note(x, there.value)
        return Ray(End.UP if rise > 0 else End.DOWN, move, rise)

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
