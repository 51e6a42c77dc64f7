"""Whether a point is a local minimum, and where to go if it is not.

A point passes when its Newton step is negligible and the function is seen to rise all around it.
Where the curvature stands far above the noise, `enclosure` shows that in a few calls. In any other
direction, noise must not excuse a slope: the probe goes on until the function clearly changes,
first in a straight line and then along the floor of the valley.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..base.arrays import EPSILON, Array
from ..descent.loop import Verdict
from ..descent.result import Status
from .curvature import Quadratic, are_few, dense_model, modelled
from .enclosure import enclosure
from .kinks import SMOOTH, balanced, growth
from .noise import CLEAR, NEGLIGIBLE, Noise, finest_noise, rounding_of
from .objective import Evaluation, Objective
from .probes import AIM, End, Line, Probe, Ray
from .products import product_model
from .quasi_newton import InverseHessian, diagonal
from .valleys import GROWN, follow, hurry, keeps_rising, valleys
from .verdicts import Verdicts

# Rays start this many Newton steps out, beyond the flat spot of x³ or x⁹.
_PAST_NEWTON = 30.0
# An edge of the domain matters if it is nearer than this share of a variable's size.
_NEAR_EDGE = 1e-3
_MOST_INWARD = 40  # Bounds that are tested by values. The gradient vouches for any firmer ones.
_MOST_LOOSE = 3  # Of those, how many are left along the floor of a valley as well.
# Curvature is sharp if it is this many times the noise, and rays meet it within _MATCHED.
_SHARP, _MATCHED = AIM / 1e3, 0.1
# A minimum has walls at like distances. On a plateau, one is this many times as far as the other.
_LOPSIDED = 100.0
_NEAR_WALL = 0.05  # A share of a variable's size.
# A floor is a plateau if it is level for this many sizes, where values resolve the fall so finely.
_WIDE, _SHARP_FALL = 2.0, 1e9
_NO_DIGITS = 1e12  # After this much growth, f has rounded away what the variable was added to.
# Noise that has grown this much since the start comes from where the run went.
_NOISE_GROWTH = 1e3
_LAST_STEP = 3e-8  # A fit that has converged is not worth polishing by a smaller share than this.

#: The rays to either side of a point.
Pair = tuple[Ray, Ray]


class Examination(NamedTuple):
    """The outcome of one examination.

    Attributes:
        verdict: What to report if the run ends here. None if the point is not even stationary.
        better: A place to go on from, if one was found.
    """

    verdict: Verdict | None
    better: Array | None
    metric: InverseHessian
    noise: float

    @property
    def status(self) -> Status | None:
        return self.verdict.status if self.verdict else None


class Examiner:
    """Judges the points of one run.

    Attributes:
        plateau: The value and the verdict where f was last seen to level off.
    """

    def __init__(self, objective: Objective, tol: float) -> None:
        self.objective, self.tol, self.say = objective, tol, Verdicts(objective)
        self.plateau: tuple[float, Verdict] | None = None

    def within_tolerance(self, x: Array, step: Array) -> bool:
        """Whether a step would move every variable by less than the accuracy wanted.

        Relative accuracy is out of reach for a variable on its way to zero, so that one is measured
        against the distance that it has come, or 1 if that is less.
        """
        travel = np.minimum(abs(x - self.objective.start), 1.0)
        vanishing = abs(x) <= _PAST_NEWTON * abs(step)
        return bool((abs(step) <= self.tol * np.maximum(abs(x), travel * vanishing)).all())

    def examine(self, point: Evaluation) -> Examination:
        """Judge a point."""
        objective = self.objective
        with np.errstate(all="ignore"), objective.probing():
            # Later on, a look beyond the flat region may find the basin that a step jumped over.
            if np.array_equal(point.x, objective.start):
                probe = Probe(objective, point, Noise(rounding_of(point.value), point.value))
                if probe.is_flat():
                    return Examination(self.say.flat(), None, diagonal(probe.size), probe.noise)
            probe, quadratic = self._measure(point)
            evidence = _Evidence(self, probe, quadratic)
            verdict = evidence.verdict()
            return Examination(verdict, evidence.better(verdict), quadratic.metric, probe.noise)

    def _measure(self, point: Evaluation) -> tuple[Probe, Quadratic]:
        """The noise and the quadratic model, by the cheapest means that will do."""
        objective = self.objective
        free = int(np.count_nonzero(objective.room(point.x)))
        few = free and are_few(objective, free)
        if few:
            known = objective.known_noise(point)
            noise = Noise(known, point.value) if known else finest_noise(objective, point)
            probe = Probe(objective, point, noise)
            if quadratic := enclosure(probe):
                return probe, quadratic
        probe = Probe(objective, point)
        if not free:
            return probe, Quadratic(np.zeros_like(point.x), 0.0, [], [], diagonal(probe.size))
        return modelled(probe, dense_model if few else product_model)

    @cached_property
    def first_noise(self) -> float:
        """The noise at the start."""
        return finest_noise(self.objective, self.objective.first_point()).deviation


class _Evidence:
    """What is known about one point. Each kind of probe is made when it is first needed."""

    def __init__(self, examiner: Examiner, probe: Probe, quadratic: Quadratic) -> None:
        self.examiner, self.objective, self.say = examiner, examiner.objective, examiner.say
        self.probe, self.quadratic = probe, quadratic
        self.small = examiner.within_tolerance(probe.x, quadratic.step)
        negligible = quadratic.gain <= NEGLIGIBLE * probe.noise
        self.stationary = quadratic.complete and (self.small or negligible)
        if self.stationary and not negligible:
            probe.allowance = 4 * quadratic.gain
        self.floors: list[Pair] = []

    def verdict(self) -> Verdict | None:
        """Apply the tests, cheapest first, until one fails."""
        probe, say = self.probe, self.say
        if not self.stationary:
            probe.search(self.quadratic.step)
            if self.quadratic.encloses or probe.lowest[1] < probe.value - AIM * probe.noise:
                return None
        rays = [ray for pair in self.pairs for ray in pair] + self.inward
        featureless = all(ray.end in (End.LEVEL, End.CLIFF) for ray in rays)
        if rays and featureless and not (self.quadratic.encloses or probe.refuted):
            return say.flat()
        # A bound that holds firmly shows in the gradient. One that does not may hide a way down.
        loose = [ray for ray in self.inward if not ray.move @ probe.point.gradient > ray.rise / 2]
        if sum(ray.end is End.DOWN for ray in self.inward) > sum(r.end is End.DOWN for r in loose):
            return None
        unmatched = [pair for pair, line in self._lines if not self._matches(pair, line)]
        sharpest = min((growth(probe, *pair) for pair in unmatched), default=SMOOTH)
        if sharpest < SMOOTH:
            cancels = balanced(probe, sharpest)
            if probe.refuted:
                return None
            if not cancels:
                return self._without_minimum(loose, at_kink=True) or say.rough(probe.x)
        elif any(ray.end is End.EDGE and probe.length(ray.move) < _NEAR_EDGE for ray in rays):
            return say.edge(probe.x)
        elif not self.stationary:
            return self._swamped()
        if probe.refuted:
            sloping = any(ray.move @ probe.point.gradient < ray.rise / 2 < 0 for ray in self.inward)
            return None if sloping else self._swamped() or say.saddle()
        if verdict := self._without_minimum(loose, at_kink=sharpest < SMOOTH):
            if verdict.status is Status.STALLED:
                self.examiner.plateau = probe.value, verdict
            return verdict
        if probe.refuted:
            return say.saddle()
        if verdict := self._earlier_plateau():
            return verdict
        ends = {ray.end for pair in self.pairs + self.floors for ray in pair}
        unique = End.LEVEL not in ends | {ray.end for ray in self.inward}
        return say.converged(probe.x, probe.noise, self._uncertainty(), unique=unique)

    def better(self, verdict: Verdict | None) -> Array | None:
        """The lowest place found, or else the Newton step if it does no measurable harm."""
        probe, quadratic = self.probe, self.quadratic
        polished = (abs(quadratic.step) <= _LAST_STEP * abs(probe.x)).all()
        if verdict is None or verdict.status is not Status.CONVERGED:
            if self.stationary:
                probe.search(quadratic.step)
            if not (quadratic.encloses or self.floors) and are_few(self.objective, probe.x.size):
                hurry(probe)
            if probe.lowest[1] < probe.value - NEGLIGIBLE * probe.noise:
                probe.search(probe.lowest[0] - probe.x)
                return probe.lowest[0]
        elif quadratic.soft or self.objective.has_cheap_gradient:
            return None  # A true gradient has already placed the point better than values could.
        elif self.objective.known_noise(probe.point) and polished:
            return None
        target = self.objective.clip(probe.x + quadratic.step)
        harmless = (target != probe.x).any() and probe.rise(quadratic.step) <= 2 * probe.noise
        return target if harmless else None

    def _without_minimum(self, loose: Sequence[Ray], *, at_kink: bool) -> Verdict | None:
        """The verdict if nothing near is lower only because floats cannot show it."""
        x, say = self.probe.x, self.say
        if verdict := self._swamped() or say.funnel(x):
            return verdict
        if (direction := self._straight_plateau()) is not None:
            return say.levels_off(x, direction)
        # Far out, what looks like a kink may be a tooth of rounding error on a falling floor.
        return None if at_kink and not say.runs_off(x) else self._along_valleys(loose)

    def _earlier_plateau(self) -> Verdict | None:
        """Walls that a second look finds, from no lower down, are those of the same plateau."""
        probe = self.probe
        is_walled = any(ray.end is End.UP for pair in self.floors for ray in pair)
        if not (self.examiner.plateau and is_walled and self._has_all_digits):
            return None
        value, verdict = self.examiner.plateau
        return verdict if abs(probe.value - value) <= NEGLIGIBLE * probe.noise else None

    @property
    def _has_all_digits(self) -> bool:
        return self.probe.noise <= _NOISE_GROWTH * EPSILON * abs(self.probe.value)

    def _swamped(self) -> Verdict | None:
        """The verdict if the run has gone where rounding error can pass for a minimum."""
        probe = self.probe
        if not self._blurred or self._has_all_digits:
            return None
        if probe.noise <= _NOISE_GROWTH * self.examiner.first_noise:
            return None
        # A likelihood has such a spike where a variance collapses onto one observation.
        nudge = 1e-10 * probe.x * probe.random.random(probe.x.size)
        if probe.rise(nudge) > _NOISE_GROWTH * probe.noise > 1e-3 * abs(probe.value):
            return self.say.spike()
        return self.say.swamped(probe.x, probe.noise, max(self._blurred, key=probe.length))

    def _straight_plateau(self) -> Array | None:
        """A direction in which the function has levelled off, as `exp(-x)` does."""
        probe, objective = self.probe, self.objective
        for pair in self.pairs:
            wall, level = sorted(pair, key=lambda ray: probe.length(ray.move))
            if wall.end in (End.UP, End.FADE, End.CLIFF) and self._is_lopsided(wall, level):
                return level.move
            if End.FADE in (wall.end, level.end) and End.BOUND not in (wall.end, level.end):
                return level.move
            # Level up to a pole or an edge, as exp(-1 / x) is, f is not seen to rise that way.
            if {wall.end, level.end} in ({End.UP, End.EDGE}, {End.UP, End.CLIFF}):
                return wall.move
        clear = CLEAR * probe.noise
        if not self._blurred or probe.value >= objective.first_point().value - clear:
            return None
        # The run came down its own path, so that path must not be level from here on.
        whole = probe.x - objective.start
        for travel in (whole, whole * (abs(probe.x) > GROWN * objective.first_size)):
            inside = np.array_equal(objective.clip(probe.x + travel), probe.x + travel)
            if (
                travel.any()
                and inside
                and all(abs(probe.rise(k * travel)) <= clear for k in (1, 0.3))
            ):
                return travel
        return None

    def _along_valleys(self, loose: Sequence[Ray]) -> Verdict | None:
        """Follow each blurred direction, and leave each loose bound, along the floor."""
        probe = self.probe
        for ray in loose[:_MOST_LOOSE]:
            if follow(probe, int(np.argmax(abs(ray.move) / probe.size)), ray.move).end is End.DOWN:
                return self.say.saddle()
        for i, move in valleys(probe, self._blurred):
            one = follow(probe, i, move)
            if one.end is End.DOWN or (other := follow(probe, i, -move)).end is End.DOWN:
                return self.say.runs_off(probe.lowest[0]) or self.say.saddle()
            self.floors.append((one, other))
            if not self._holds_a_minimum(i, (one, other)):
                far = self.say.runs_off(probe.axis(i, probe.x[i]))
                return self.say.runs_off(probe.x) if far else self.say.levels_off(probe.x, move)
        return None

    def _holds_a_minimum(self, i: int, floors: Pair) -> bool:
        """Whether the floor along variable `i` rises on both sides, or on neither."""
        probe = self.probe
        near, far = sorted(floors, key=lambda ray: probe.length(ray.move))
        ends = {near.end, far.end}
        if End.BOUND in ends:
            return True
        if not self.say.runs_off(probe.x):
            equal_minima = not ends & {End.UP, End.FADE} and ends != {End.LOST}
            is_walled = ends == {End.UP} and not (
                self._is_wide(far) or self._is_lopsided(near, far)
            )
            return equal_minima or is_walled
        # A slope may have led the run so far. The floor must be as low where it began, or have
        # walls that are too near and too lasting to be the work of rounding.
        if ends == {End.LEVEL}:
            return bool((abs(probe.x) < _NO_DIGITS * self.objective.first_size).all())
        if ends != {End.UP} or self._is_lopsided(near, far):
            return False
        if self._was_as_noisy():
            return True
        is_near = probe.length(far.move) < _NEAR_WALL
        return is_near and all(keeps_rising(probe, i, wall) for wall in floors)

    def _was_as_noisy(self) -> bool:
        """Whether f had noise like this at the start, and so not from the rounding of a far run."""
        rounding = _NOISE_GROWTH * EPSILON * abs(self.objective.first_point().value)
        return self.examiner.first_noise > max(rounding, self.probe.noise / NEGLIGIBLE)

    def _is_wide(self, wall: Ray) -> bool:
        """Whether a floor is level for longer than any minimum is, where f has all its digits."""
        probe = self.probe
        fall = self.objective.first_point().value - probe.value
        is_sharp = self._has_all_digits and probe.noise < fall / _SHARP_FALL
        return is_sharp and probe.length(wall.move) > _WIDE

    def _is_lopsided(self, wall: Ray, level: Ray) -> bool:
        return self.probe.length(level.move) > max(1.0, _LOPSIDED * self.probe.length(wall.move))

    def _uncertainty(self) -> Array:
        """How far each variable could move before the function rises clear of its noise."""
        probe, extents = self.probe, [np.zeros(self.probe.x.size)]
        if self.small and not self._blurred:
            return extents[0]
        for line in self.quadratic.firm:
            share = math.sqrt(2 * NEGLIGIBLE * probe.noise / abs(line.curvature))
            extents.append(abs(line.direction) * share)
        walls = [abs(ray.move) for pair in self.floors for ray in pair if ray.end is End.UP]
        return np.asarray(np.max([np.hypot.reduce(extents), *walls], axis=0))

    @staticmethod
    def _matches(pair: Pair, line: Line) -> bool:
        """Whether the rays rose as the model said they would."""
        as_sent = np.array_equal(pair[0].move, line.direction)
        second = pair[0].rise + pair[1].rise
        return as_sent and abs(second - line.curvature) <= _MATCHED * line.curvature

    @cached_property
    def _blurred(self) -> list[Array]:
        """For each direction with no sharp curvature, a move that the function can just feel."""
        probe, moves = self.probe, []
        # Far out, a step is small beside the variables whatever the floor does.
        is_placed = self.small and not self.say.runs_off(probe.x)
        for pair, line in self._lines:
            falls = any(ray.end is End.DOWN for ray in pair)
            sharp = line.curvature >= _SHARP * probe.noise and not falls
            if not (sharp and (is_placed or self._matches(pair, line))):
                ray = min(pair, key=lambda ray: probe.length(ray.move))
                excess = ray.rise / (CLEAR * probe.noise) if ray.end is End.UP else 1.0
                moves.append(ray.move / math.sqrt(min(excess, AIM)))
        return moves

    @cached_property
    def pairs(self) -> list[Pair]:
        return [pair for pair, _ in self._lines]

    @cached_property
    def _lines(self) -> list[tuple[Pair, Line]]:
        """A ray each way along each principal direction, with the model's parabola there."""
        probe, quadratic = self.probe, self.quadratic
        if quadratic.encloses:
            return []
        past = _PAST_NEWTON * probe.length(quadratic.step) if self.small else 0.0
        found = []
        for line in quadratic.firm + quadratic.soft:
            if line.direction.any():
                move = line.direction * max(1.0, past / probe.length(line.direction))
                found.append(((probe.ray(move), probe.ray(-move)), line))
        return found

    @cached_property
    def inward(self) -> list[Ray]:
        """A ray off the bound for each of the least firmly held variables, and for all at once."""
        probe, x = self.probe, self.probe.x
        width = self.objective.upper - self.objective.lower
        held = ~probe.free & (width > 0)
        step = np.where(x <= self.objective.lower, 1e-9, -1e-9) * np.minimum(probe.size, width)
        push = np.where(held, probe.point.gradient * step, np.inf)
        weakest = np.argsort(push)[: min(_MOST_INWARD, held.sum())].tolist()
        moves = [probe.axis(i, step[i]) for i in weakest]
        if (weak := push <= 1e-6 * probe.noise).sum() > 1:
            moves.insert(0, step * weak * probe.random.uniform(0.5, 1, x.size))
        return [probe.ray(move) for move in moves]
