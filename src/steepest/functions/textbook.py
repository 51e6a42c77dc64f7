"""A named rule or a set rate, run exactly as written and in the user's own coordinates."""

import math
from collections.abc import Iterator

import numpy as np

from ..descent.lbfgs import Memory
from ..descent.loop import Regime
from ..descent.result import Array, Status
from ..descent.rules import LBFGS, Rule, Stepper
from ..descent.schedules import Rate, rate_at
from .automatic import Visit
from .objective import EPS, Objective, Point
from .optimality import Examiner
from .quasi_newton import quasi_newton

# A rate of our choosing is halved after this many steps without a new lowest value.
_PATIENCE = 50
_MOST_HALVINGS = 60


class RuleDescent:
    """The points that an update rule visits.

    Attributes:
        rate: The rate of the latest step.
    """

    def __init__(self, objective: Objective, rule: Rule, rate: Rate | None, start: Point) -> None:
        self.objective, self.rule, self.given, self.start = objective, rule, rate, start
        self.rate = self.safe_rate(start) if rate is None else rate_at(rate, 0)

    def __iter__(self) -> Iterator[Point]:
        point, lowest, idle = self.start, self.start.value, 0
        stepper, number = Stepper(self.rule, point.x.shape), 0
        while True:
            if self.given is not None:
                self.rate = rate_at(self.given, number)
            following = self.objective.point(stepper.move(point.x, point.gradient, self.rate))
            if self.given is None:
                for _ in range(_MOST_HALVINGS):
                    if following.value <= self.start.value + 4 * EPS * abs(self.start.value):
                        break
                    self.rate, stepper = self.rate / 2, Stepper(self.rule, point.x.shape)
                    following = self.objective.point(
                        stepper.move(point.x, point.gradient, self.rate)
                    )
                idle = 0 if following.value < lowest else idle + (following.value > point.value)
                lowest = min(lowest, following.value)
                if idle == _PATIENCE // 2:
                    self.rate, idle = self.rate / 2, 0
            point, number = following, number + 1
            yield point

    def safe_rate(self, point: Point) -> float:
        """A rate that suits the curvature and the size of the variables at a point."""
        size = float(self.objective.size(point.x).max())
        if self.rule.normalised:
            return max(size, 1.0) / 10 if not point.x.all() else size / 10
        steepness = float(abs(point.gradient).max())
        rates = [1 / self._curvature(point)] if self._curvature(point) else []
        rates += [size / steepness] if steepness and not rates else []
        return float(f"{min(rates, default=1.0) * min(1, self.rule.stability / 2):.3g}")

    def _curvature(self, point: Point) -> float:
        """The largest eigenvalue of the Hessian in size, by power iteration."""
        vector = np.random.default_rng(0).standard_normal(point.x.size)
        step, largest = 1e-4 * float(np.median(self.objective.size(point.x))), 0.0
        for _ in range(10):
            vector /= math.hypot(*vector)
            with np.errstate(all="ignore"):
                ahead, behind = (
                    self.objective.gradient(point.x + k * step * vector) for k in (1, -1)
                )
                vector = (ahead - behind) / (2 * step)
            if not 0 < (norm := math.hypot(*vector)) < math.inf:
                break
            largest = norm
        return largest

    def advise(self, regime: Regime) -> str:
        """The remedy for what the rate did."""
        if self.given is None:
            return "Raise max_iter, or leave method at 'auto'."
        safe = self.safe_rate(self.start)
        if regime is not Regime.SLOW:
            safe = min(safe, self.rate / 2)
        elif safe < 2 * self.rate:
            return "Raise max_iter, or leave learning_rate at 'auto'."
        return f"Try learning_rate={safe:.2g}, or leave it at 'auto'."


def plain_lbfgs(objective: Objective, method: LBFGS, start: Point) -> Iterator[Point]:
    """L-BFGS with no rescaling of the variables."""
    return quasi_newton(objective, start, Memory(method.memory), metric=np.copy, capped=False)


def watched(examiner: Examiner, point: Point, points: Iterator[Point]) -> Iterator[Visit]:
    """Yield the start and each of `points`, and examine those that look like an arrival."""
    objective = examiner.objective
    yield point, None
    due, suspicion = 0, math.inf
    for number, following in enumerate(points, 1):
        before, point = point, following
        verdict = examiner.say.endless(point) if point.value < before.value else None
        if not verdict and number >= due and _settling(examiner, before, point):
            finding = examiner.examine(point)
            due = number + max(5, number // 4)
            steepness = float(abs(point.gradient * objective.free(point)).max())
            # A path may brush a saddle and leave it, so one sighting does not end the run.
            trapped = finding.verdict is not None and steepness <= suspicion < math.inf
            suspicion = steepness if finding.verdict else math.inf
            if finding.converged or (trapped and _stays(finding.verdict, before, point)):
                verdict = finding.verdict
        yield point, verdict


def _stays(verdict: object, before: Point, point: Point) -> bool:
    return getattr(verdict, "status", None) is Status.SADDLE or np.array_equal(before.x, point.x)


def _settling(examiner: Examiner, before: Point, point: Point) -> bool:
    """Whether the last step suggests that the minimum is within the tolerance or the rounding."""
    if not math.isfinite(point.value):
        return False
    move: Array = point.x - before.x
    gradient = point.gradient * examiner.objective.free(point)
    if not (gradient.any() and move.any()):
        return True
    with np.errstate(all="ignore"):
        step = gradient * (abs(move).max() / abs(point.gradient - before.gradient).max())
        near = (abs(step) <= examiner.tolerance(point.x, step)).all()
        return bool(near or abs(step @ gradient) <= EPS * abs(point.value))
