"""L-BFGS steps that stay inside the bounds. They find a candidate, and never judge it.

A step is projected onto the bounds, and its length meets the strong Wolfe conditions (Nocedal and
Wright, 2006, sections 3.1 and 7.2).
"""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ..base.arrays import EPSILON, Array, Mask
from ..descent.lbfgs import Memory
from ..descent.line_search import Trial, wolfe_search
from .objective import Evaluation, Objective

#: A first guess at inverse curvature times a vector. Only its shape matters, not its size.
InverseHessian = Callable[[Array], Array]

# A longer first step tends to leave the start's basin for a plateau. The limit is a share of each
# variable's size, and doubles while steps keep reaching it.
_FIRST_CAP = 0.5
# Steps in a row that may lower neither the value nor the gradient.
_PATIENCE = 5
# A gain under _SMALL_GAIN times the rounding may be lost in it, so its line search is short.
_SMALL_GAIN, _FEW_TRIALS, _MOST_TRIALS = 1e4, 5, 30
#: So is that of a step under this share of a size, far shorter than the differences behind it.
SHORT_STEP = 1e-7


def diagonal(scale: Array) -> InverseHessian:
    """The metric in which each variable moves in units of its `scale`."""
    weights = (scale / scale.max()) ** 2
    return lambda vector: weights * vector


def quasi_newton(
    objective: Objective,
    point: Evaluation,
    memory: Memory,
    *,
    metric: InverseHessian | None = None,
    noise: float = 0.0,
    capped: bool = True,
) -> Iterator[Evaluation]:
    """Yield points until they stop gaining. Without a `metric`, variables move by their size."""
    cap, idle = _FIRST_CAP, 0
    lowest, flattest = point.value, math.inf
    while idle < _PATIENCE:
        size, free = objective.size(point.x), objective.free(point)
        direction, sized = _direction(objective, point, free, memory, metric or diagonal(size))
        if not capped:
            size = np.full_like(size, size.max())
        with np.errstate(all="ignore"):
            reach = float((abs(direction) / size).max())
            slope = float(direction @ point.gradient)
        trial = None
        # Differences are no more exact than the values, but a true gradient sees past rounding.
        rounding = max(noise, 2 * EPSILON * abs(point.value))
        least_gain = rounding if sized and not objective.has_cheap_gradient else 0.0
        if 0 < reach < math.inf and least_gain < -slope < math.inf:
            is_short = reach < SHORT_STEP and not objective.has_cheap_gradient
            is_faint = sized and (is_short or -slope <= _SMALL_GAIN * rounding)
            trial = wolfe_search(
                partial(_probe, objective, point, direction),
                Trial(0.0, point.value, slope, point),
                first=1.0 if sized else cap / reach,
                longest=cap / reach if capped else 1e3 * cap / reach,
                noise=4 * rounding if objective.has_cheap_gradient else 0.0,
                trials=_FEW_TRIALS if is_faint else _MOST_TRIALS,
            )
        if trial is None or not np.count_nonzero(trial.point.x != point.x):
            return
        cap = 2 * cap if trial.length >= cap / reach else max(_FIRST_CAP, cap / 2)
        before, point = point, trial.point
        with np.errstate(all="ignore"):
            memory.add(point.x - before.x, point.gradient - before.gradient)
            steepness = float((abs(point.gradient * objective.typical) * free).max())
        yield point
        sharper = objective.has_cheap_gradient and steepness < 0.9 * flattest
        idle = 0 if point.value < lowest - rounding or sharper else idle + 1
        flattest = steepness if point.value < lowest - rounding else min(flattest, steepness)
        lowest = min(lowest, point.value)


@np.errstate(all="ignore")
def _direction(
    objective: Objective, point: Evaluation, free: Mask, memory: Memory, metric: InverseHessian
) -> tuple[Array, bool]:
    """The step among the free variables, and whether curvature has set its length."""
    if objective.bounded and not free.all():
        whole, memory = memory, Memory(len(memory.pairs))
        for step, change, _ in whole.pairs:
            memory.add(step * free, change * free)
    # Dividing by the gradient's size keeps squares of it from overflowing or vanishing.
    unit = abs(gradient := point.gradient * free).max()
    direction = -memory.solve(gradient, lambda v: metric(v / unit) * free)
    if objective.bounded:
        direction[objective.blocked(point.x, direction)] = 0
    return direction, bool(memory.pairs)


@np.errstate(all="ignore")
def _probe(
    objective: Objective, start: Evaluation, direction: Array, length: float
) -> Trial[Evaluation]:
    target = start.x + length * direction
    x = objective.clip(target)
    value = objective.value(x)
    if math.isnan(value) or (value > start.value and not objective.has_cheap_gradient):
        # The step is refused anyway, so a parabola's slope will do.
        slope = 2 * (value - start.value) / length - float(direction @ start.gradient)
        return Trial(length, value, slope, start)
    point = Evaluation(x, value, objective.gradient(x, value))
    slope = float((direction * (x == target)) @ point.gradient)
    return Trial(length, value, slope, point)
