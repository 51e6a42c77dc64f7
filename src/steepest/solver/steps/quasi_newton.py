"""Full-gradient steps with L-BFGS memory and a line search."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ...base.arrays import Array
from ...descent.lbfgs import Memory
from ...descent.line_search import Trial, wolfe_search
from ...objective.problem import Point, Problem
from ..curvature.metrics import Diagonal
from ..curvature.working_set import WorkingSet
from ..optimality.judge import Judge

_MEMORY = 30
# Steps in a row that neither lower the objective nor its predicted gain, before giving up.
_PATIENCE = 30


def descend(judge: Judge, point: Point, budget: float) -> Iterator[Point]:
    """The default method. It yields each new point, until the problem's passes reach `budget`."""
    problem, preconditioner = judge.problem, judge.preconditioner
    memory, metric = Memory(_MEMORY), None
    lowest, least_gain, idle = point.loss, math.inf, 0
    while problem.tally.passes < budget and idle < _PATIENCE:
        preconditioner.review(point)
        if metric is not (metric := preconditioner.at(point)) and type(metric) is not Diagonal:
            memory.pairs.clear()
        step, gain, _ = preconditioner.newton(point)
        noise = judge.noise(point)
        idle = 0 if point.loss < lowest - noise or gain < least_gain / 2 else idle + 1
        if not idle:
            lowest, least_gain = point.loss, gain
        if isinstance(metric, WorkingSet):
            moved = _proximal_search(problem, point, step, gain, noise, budget)
        else:
            moved = _search(problem, point, memory, metric.solve, not metric.exact, noise, budget)
        if moved is not None:
            yield (point := moved)
        elif memory.pairs:
            memory.pairs.clear()
        elif preconditioner.is_stale(point):
            preconditioner.refresh(point)
        elif not preconditioner.climb(point):
            return


def lbfgs(judge: Judge, point: Point, budget: float, size: int) -> Iterator[Point]:
    """The textbook method, whose first guess at the curvature is even in the user's units."""
    problem, memory = judge.problem, Memory(size)

    def guess(gradient: Array) -> Array:
        return problem.from_user(problem.gradient_to_user(gradient))

    while problem.tally.passes < budget:
        length = float(np.linalg.norm(problem.gradient_to_user(point.gradient)))
        first = 1.0 if memory.pairs or not length else 1 / length
        moved = _search(problem, point, memory, guess, True, judge.noise(point), budget, first)
        if moved is not None:
            yield (point := moved)
        elif memory.pairs:
            memory.pairs.clear()
        else:
            return


def _search(
    problem: Problem,
    point: Point,
    memory: Memory,
    guess: Callable[[Array], Array],
    rescale: bool,
    noise: float,
    budget: float,
    first: float = 1.0,
) -> Point | None:
    """One step. Under an L1 penalty, no coefficient passes zero (Andrew and Gao, 2007)."""
    slope = problem.slope(point)
    direction = -memory.solve(slope, guess, rescale=rescale)
    signs = None
    if problem.penalty.sparsifies:
        signs = np.sign(np.where(point.theta == 0, -slope, point.theta))
        direction *= (point.theta != 0) | (direction * signs > 0) | (problem.penalty.l1 == 0)
    start = Trial(0.0, point.loss, float(np.vdot(slope, direction)), point)
    if not start.slope < 0:
        return None
    probe = partial(_probe, problem, point.theta, direction, signs)
    trials = int(min(budget - problem.tally.passes, 1e9))
    found = wolfe_search(probe, start, first=first, noise=noise, trials=trials)
    if found is None:
        return None
    step, change = found.point.theta - point.theta, found.point.gradient - point.gradient
    memory.add(step, change if signs is None else change * (step != 0))
    return found.point if step.any() else None


def _probe(
    problem: Problem, theta: Array, direction: Array, signs: Array | None, length: float
) -> Trial[Point]:
    theta = theta + length * direction
    if signs is not None:
        crossed = (theta * signs < 0) & (problem.penalty.l1 > 0)
        theta, direction = np.where(crossed, 0, theta), np.where(crossed, 0, direction)
    point = problem.evaluate(theta)
    with np.errstate(all="ignore"):
        slope = (
            point.gradient + problem.penalty.l1 * np.sign(theta)
            if problem.penalty.sparsifies
            else point.gradient
        )
        return Trial(length, point.loss, float(np.vdot(slope, direction)), point)


def _proximal_search(
    problem: Problem, point: Point, step: Array, gain: float, noise: float, budget: float
) -> Point | None:
    """Take the whole step, which lands on exact zeros, unless the objective rises."""
    if not step.any():
        return None
    found = wolfe_search(
        partial(_probe, problem, point.theta, step, None),
        Trial(0.0, point.loss, -max(2 * gain, 1e-300), point),
        flatness=math.inf,
        noise=noise,
        trials=int(min(budget - problem.tally.passes, 1e9)),
    )
    return None if found is None else found.point
