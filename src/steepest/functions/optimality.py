"""Whether a point is a local minimum, and where to go if it is not.

A point passes when its Newton step is negligible, and values of the function then bear that out:
they rise on both sides along each principal direction, and no probe finds a lower place.
"""

import math
from itertools import islice
from typing import NamedTuple

import numpy as np

from ..descent.lbfgs import Memory
from ..descent.loop import Verdict
from ..descent.result import Array, Status
from .curvature import FEW, Model, dense_model, product_model
from .kinks import balanced
from .objective import Objective, Point
from .probes import CLEAR, End, Probe, Ray
from .quasi_newton import Metric, diagonal, quasi_newton
from .verdicts import Verdicts

# A predicted gain of this many standard deviations of noise could not be told from none.
_NEGLIGIBLE = 4.0
# Rays start this many Newton steps out, beyond the flat spot of x³ or x⁹.
_PAST_NEWTON = 30.0
# How far, in sizes, a ray follows a level direction.
_FARTHEST = 1e4
# Doubling a move multiplies the rise by 4 where the function is smooth, 2 at a kink, 1 at a jump.
_SMOOTH, _CONTINUOUS = 2.8, 1.1
_MOST_RELEASES = 3
_RELEASE_STEPS = 40


class Finding(NamedTuple):
    """The outcome of one examination.

    Attributes:
        verdict: What to report if the run ends here. None if the point is not even stationary.
        better: A place to go on from, if one was found.
    """

    verdict: Verdict | None
    better: Array | None
    metric: Metric
    noise: float

    @property
    def converged(self) -> bool:
        return self.verdict is not None and self.verdict.status is Status.CONVERGED


class Examiner:
    """Judges the points of one run."""

    def __init__(self, objective: Objective, tol: float) -> None:
        self.objective, self.tol, self.say = objective, tol, Verdicts(objective)

    def tolerance(self, x: Array, step: Array) -> Array:
        """How far each variable may be from the minimum.

        Relative accuracy is out of reach for a variable on its way to zero, so that one is measured
        against the distance that it has come, or 1 if that is less.
        """
        travel = np.minimum(abs(x - self.objective.start), 1.0)
        vanishing = abs(x) <= _PAST_NEWTON * abs(step)
        return self.tol * np.maximum(abs(x), travel * vanishing)

    def examine(self, point: Point, coarseness: float = 1.0) -> Finding:
        """Judge a point. `coarseness` widens the spacing at which noise is measured."""
        with np.errstate(all="ignore"):
            probe = Probe(self.objective, point, coarseness)
            free = probe.room() > 0
            model = Model(np.zeros_like(point.x), 0.0, [], [], diagonal(probe.size))
            if free.any():
                model = (dense_model if free.sum() <= FEW else product_model)(probe, free)
            verdict, follow = self._judge(probe, model, free)
            better = self._better(probe, model, verdict) if follow else None
        return Finding(verdict, better, model.metric, probe.noise)

    def _better(self, probe: Probe, model: Model, verdict: Verdict | None) -> Array | None:
        """The lowest place found, or else the Newton step if it does no measurable harm."""
        converged = verdict is not None and verdict.status is Status.CONVERGED
        if not converged:
            probe.search(model.step / max(1.0, probe.length(model.step)))
            if probe.lowest[1] < probe.point.value - _NEGLIGIBLE * probe.noise:
                probe.search(probe.lowest[0] - probe.x)
                return probe.lowest[0]
        # A true gradient has already placed the point better than values could.
        polish = not converged or not (model.soft or self.objective.function.has_gradient)
        target = self.objective.clip(probe.x + model.step)
        if polish and (target != probe.x).any() and probe.rise(model.step) <= 2 * probe.noise:
            return target
        return None

    def _judge(self, probe: Probe, model: Model, free: Array) -> tuple[Verdict | None, bool]:
        """The verdict, and whether a lower place that the probes saw is worth following."""
        say, noise = self.say, probe.noise
        small = (abs(model.step) <= self.tolerance(probe.x, model.step)).all()
        stationary = model.complete and (small or model.gain <= _NEGLIGIBLE * noise)
        floor = probe.point.value - CLEAR * noise - (4 * model.gain if stationary else 0)
        if not stationary:
            probe.search(model.step / max(1.0, probe.length(model.step)))
            if probe.lowest[1] < floor - 1e3 * CLEAR * noise:
                return None, True

        past = _PAST_NEWTON * probe.length(model.step) if small else 0.0
        lines = [d * max(1.0, past / probe.length(d)) for d in model.firm + model.soft if d.any()]
        pairs = [(probe.ray(d, _FARTHEST), probe.ray(-d, _FARTHEST)) for d in lines]
        inward = [probe.ray(move, _FARTHEST) for move in self._inward(probe, free)]
        rays = [ray for pair in pairs for ray in pair] + inward
        ends = {ray.end for ray in rays}
        if ends and not ends & {End.UP, End.DOWN, End.EDGE}:
            return say.flat(), False
        # A bound that holds firmly shows in the gradient. One that does not may hide a way down.
        loose = [ray.move for ray in inward if not ray.move @ probe.point.gradient > ray.rise / 2]
        if any(ray.end is End.DOWN for ray in inward if not any(ray.move is m for m in loose)):
            return None, True
        growth = min((_growth(probe, *pair) for pair in pairs), default=4.0)
        if growth < _SMOOTH:
            settled = _CONTINUOUS < growth and probe.x.size <= FEW and balanced(probe)
            if probe.lowest[1] < floor:
                return None, True
            if not settled:
                return say.rough(probe.point), True
        elif End.EDGE in ends:
            return say.edge(probe.point), True
        elif not stationary:
            return None, True
        elif probe.lowest[1] >= floor:
            self._release(probe, model, pairs[len(model.firm) :], loose, floor)
        if probe.lowest[1] < floor:
            sloping = any(
                ray.end is End.DOWN and ray.move @ probe.point.gradient < ray.rise / 2
                for ray in inward
            )
            return None if sloping else say.saddle(), True
        for one, other in pairs:
            for level, wall in ((one, other), (other, one)):
                near = probe.length(wall.move) < _FARTHEST / 100
                if level.end is End.LEVEL and wall.end in (End.UP, End.CLIFF) and near:
                    return say.levels_off(probe.x, level.move), True
        for direction in model.soft:
            if verdict := say.runs_off(probe.x, direction):
                return verdict, True
        return say.converged(probe.x, unique=End.LEVEL not in ends), True

    def _inward(self, probe: Probe, free: Array) -> list[Array]:
        """Small moves off the bounds: one for each of the least firmly held variables."""
        objective, x = self.objective, probe.x
        width = objective.upper - objective.lower
        held = np.flatnonzero(~free & (width > 0))
        step = np.where(x <= objective.lower, 1e-9, -1e-9) * np.minimum(probe.size, width)
        order = held[np.argsort((probe.point.gradient * step)[held])]
        moves = [probe.axis(i, step[i]) for i in order[:FEW]]
        weak = ~free & (probe.point.gradient * step <= 1e-6 * probe.noise) & (width > 0)
        if weak.sum() > 1:
            moves.insert(0, step * weak * probe.random.uniform(0.5, 1, x.size))
        return moves

    def _release(
        self,
        probe: Probe,
        model: Model,
        soft: list[tuple[Ray, Ray]],
        loose: list[Array],
        floor: float,
    ) -> None:
        """Descend from places a little way along the directions that curvature cannot judge.

        The way down may be a curve, or a narrow wedge, that no straight probe stays on.
        """
        moves = [one.move / max(1.0, probe.length(one.move)) for one, _ in soft]
        if len(moves) > 1:
            moves = list(probe.random.standard_normal((_MOST_RELEASES, len(moves))) @ moves)
        for move in [*moves, *(-move for move in moves), *loose[:_MOST_RELEASES]]:
            scale = np.maximum(abs(probe.x), probe.size / 10)
            start = self.objective.point(probe.x + 0.05 * move / np.max(abs(move) / scale))
            if math.isnan(start.value):
                continue
            probe.note(start.x, start.value)
            steps = quasi_newton(self.objective, start, Memory(10), noise=probe.noise)
            for point in islice(steps, _RELEASE_STEPS):
                probe.note(point.x, point.value)
            if probe.lowest[1] < floor:
                return


def _growth(probe: Probe, one: Ray, other: Ray) -> float:
    """By what factor the second difference along a line grows when the step doubles."""
    move = min(one.move, -other.move, key=probe.length)
    for _ in range(12):
        if (2 * abs(move) > probe.room()).any():
            break
        near, far = (probe.rise(k * move) + probe.rise(-k * move) for k in (1, 2))
        if not near <= CLEAR * probe.noise:
            return far / near if math.isfinite(far / near) else 4.0
        move = 4 * move
    return 4.0
