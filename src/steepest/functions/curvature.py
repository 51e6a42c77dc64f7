"""The quadratic that a function follows near a point.

With few variables it comes from values alone, so it owes nothing to a supplied gradient. With many
it comes from products of the Hessian with vectors, in memory linear in the number of variables.
"""

import math
from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ..descent.result import Array
from .objective import Objective, Point
from .probes import CLEAR, Line, Probe
from .quasi_newton import Metric, diagonal

#: The most variables for which the whole Hessian, about n² values, is worth having.
FEW = 40
# Each pass along the last one's eigenvectors resolves about five more digits of conditioning.
_MOST_PASSES = 4
# How far, in sizes, a variable is moved in search of its scale if it seems to have no effect.
_FARTHEST = 1e8
# Differences of gradients cannot tell a smaller share of the largest curvature from zero.
_SINGULAR = 1e-10
_MOST_PRODUCTS = 3000


class Model(NamedTuple):
    """A quadratic model in the free variables.

    Attributes:
        step: The Newton step. Where the curvature is negative it still leads down.
        gain: The fall in the function that the step predicts.
        firm: Directions of measurable curvature, each about as long as a stencil.
        soft: Directions in which the curvature is too small to measure.
        metric: What quasi-Newton steps should start from.
        complete: False if the step is only part of the Newton step.
    """

    step: Array
    gain: float
    firm: list[Array]
    soft: list[Array]
    metric: Metric
    complete: bool = True


def measure_axes(probe: Probe, free: Array) -> list[Line]:
    """A parabola along each free axis. It also tells the objective what steps suit differences."""
    objective = probe.objective
    steps = objective.steps if objective.steps is not None else 1e-5 * probe.size
    found = []
    for i in np.flatnonzero(free):
        far = _FARTHEST * max(probe.size[i], 1.0)
        line = probe.line(probe.axis(i, steps[i]), far / steps[i])
        width = abs(line.direction[i]) or steps[i]
        if max(abs(line.slope), abs(line.curvature)) > CLEAR * probe.noise:
            objective.typical[i] = max(objective.typical[i], width)
        probe.size[i] = max(probe.size[i], objective.typical[i])
        steps[i] = min(width, probe.size[i] / 4)
        if free.sum() <= FEW:
            found.append(line if steps[i] == width else Line(probe.axis(i, steps[i]), *line[1:]))
    objective.steps = steps
    return found


def dense_model(probe: Probe, free: Array) -> Model:
    """Measure the Hessian along the axes, then along its own eigenvectors until it is sharp."""
    lines, floor = measure_axes(probe, free), CLEAR * probe.noise
    for remaining in reversed(range(_MOST_PASSES)):
        hessian = np.diag([line.curvature for line in lines])
        for (i, one), (j, other) in combinations(enumerate(lines), 2):
            both = one.direction + other.direction
            mixed = (probe.rise(both) + probe.rise(-both) - one.curvature - other.curvature) / 2
            hessian[i, j] = hessian[j, i] = mixed if math.isfinite(mixed) else 0.0
        curvatures, vectors = np.linalg.eigh(hessian)
        basis = vectors.T @ [line.direction for line in lines]
        slopes = vectors.T @ [line.slope for line in lines]
        # An eigenvalue is sharp unless it is the small remainder of large entries.
        entries = (vectors**2).T @ abs(np.diag(hessian))
        if not remaining or (entries <= 100 * np.maximum(abs(curvatures), floor)).all():
            break
        lines = [probe.line(row, 0.25 / probe.length(row)) for row in basis]
    stiffness = np.maximum(abs(curvatures), floor)
    root = basis * np.sqrt(floor / stiffness)[:, None]
    root /= abs(root).max()
    held = np.where(free, 0.0, (root**2).sum(axis=0).max() / probe.size[free].max() ** 2)
    return Model(
        step=-(slopes / stiffness) @ basis,
        gain=float(slopes @ (slopes / stiffness)) / 2,
        firm=list(basis[abs(curvatures) > floor]),
        soft=list(basis[abs(curvatures) <= floor]),
        metric=lambda v: root.T @ (root @ v) + held * probe.size**2 * v,
    )


def equilibrate(objective: Objective, point: Point, free: Array, noise: float) -> Array:
    """A small step for each free variable, over which all have about the same curvature.

    Ruiz's scaling, with the norms of the Hessian's rows estimated from random products.
    """
    random, x = np.random.default_rng(0), point.x
    size = objective.size(x)
    widest = np.minimum(np.minimum(x - objective.lower, objective.upper - x), size + 1) * free
    steps = np.minimum(1e-6 * np.median(size) + 1e-9 * size, widest)
    for _ in range(8):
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
    return steps


def product_model(probe: Probe, free: Array) -> Model:
    """Solve for the Newton step by conjugate gradients, and look for the softest direction."""
    objective, x = probe.objective, probe.x
    if objective.function.has_gradient:
        gradient = probe.point.gradient
        steps = equilibrate(objective, probe.point, free, probe.noise)
    else:
        measure_axes(probe, free)
        assert objective.steps is not None
        gradient, steps = objective.gradient(x, probe.point.value), objective.steps * free

    def change(vector: Array) -> Array:
        reach = abs(vector).max()
        move = steps * vector / reach
        return (objective.gradient(x + move) - objective.gradient(x - move)) * steps * (reach / 2)

    # Solving for a random vector meets any negative curvature, and magnifies the smallest.
    shake = probe.random.standard_normal(x.size) * free
    unit = float(abs(change(shake)).max()) or 1.0
    softest = _solve(lambda v: change(v) / unit, shake, lambda rest, _: rest < 1e-3)
    lowest = softest.least if softest.blocked is None else _SINGULAR
    pull = -gradient * steps / unit
    newton = _solve(
        lambda v: change(v) / unit,
        pull,
        lambda rest, gain: rest / lowest <= max(gain, probe.noise / unit) / 10,
    )
    blocked = [solve.blocked for solve in (softest, newton) if solve.blocked is not None]
    directions = [softest.solution, shake, newton.solution, *blocked]
    directions = [steps * v / abs(v).max() for v in directions if v.any()]
    return Model(
        step=steps * newton.solution,
        gain=float(pull @ newton.solution) * unit / 2,
        firm=directions[: len(directions) - len(blocked)],
        soft=directions[len(directions) - len(blocked) :],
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
                least = min(least, abs(target @ solution) / (solution @ solution))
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
