"""Full-gradient steps with L-BFGS memory and a line search."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ...base.arrays import EPSILON, Array
from ...descent.lbfgs import Memory
from ...descent.line_search import Trial, wolfe_search
from ...objective.problem import Point, Problem, RoughPoint
from ..preconditioners.hessian import QuadraticModel
from ..preconditioners.schedule import ModelSchedule
from .kinks import least_along

_MEMORY = 30
# Steps in a row that neither lower the objective nor its predicted gain, before it counts as stuck.
_PATIENCE = 10
# Remedies for being stuck that may fail in a row.
_REMEDIES = 8
# A step whose gain is within this share of the prediction needs no search.
_AS_PREDICTED = 0.3
# A step that leaves this share of its slope has met next to no curvature.
_STILL_STEEP = 0.9
# Float32 rounds this many times as coarsely. A step's gain must be so many times what that could
# feign. A search then takes a share of the gain for noise, or the rounding of the loss if more.
_COARSER = 2.0**29
_CLEAR = 1e3
_SINGLE_NOISE = 0.05
# A step by an approximate Hessian seldom cuts the gap by more than this factor.
_STEP_GAIN = 4


def descend(schedule: ModelSchedule, point: Point) -> Iterator[Point]:
    """The default method. It yields each new point, for as long as the problem has passes left."""
    problem = schedule.problem
    memory = Memory(_MEMORY)
    earlier_model: QuadraticModel | None = None
    lowest, least_gain = point.loss, math.inf
    idle_steps = remedies = 0
    while problem.tally.left > 0:
        schedule.review(point)
        model = schedule.at(point)
        if not model.keeps_memory_of(earlier_model):
            memory.pairs.clear()
        earlier_model = model
        step, gain, _ = newton = schedule.newton(point)
        noise = model.noise(point)
        idle_steps += 1
        if point.loss < lowest - noise or gain < least_gain / 2:
            lowest, least_gain = min(point.loss, lowest), min(gain, least_gain)
            idle_steps = remedies = 0
        trial = None
        if idle_steps > _PATIENCE:
            memory.pairs.clear()
        elif problem.loss.kinks and (model.is_newton or model.is_proximal):
            trial = _exact_search(problem, point, step, gain, noise)
        elif model.preconditioner is None or model.is_iterative:
            may_extend = model.may_extend(newton, noise)
            trial = _newton_search(problem, point, step, gain, noise, may_extend)
        else:
            rows = problem.in_single if _single_will_do(schedule, point) else problem
            if rows.single or isinstance(point, RoughPoint):
                noise = max(noise, _SINGLE_NOISE * gain, _COARSER * EPSILON * point.loss)
            guess = model.preconditioner.solve
            trial = _search(rows, point, memory, guess, not model.is_newton, noise)
        if trial is not None:
            schedule.note_step(trial.length if model.theta is point.theta else math.inf)
            point = trial.point
            yield point
        elif isinstance(point, RoughPoint):
            point = problem.evaluate(point.theta)
            yield point
        elif memory.pairs:
            memory.pairs.clear()
        elif remedies < _REMEDIES and problem.tally.left > 0 and schedule.unstick(point):
            remedies += 1
            idle_steps = 0
        else:
            return


def _single_will_do(schedule: ModelSchedule, point: Point) -> bool:
    """Whether the next pass, if a product of matrices, may be in float32. The last few are not."""
    problem, model = schedule.problem, schedule.at(point)
    if problem.loss.outputs == 1 or problem.tally.left <= _PATIENCE:
        return False
    if not (model.allows_single and problem.suits_single):
        return False
    blur = model.mean_curvature * problem.rounding(point.theta) * _COARSER**2
    gain, penalty = schedule.newton(point).gain, problem.penalty
    # Under a ridge, the judge's bound is the penalty's gap, which may be far above the gain.
    slope = problem.loss_gradient(point)
    bound = 0.0 if penalty.sparsifies else penalty.duality_gap(point.theta, slope, point.loss)
    is_open = max(gain, bound / _STEP_GAIN) > schedule.tol * point.loss
    return is_open and gain > _CLEAR * blur


def lbfgs(schedule: ModelSchedule, point: Point, size: int) -> Iterator[Point]:
    """The textbook method, whose first guess at the curvature is even in the user's units."""
    problem, memory = schedule.problem, Memory(size)

    def guess(gradient: Array) -> Array:
        return problem.from_user(problem.gradient_to_user(gradient))

    while problem.tally.left > 0:
        length = float(np.linalg.norm(problem.gradient_to_user(point.gradient)))
        first = 1.0 if memory.pairs or not length else 1 / length
        noise = schedule.at(point).noise(point)
        trial = _search(problem, point, memory, guess, True, noise, first)
        if trial is not None:
            point = trial.point
            yield point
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
    first: float = 1.0,
) -> Trial[Point] | None:
    """One step. No coefficient passes a corner of the penalty (Andrew and Gao, 2007)."""
    slope = problem.slope(point)
    direction = -memory.solve(slope, guess, rescale=rescale)
    signs = None
    if problem.penalty.sparsifies:
        signs = np.sign(np.where(point.theta == 0, -slope, point.theta))
        direction *= (direction * slope < 0) | ~problem.penalty.binding(point.theta)
    start = Trial(0.0, point.loss, float(np.vdot(slope, direction)), point)
    if not start.slope < 0:
        return None
    probe = partial(_probe, problem, point.theta, direction, signs)
    trial = wolfe_search(probe, start, first=first, noise=noise, trials=problem.tally.left)
    if trial is None:
        return None
    step = trial.point.theta - point.theta
    change = trial.point.gradient - point.gradient
    memory.add(step, change if signs is None else change * (step != 0))
    return trial if np.count_nonzero(step) else None


@np.errstate(all="ignore")
def _probe(
    problem: Problem, theta: Array, direction: Array, signs: Array | None, length: float
) -> Trial[Point]:
    penalty = problem.penalty
    theta = penalty.moved(theta, length * direction)
    if signs is not None:
        theta = np.clip(theta, *penalty.stretch(signs))
        direction = np.where(penalty.binding(theta), 0, direction)
    point = problem.evaluate(theta)
    slope = point.gradient + penalty.l1 * np.sign(theta) if penalty.sparsifies else point.gradient
    return Trial(length, point.loss, float(np.vdot(slope, direction)), point)


def _newton_search(
    problem: Problem, point: Point, step: Array, gain: float, noise: float, may_extend: bool
) -> Trial[Point] | None:
    """Take the whole step, which may land on exact zeros, unless the objective rises."""
    if not step.any():
        return None
    return wolfe_search(
        partial(_probe, problem, point.theta, step, None),
        Trial(0.0, point.loss, -max(2 * gain, 1e-300), point),
        flatness=_STILL_STEEP if may_extend else math.inf,
        noise=noise,
        trials=problem.tally.left,
    )


def _exact_search(
    problem: Problem, point: Point, step: Array, gain: float, noise: float
) -> Trial[Point] | None:
    """With kinks: the whole step if it gains what it should, or else the line's minimum."""
    probe = partial(_probe, problem, point.theta, step, None)
    whole = probe(1.0)
    fell = gain > noise and abs(point.loss - whole.loss - gain) <= _AS_PREDICTED * gain
    if fell or (abs(whole.slope) <= 2 * _AS_PREDICTED * gain and whole.loss <= point.loss + noise):
        return whole
    length = least_along(problem, point, step)
    if problem.tally.left > 0 and length not in (0, 1):
        least = probe(length)
        whole = least if least.loss <= whole.loss + noise else whole
    return whole if whole.loss <= point.loss + noise else None
