"""Whether a point is a local minimum, and where to go if it is not.

A point passes when its Newton step is negligible, and values of the function then bear that out:
they rise on both sides along each principal direction, and no probe finds a lower place.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..base.arrays import Array
from ..descent.loop import Verdict
from ..descent.result import Status
from .curvature import Quadratic, are_few, dense_model
from .kinks import SMOOTH, balanced, growth
from .objective import Evaluation, Objective
from .probes import CLEAR, End, Probe, Ray
from .products import product_model
from .quasi_newton import InverseHessian, diagonal
from .valleys import curved_plateau, endless_valley, plateau, release, spike
from .verdicts import Verdicts

# A predicted gain of this many standard deviations of noise could not be told from none.
_NEGLIGIBLE = 4.0
# Rays start this many Newton steps out, beyond the flat spot of x³ or x⁹.
_PAST_NEWTON = 30.0
# An edge of the domain matters if it is nearer than this share of a variable's size.
_NEAR_EDGE = 1e-3
_MOST_INWARD = 40  # Bounds that are tested by values. The gradient vouches for any firmer ones.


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
    """Judges the points of one run."""

    def __init__(self, objective: Objective, tol: float) -> None:
        self.objective, self.tol, self.say = objective, tol, Verdicts(objective)

    def within_tolerance(self, x: Array, step: Array) -> bool:
        """Whether a step would move every variable by less than the accuracy wanted.

        Relative accuracy is out of reach for a variable on its way to zero, so that one is measured
        against the distance that it has come, or 1 if that is less.
        """
        travel = np.minimum(abs(x - self.objective.start), 1.0)
        vanishing = abs(x) <= _PAST_NEWTON * abs(step)
        return bool((abs(step) <= self.tol * np.maximum(abs(x), travel * vanishing)).all())

    def examine(self, point: Evaluation, coarseness: float = 1.0) -> Examination:
        """Judge a point. `coarseness` widens the spacing at which noise is measured."""
        with np.errstate(all="ignore"), self.objective.probing():
            probe = Probe(self.objective, point, coarseness)
            model = Quadratic(np.zeros_like(point.x), 0.0, [], [], diagonal(probe.size))
            # Later on, a look beyond the flat region may find the basin that a step jumped over.
            if np.array_equal(point.x, self.objective.start) and probe.is_flat():
                return Examination(self.say.flat(), None, model.metric, probe.noise)
            if free := int(probe.free.sum()):
                model = (
                    dense_model(probe) if are_few(self.objective, free) else product_model(probe)
                )
            case = _Case(self, probe, model)
            verdict = case.verdict()
            return Examination(verdict, case.better(verdict), model.metric, probe.noise)


class _Case:
    """The evidence about one point."""

    def __init__(self, examiner: Examiner, probe: Probe, model: Quadratic) -> None:
        self.objective, self.say = examiner.objective, examiner.say
        self.probe, self.model = probe, model
        self.small = examiner.within_tolerance(probe.x, model.step)
        self.stationary = model.complete and (self.small or model.gain <= _NEGLIGIBLE * probe.noise)
        # A place under this value refutes the point. The Newton step itself may gain a little.
        self.floor = probe.point.value - CLEAR * probe.noise
        self.floor -= 4 * model.gain if self.stationary else 0.0

    @property
    def refuted(self) -> bool:
        return self.probe.lowest[1] < self.floor

    def verdict(self) -> Verdict | None:
        """Apply the tests, cheapest first, until one fails."""
        probe, say = self.probe, self.say
        if not self.stationary:
            probe.search(self.model.step)
            if probe.lowest[1] < self.floor - 1e3 * CLEAR * probe.noise:
                return None
        rays = [ray for pair in self.pairs for ray in pair] + self.inward
        if rays and all(ray.end in (End.LEVEL, End.CLIFF) for ray in rays) and not self.refuted:
            return say.flat()
        # A bound that holds firmly shows in the gradient. One that does not may hide a way down.
        firm = [ray.move @ probe.point.gradient > ray.rise / 2 for ray in self.inward]
        if any(ray.end is End.DOWN for ray, held in zip(self.inward, firm, strict=True) if held):
            return None
        if (sharpest := min((growth(probe, *p) for p in self.pairs), default=SMOOTH)) < SMOOTH:
            if not balanced(probe, sharpest) or self.refuted:
                return None if self.refuted else say.rough(probe.x)
        elif any(ray.end is End.EDGE and probe.length(ray.move) < _NEAR_EDGE for ray in rays):
            return say.edge(probe.x)
        elif not self.stationary:
            return None
        elif not self.refuted:
            loose = [ray.move for ray, held in zip(self.inward, firm, strict=True) if not held]
            release(probe, self.model.soft, loose, self.floor)
        if self.refuted:
            sloping = any(ray.move @ probe.point.gradient < ray.rise / 2 < 0 for ray in self.inward)
            return None if sloping else say.saddle()
        if (verdict := self._without_end()) or self.refuted:
            return verdict
        return say.converged(probe.x, unique=all(ray.end is not End.LEVEL for ray in rays))

    def _without_end(self) -> Verdict | None:
        """The verdict if nothing near is lower only because floats cannot show it."""
        probe = self.probe
        if (direction := plateau(probe, self.pairs)) is not None:
            return self.say.levels_off(probe.x, direction)
        if (grown := endless_valley(probe, self.model, self.pairs)).any():
            return self.say.runs_off(grown)
        if (direction := curved_plateau(probe, self.model)) is not None:
            return self.say.levels_off(probe.x, direction)
        if spike(probe):
            return self.say.spike()
        return self.say.funnel(probe.x)

    def better(self, verdict: Verdict | None) -> Array | None:
        """The lowest place found, or else the Newton step if it does no measurable harm."""
        probe, model = self.probe, self.model
        if verdict is None or verdict.status is not Status.CONVERGED:
            probe.search(model.step)
            if probe.lowest[1] < probe.point.value - _NEGLIGIBLE * probe.noise:
                probe.search(probe.lowest[0] - probe.x)
                return probe.lowest[0]
        elif model.soft or self.objective.function.has_gradient:
            return None  # A true gradient has already placed the point better than values could.
        target = self.objective.clip(probe.x + model.step)
        harmless = (target != probe.x).any() and probe.rise(model.step) <= 2 * probe.noise
        return target if harmless else None

    @cached_property
    def pairs(self) -> list[tuple[Ray, Ray]]:
        """A walk each way along each principal direction."""
        probe, model = self.probe, self.model
        past = _PAST_NEWTON * probe.length(model.step) if self.small else 0.0
        moves = [d * max(1.0, past / probe.length(d)) for d in model.firm + model.soft if d.any()]
        return [(probe.ray(move), probe.ray(-move)) for move in moves]

    @cached_property
    def inward(self) -> list[Ray]:
        """A walk off the bound for each of the least firmly held variables, and for all at once."""
        probe, x = self.probe, self.probe.x
        width = self.objective.upper - self.objective.lower
        held = ~probe.free & (width > 0)
        step = np.where(x <= self.objective.lower, 1e-9, -1e-9) * np.minimum(probe.size, width)
        push = np.where(held, probe.point.gradient * step, np.inf)
        moves = [
            probe.axis(i, step[i])
            for i in np.argsort(push)[: min(_MOST_INWARD, held.sum())].tolist()
        ]
        if (weak := push <= 1e-6 * probe.noise).sum() > 1:
            moves.insert(0, step * weak * probe.random.uniform(0.5, 1, x.size))
        return [probe.ray(move) for move in moves]
