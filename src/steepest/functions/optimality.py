"""Whether a point is a local minimum, and where to go if it is not.

These are the second-order conditions (Nocedal and Wright, 2006, section 2.1), made to hold on
values with noise s. With the gradient g, the Hessian H and the Newton step p = -H⁻¹g:

1. The point is stationary: |p| <= tol |x| in each variable, or gᵀH⁻¹g / 2 <= NEGLIGIBLE s.
2. f rises in every direction. Where H stands far above the noise, `enclosure` shows that in a few
   calls. Otherwise a ray goes each way along each eigenvector until f changes by CLEAR s.
3. A direction whose curvature is lost in the noise is *unresolved*. It may be a valley of equal
   minima, a plateau or a slow fall, and the profile of f along it tells which.

The constants here are not part of a proof. The function sweep holds them.
"""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ..base.arrays import EPSILON, Array
from ..descent.loop import Verdict
from ..descent.result import Status
from .budget import CallBudget
from .curvature import Quadratic, are_few, dense_model, modelled
from .enclosure import enclosure
from .kinks import SMOOTH, growth, has_zero_subgradient
from .noise import CLEAR, NEGLIGIBLE, NOISE_GROWTH, Noise, finest_noise, rounding_of
from .objective import SEVERAL, Evaluation, Objective
from .probes import AIM, End, Line, Probe, Ray
from .products import product_model
from .profiles import (
    GROWN,
    follow,
    follow_grown_variable,
    is_level_from_start,
    pivots,
    power_of_rise,
)
from .quasi_newton import SHORT_STEP, InverseHessian, diagonal
from .verdicts import Verdicts

# The Newton step on xⁿ is x / n, so rays that start this many steps out pass x = 0 up to n = 30.
_PAST_NEWTON = 30.0
_NEAR_EDGE = 1e-3  # An edge of the domain within this share of a size may be what stopped the run.
# For speed, only so many active bounds get a ray, and a profile. Small multipliers come first.
_MOST_BOUND_RAYS, _MOST_BOUND_PROFILES = 40, 3
# Curvature is resolved if it has three digits above the noise, and rays meet it within _MATCHED.
_RESOLVED, _MATCHED = 1e3, 0.1
# f rises at like distances on both sides of a minimum. On a plateau their ratio exceeds this.
_ASYMMETRY = 100.0
_PAST_RISE = 10.0  # A side is level only if it stays so this many times as far as the other rose.
_AT_ONCE = 1e-3  # Over this share of a variable, a tail such as 1 / x² is straight.
# No isolated minimum is level for _WIDE sizes, if the run's fall is _SHARP_FALL times the noise.
_WIDE, _SHARP_FALL = 2.0, 1e9
_NO_DIGITS = 1e12  # After this much growth, f has rounded away what the variable was added to.
_KEPT = 0.5  # Steps achieve at least this share of the gain of a model that encloses a minimum.
_LAST_STEP = 3e-8  # Twice the root of epsilon: values cannot confirm a smaller relative step.

_RISES = (End.UP, End.EXPONENTIAL, End.JUMP)

#: The rays to either side of a point.
Pair = tuple[Ray, Ray]


class Examination(NamedTuple):
    """The outcome of one examination.

    Attributes:
        verdict: What to report if the run ends here. None if the point is not even stationary.
        better: A place to go on from, if one was found.
        is_close: Whether a minimum is shown to lie so near that steps by differences are wasted.
    """

    verdict: Verdict | None
    better: Array | None
    metric: InverseHessian
    noise: float
    is_close: bool = False

    @property
    def status(self) -> Status | None:
        return self.verdict.status if self.verdict else None


class Examiner:
    """Judges the points of one run.

    Attributes:
        plateau: The value and the verdict where f was last seen to level off.
        fallen: The variables whose profile has been seen to fall outward.
    """

    def __init__(self, objective: Objective, tol: float) -> None:
        self.objective, self.tol, self.verdicts = objective, tol, Verdicts(objective)
        self.plateau: tuple[float, Verdict] | None = None
        self.fallen: set[int] = set()
        self.budget = CallBudget(objective)
        # If f stays above what an enclosure promised, it is noisier than the objective knows, as
        # with a solver inside it. The noise is then measured.
        self._promised = math.inf

    def within_tolerance(self, x: Array, step: Array) -> bool:
        """Whether |step| <= tol |x| in every variable.

        Relative accuracy is out of reach for a variable on its way to zero, so that one is measured
        against the distance that it has come, or 1 if that is less.
        """
        if abs(step).max() > self.tol * max(abs(x).max(), 1.0):  # Most steps fail this at once.
            return False
        travel = np.minimum(abs(x - self.objective.start), 1.0)
        vanishing = abs(x) <= _PAST_NEWTON * abs(step)
        return bool((abs(step) <= self.tol * np.maximum(abs(x), travel * vanishing)).all())

    def examine(self, point: Evaluation) -> Examination:
        """Judge a point."""
        objective = self.objective
        with np.errstate(all="ignore"), objective.probing(), self.budget.examining():
            # Only at the start: later, long rays may find the basin that a step jumped over.
            if np.array_equal(point.x, objective.start):
                probe = Probe(objective, point, Noise(rounding_of(point.value), point.value))
                if probe.is_flat():
                    verdict = self.verdicts.flat()
                    return Examination(verdict, None, diagonal(probe.size), probe.noise)
            probe, quadratic = self._measure(point)
            evidence = _Evidence(self, probe, quadratic)
            outcome = evidence.verdict()
            better = evidence.better(outcome)
            is_close = quadratic.encloses and probe.length(quadratic.step) < SHORT_STEP
            return Examination(outcome, better, quadratic.metric, probe.noise, is_close)

    def _measure(self, point: Evaluation) -> tuple[Probe, Quadratic]:
        """The noise and the quadratic model, by the cheapest means that will do."""
        objective = self.objective
        free = int(np.count_nonzero(objective.room(point.x)))
        few = free and are_few(objective, free)
        if few and not point.value > self._promised:
            known = objective.known_noise(point)
            noise = Noise(known, point.value) if known else finest_noise(objective, point)
            probe = Probe(objective, point, noise)
            if quadratic := enclosure(probe):
                if known and quadratic.gain > NEGLIGIBLE * known:
                    self._promised = point.value - _KEPT * quadratic.gain
                return probe, quadratic
        probe = Probe(objective, point)
        if not free:
            return probe, Quadratic(np.zeros_like(point.x), 0.0, [], [], diagonal(probe.size))
        is_small, left = partial(self.within_tolerance, point.x), self.budget.gradients_left
        by_products = partial(product_model, is_small=is_small, gradients_left=left)
        return modelled(probe, dense_model if few else by_products)

    @cached_property
    def first_noise(self) -> float:
        """The noise at the start."""
        return finest_noise(self.objective, self.objective.first_point()).deviation


class _Evidence:
    """What is known about one point. Each kind of probe is made when it is first needed."""

    def __init__(self, examiner: Examiner, probe: Probe, quadratic: Quadratic) -> None:
        self.examiner, self.objective = examiner, examiner.objective
        self.probe, self.quadratic, self.verdicts = probe, quadratic, examiner.verdicts
        self.small_step = examiner.within_tolerance(probe.x, quadratic.step)
        negligible = quadratic.gain <= NEGLIGIBLE * probe.noise
        self.stationary = quadratic.complete and (self.small_step or negligible)
        if self.stationary and not negligible:
            probe.allowance = 4 * quadratic.gain  # On xⁿ the true gain is under twice the model's.
        self.profiles: list[Pair] = []
        self._has_run_off = self.verdicts.has_run_off(probe.x).any()

    def verdict(self) -> Verdict | None:
        """Apply the tests, cheapest first, until one fails."""
        probe, verdicts, gradient = self.probe, self.verdicts, self.probe.point.gradient
        if not self.stationary:
            probe.search(self.quadratic.step)
            if self.quadratic.encloses or probe.lowest[1] < probe.value - AIM * probe.noise:
                return None
        rays = [ray for pair, _ in self._axes for ray in pair] + self._inward
        featureless = all(ray.end in (End.LEVEL, End.JUMP) for ray in rays)
        if rays and featureless and not (self.quadratic.encloses or probe.refuted):
            has_fallen = probe.value < self.objective.first_point().value - CLEAR * probe.noise
            travel = probe.x - self.objective.start
            return verdicts.levels_off(probe.x, travel) if has_fallen else verdicts.flat()
        # A bound is weakly active if its multiplier explains under half of the change off it.
        weak = [ray for ray in self._inward if not ray.move @ gradient > ray.rise / 2]
        if sum(ray.end is End.DOWN for ray in self._inward) > sum(r.end is End.DOWN for r in weak):
            return None
        unmatched = [pair for pair, line in self._axes if not _matches(pair, line)]
        sharpest = min((growth(probe, *pair) for pair in unmatched), default=SMOOTH)
        if at_kink := sharpest < SMOOTH:
            is_stationary = has_zero_subgradient(probe, sharpest)
            if probe.refuted:
                return None
            if not is_stationary:
                return self._without_minimum(weak, at_kink) or verdicts.rough(probe.x)
        elif any(ray.end is End.EDGE and probe.length(ray.move) < _NEAR_EDGE for ray in rays):
            return verdicts.edge(probe.x)
        elif not self.stationary:
            return self._swamped()
        if probe.refuted:
            sloping = any(ray.move @ gradient < ray.rise / 2 < 0 for ray in self._inward)
            return None if sloping else self._swamped() or verdicts.saddle()
        if verdict := self._without_minimum(weak, at_kink):
            if verdict.status is Status.STALLED:
                self.examiner.plateau = probe.value, verdict
            return verdict
        if probe.refuted:
            return verdicts.saddle()
        ends = {ray.end for ray in rays} | {ray.end for pair in self.profiles for ray in pair}
        return self._earlier_plateau() or verdicts.converged(
            probe.x, probe.noise, self._uncertainty(), unique=not ends & {End.LEVEL, End.TURN}
        )

    def better(self, verdict: Verdict | None) -> Array | None:
        """The lowest place found, or else the Newton step if it does no measurable harm."""
        probe, quadratic = self.probe, self.quadratic
        polished = (abs(quadratic.step) <= _LAST_STEP * abs(probe.x)).all()
        if verdict is None or verdict.status is not Status.CONVERGED:
            if self.stationary:
                probe.search(quadratic.step)
            if not quadratic.encloses:
                probe.rise(probe.x - self.objective.start)  # Steps crawl down an exponential tail.
            if not (quadratic.encloses or self.profiles):
                with self.examiner.budget.limited():
                    follow_grown_variable(probe)
            if probe.lowest[1] < probe.value - NEGLIGIBLE * probe.noise:
                probe.search(probe.lowest[0] - probe.x)
                return probe.lowest[0]
        elif quadratic.flat or self.objective.has_cheap_gradient:
            return None  # A true gradient has already placed the point better than values could.
        elif self.objective.known_noise(probe.point) and polished:
            return None
        target = self.objective.clip(probe.x + quadratic.step)
        harmless = (target != probe.x).any() and probe.rise(quadratic.step) <= 2 * probe.noise
        return target if harmless else None

    def _without_minimum(self, weak: Sequence[Ray], at_kink: bool) -> Verdict | None:
        """The verdict if nothing near is lower only because floats cannot show it."""
        x, verdicts = self.probe.x, self.verdicts
        if verdict := self._swamped() or verdicts.pole_at_zero(x):
            return verdict
        if (direction := self._straight_plateau()) is not None:
            return verdicts.levels_off(x, direction)
        # Far out, rounding error on a falling profile is a sawtooth, which looks like a kink.
        if at_kink and not self._has_run_off:
            return None
        with self.examiner.budget.limited(may_prove=not at_kink):
            return self._along_profiles(weak)
        return verdicts.unproven()

    def _earlier_plateau(self) -> Verdict | None:
        """The earlier verdict of a plateau, if |f(x) - f(there)| <= NEGLIGIBLE s.

        A profile that rises on both sides of x has then only met the edges of that plateau.
        """
        probe = self.probe
        rises = any(ray.end is End.UP for pair in self.profiles for ray in pair)
        if not (self.examiner.plateau and rises and self._has_all_digits):
            return None
        value, verdict = self.examiner.plateau
        return verdict if abs(probe.value - value) <= NEGLIGIBLE * probe.noise else None

    @property
    def _has_all_digits(self) -> bool:
        return self.probe.noise <= NOISE_GROWTH * EPSILON * abs(self.probe.value)

    def _swamped(self) -> Verdict | None:
        """The verdict if s > NOISE_GROWTH s(start), so that cancellation can fake a minimum."""
        probe = self.probe
        if not self._unresolved or self._has_all_digits:
            return None
        if probe.noise <= NOISE_GROWTH * self.examiner.first_noise:
            return None
        # A likelihood has such a spike where a variance collapses onto one observation.
        nudge = 1e-10 * probe.x * probe.random.random(probe.x.size)
        if probe.rise(nudge) > NOISE_GROWTH * probe.noise > 1e-3 * abs(probe.value):
            return self.verdicts.spike()
        return self.verdicts.swamped(probe.x, probe.noise, max(self._unresolved, key=probe.length))

    def _straight_plateau(self) -> Array | None:
        """A direction in which the function has levelled off, as `exp(-x)` does."""
        probe, objective = self.probe, self.objective
        for pair, _ in self._axes:
            near, far = sorted(pair, key=lambda ray: probe.length(ray.move))
            ends = {near.end, far.end}
            if near.end in _RISES and self._is_one_sided(near, far):
                return far.move
            if End.EXPONENTIAL in ends and End.BOUND not in ends:
                return far.move
            # Level up to a pole or an edge, as exp(-1 / x) is, f is not seen to rise that way.
            if ends in ({End.UP, End.EDGE}, {End.UP, End.JUMP}):
                return near.move
        clear = CLEAR * probe.noise
        if not self._unresolved or probe.value >= objective.first_point().value - clear:
            return None
        # f fell on the way from the start. If it is level further along that line, it levelled off.
        # A noisy f is level for some way around a true minimum, so it must stay so for longer.
        shares = (1, 0.3, _ASYMMETRY) if self._was_as_noisy() else (1, 0.3)
        whole = probe.x - objective.start
        for travel in (whole, whole * (objective.growth(probe.x) > GROWN)):
            inside = np.array_equal(objective.clip(probe.x + travel), probe.x + travel)
            rises = (abs(probe.rise(share * travel)) for share in shares)
            if travel.any() and inside and all(rise <= clear for rise in rises):
                return travel
        return None

    def _along_profiles(self, weak: Sequence[Ray]) -> Verdict | None:
        """Follow the profile off each weakly active bound, and along each unresolved direction."""
        probe, verdicts = self.probe, self.verdicts
        for ray in weak[:_MOST_BOUND_PROFILES]:
            if follow(probe, int(np.argmax(abs(ray.move) / probe.size)), ray.move).end is End.DOWN:
                return verdicts.saddle()
        for i, move in pivots(probe, self._unresolved):
            if probe.x.size > SEVERAL and is_level_from_start(probe, i, move):
                self.profiles.append((Ray(End.LEVEL, move, 0.0),) * 2)
                return None
            profile = self._profile(i, move)
            last = profile[-1]
            if last.end is End.DOWN:
                outward = last.move[i] * probe.x[i] > 0
                self.examiner.fallen |= {i} if outward else set()
                far = outward and verdicts.runs_off(probe.lowest[0], i)
                return far or verdicts.saddle()
            self.profiles.append(profile)
            if not self._holds_a_minimum(i, profile):
                outward = max(profile, key=lambda ray: ray.move[i] * probe.x[i])
                far = outward.end not in _RISES and verdicts.runs_off(probe.x, i)
                return far or verdicts.levels_off(probe.x, move)
        return None

    def _profile(self, i: int, move: Array) -> Pair:
        """Both sides of the profile of variable `i`. A side that falls comes last."""
        one = follow(self.probe, i, move)
        if one.end is End.DOWN:
            return one, one
        other = follow(self.probe, i, -move, self._past(i, one))
        if one.end is End.LEVEL and abs(one.move[i]) < self._past(i, other):
            return other, follow(self.probe, i, move, self._past(i, other))
        return one, other

    @staticmethod
    def _past(i: int, ray: Ray) -> float:
        return _PAST_RISE * abs(ray.move[i]) if ray.end is End.UP else 0.0

    def _holds_a_minimum(self, i: int, profile: Pair) -> bool:
        """Whether the profile of variable `i` rises on both sides, on neither, or at a turn."""
        probe = self.probe
        near, far = sorted(profile, key=lambda ray: probe.length(ray.move))
        ends = {near.end, far.end}
        if End.BOUND in ends or (End.TURN in ends and End.EXPONENTIAL not in ends):
            return True
        for ray in profile if ends == {End.UP, End.LEVEL} else ():
            # At the vertex of a valley, P rises at once as a square. No asymptote does that.
            at_once = ray.end is End.UP and abs(ray.move[i]) < _AT_ONCE * abs(probe.x[i])
            if at_once and 1.5 < power_of_rise(probe, i, ray) < 4:
                return True
        has_grown = self.objective.growth(probe.x)[i] > GROWN
        if ends == {End.LEVEL} and has_grown and i in self.examiner.fallen:
            return False  # It fell on the way out, so it has only levelled off.
        rises_both_ways = ends == {End.UP} and not self._is_one_sided(near, far)
        if not self._has_run_off:
            equal_minima = not ends & {End.UP, End.EXPONENTIAL} and ends != {End.LOST}
            return equal_minima or (rises_both_ways and not self._is_wide(far))
        # A slope may have led the run so far. The profile must be as low where the run began, or
        # rise too lastingly for rounding error.
        if ends == {End.LEVEL}:
            return bool((abs(probe.x) < _NO_DIGITS * self.objective.first_size).all())
        if not rises_both_ways or self._was_as_noisy():
            return rises_both_ways
        return all(power_of_rise(probe, i, ray) > 2 / 3 for ray in profile)

    def _was_as_noisy(self) -> bool:
        """Whether f had noise like this at the start, and so not from the rounding of a far run."""
        rounding = NOISE_GROWTH * EPSILON * abs(self.objective.first_point().value)
        return self.examiner.first_noise > max(rounding, self.probe.noise / NEGLIGIBLE)

    def _is_wide(self, ray: Ray) -> bool:
        """Whether a profile is level for longer than any minimum is, where f has all its digits."""
        probe = self.probe
        fall = self.objective.first_point().value - probe.value
        is_sharp = self._has_all_digits and probe.noise < fall / _SHARP_FALL
        return is_sharp and probe.length(ray.move) > _WIDE

    def _is_one_sided(self, near: Ray, far: Ray) -> bool:
        return self.probe.length(far.move) > max(1.0, _ASYMMETRY * self.probe.length(near.move))

    def _uncertainty(self) -> Array:
        """How far each variable could move before f rises by NEGLIGIBLE s."""
        probe, extents = self.probe, [np.zeros(self.probe.x.size)]
        if self.small_step and not self._unresolved:
            return extents[0]
        for line in self.quadratic.curved:
            share = math.sqrt(2 * NEGLIGIBLE * probe.noise / abs(line.curvature))
            extents.append(abs(line.direction) * share)
        rises = [abs(ray.move) for pair in self.profiles for ray in pair if ray.end is End.UP]
        return np.asarray(np.max([np.hypot.reduce(extents), *rises], axis=0))

    @cached_property
    def _unresolved(self) -> list[Array]:
        """For each unresolved direction, a move over which f changes by about CLEAR s."""
        probe, moves = self.probe, []
        # Far out, a step is small beside the variables whatever f does.
        is_placed = self.small_step and not self._has_run_off
        for pair, line in self._axes:
            falls = any(ray.end is End.DOWN for ray in pair)
            sharp = line.curvature >= _RESOLVED * probe.noise and not falls
            if not (sharp and (is_placed or _matches(pair, line))):
                ray = min(pair, key=lambda ray: probe.length(ray.move))
                excess = ray.rise / (CLEAR * probe.noise) if ray.end is End.UP else 1.0
                moves.append(ray.move / math.sqrt(min(excess, AIM)))
        return moves

    @cached_property
    def _axes(self) -> list[tuple[Pair, Line]]:
        """A ray each way along each principal axis, with the model's parabola there."""
        probe, quadratic = self.probe, self.quadratic
        past = _PAST_NEWTON * probe.length(quadratic.step) if self.small_step else 0.0
        axes = []
        for line in [] if quadratic.encloses else quadratic.curved + quadratic.flat:
            if line.direction.any():
                move = line.direction * max(1.0, past / probe.length(line.direction))
                axes.append(((probe.ray(move), probe.ray(-move)), line))
        return axes

    @cached_property
    def _inward(self) -> list[Ray]:
        """A ray off each active bound with a small multiplier, and off all with none at once."""
        probe, x = self.probe, self.probe.x
        width = self.objective.upper - self.objective.lower
        active = ~probe.free & (width > 0)
        step = np.where(x <= self.objective.lower, 1e-9, -1e-9) * np.minimum(probe.size, width)
        multipliers = np.where(active, probe.point.gradient * step, np.inf)
        weakest = np.argsort(multipliers)[: min(_MOST_BOUND_RAYS, active.sum())].tolist()
        moves = [probe.axis(i, step[i]) for i in weakest]
        if (degenerate := multipliers <= 1e-6 * probe.noise).sum() > 1:
            moves.insert(0, step * degenerate * probe.random.uniform(0.5, 1, x.size))
        return [probe.ray(move) for move in moves]


def _matches(pair: Pair, line: Line) -> bool:
    """Whether f(x + d) + f(x - d) - 2 f(x) is the model's dᵀHd, to the share _MATCHED."""
    as_sent = np.array_equal(pair[0].move, line.direction)
    second = pair[0].rise + pair[1].rise
    return as_sent and abs(second - line.curvature) <= _MATCHED * line.curvature
