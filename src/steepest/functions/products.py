"""The quadratic that a function of many variables follows, in memory linear in their number.

It comes from products of the Hessian with vectors, each a difference of two gradients.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..descent.result import Array
from .curvature import Model, measure_axes
from .objective import Objective, Point
from .probes import CLEAR, Probe
from .quasi_newton import diagonal

# Differences of gradients cannot tell a smaller share of the largest curvature from zero.
_SINGULAR = 1e-10
_MOST_PRODUCTS = 3000
_MOST_RESCALINGS = 8
_SUSPECT_AXES = 3


def equilibrate(objective: Objective, point: Point, noise: float) -> Array:
    """A small step for each variable, over which all have about the same curvature.

    Ruiz's scaling, with the norms of the Hessian's rows estimated from random products. A variable
    at a bound gets zero.
    """
    random, x = np.random.default_rng(0), point.x
    size = objective.size(x)
    widest = np.minimum(objective.room(x), size + 1)
    steps = np.minimum(1e-6 * np.median(size) + 1e-9 * size, widest)
    for _ in range(_MOST_RESCALINGS):
        moves = (steps * random.uniform(-1, 1, x.size) for _ in range(3))
        rows = sum(abs(objective.gradient(x + move) - point.gradient) for move in moves) * steps
        if not (felt := (rows > 0) & np.isfinite(rows)).any():
            steps = np.minimum(steps * (1e3 if np.isfinite(rows).all() else 1e-3), widest / 1e3)
            continue
        wanted = np.sqrt(max(float(np.median(rows[felt])), 1e3 * noise) / rows[felt])
        # Estimates from three products scatter, so a small correction would only add disorder.
        if (abs(np.log10(wanted)) < 0.75).all():
            break
        steps[felt] *= np.where(abs(np.log10(wanted)) < 0.3, 1, wanted)
        steps = np.minimum(np.maximum(steps, 1e3 * np.spacing(abs(x))), widest)
    return np.asarray(steps)


def product_model(probe: Probe) -> Model:
    """Solve for the Newton step by conjugate gradients, and look for the softest direction."""
    objective, x, free = probe.objective, probe.x, probe.free
    if objective.function.has_gradient:
        gradient, steps = probe.point.gradient, equilibrate(objective, probe.point, probe.noise)
    else:
        steps = sum((line.direction for line in measure_axes(probe)), np.zeros(x.size))
        gradient = objective.gradient(x, probe.point.value)

    def change(vector: Array, share: float = 1.0) -> Array:
        reach = float(abs(vector).max()) / share
        move = steps * vector / reach
        return (objective.gradient(x + move) - objective.gradient(x - move)) * steps * reach / 2

    shake = probe.random.standard_normal(x.size) * free
    # Near a minimum like that of x⁴, the gradient is linear only over a much shorter step.
    while (unit := abs(change(shake)).max()) > 2 * abs(change(shake, 0.1)).max() > 0:
        if (steps < 1e3 * np.spacing(abs(x)))[free].all():
            break
        steps = steps / 100
    unit = float(unit) or 1.0
    # Solving for a random vector meets any negative curvature, and magnifies the smallest.
    softest = _solve(lambda v: change(v) / unit, shake, lambda rest, _: rest < 1e-3)
    lowest = softest.least if softest.blocked is None else _SINGULAR
    pull = -gradient * steps / unit
    newton = _solve(
        lambda v: change(v) / unit,
        pull,
        lambda rest, gain: rest / lowest <= max(gain, probe.noise / unit) / 10,
    )
    # Values then test those directions, and the axes that matter least for their size.
    suspects = np.argsort(-steps / probe.size)[:_SUSPECT_AXES].tolist()
    found = [shake, softest.solution, softest.blocked, newton.solution, newton.blocked]
    found += [probe.axis(i, 1.0) for i in suspects]
    moves = [steps * v / abs(v).max() for v in found if v is not None and (steps * v).any()]
    lines = [probe.line(move, 0.25 / probe.length(move)) for move in moves]
    return Model(
        step=steps * newton.solution,
        gain=float(pull @ newton.solution) * unit / 2,
        firm=[line.direction for line in lines if abs(line.curvature) > CLEAR * probe.noise],
        soft=[line.direction for line in lines if abs(line.curvature) <= CLEAR * probe.noise],
        metric=diagonal(np.where(free, steps, np.median((steps / probe.size)[free]) * probe.size)),
        complete=newton.finished and softest.finished,
    )


class _Solve(NamedTuple):
    solution: Array
    #: The least curvature of any search direction or of the solution.
    least: float
    #: A direction of zero or negative curvature, if one ended the solve.
    blocked: Array | None
    finished: bool


def _solve(
    product: Callable[[Array], Array], target: Array, enough: Callable[[float, float], bool]
) -> _Solve:
    """Conjugate gradients, until `enough(squared residual, target @ solution)`."""
    solution, residual, direction = np.zeros_like(target), target.copy(), target.copy()
    rest, least, most = float(target @ target), math.inf, 0.0
    for _ in range(min(10 * target.size, _MOST_PRODUCTS)):
        if not rest or enough(rest, float(target @ solution)):
            if solution.any():
                least = min(least, float(abs(target @ solution) / (solution @ solution)))
            return _Solve(solution, least, None, True)
        image = product(direction)
        bend = float(direction @ image)
        curvature = bend / float(direction @ direction)
        least, most = min(least, curvature), max(most, curvature)
        if not curvature > _SINGULAR * most:
            return _Solve(solution, least, direction, math.isfinite(bend))
        solution += rest / bend * direction
        residual -= rest / bend * image
        before, rest = rest, float(residual @ residual)
        direction = residual + rest / before * direction
    return _Solve(solution, least, None, False)
