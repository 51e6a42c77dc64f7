"""Tests for what curvature cannot judge: soft directions, plateaus, endless valleys and spikes."""

import math
from collections.abc import Sequence
from itertools import islice

import numpy as np

from ..base.arrays import EPSILON, Array, Mask
from ..descent.lbfgs import Memory
from .curvature import Quadratic, are_few, dense_model
from .objective import Evaluation, Objective
from .probes import AIM, CLEAR, End, Probe, Ray
from .quasi_newton import quasi_newton

_MOST_RELEASES, _RELEASE_STEPS = 3, 40
_RELEASE_DISTANCE = 0.05  # A share of each variable's size.
# A minimum has walls at like distances. On a plateau, one is this many times as far as the other.
_LOPSIDED = 100.0
# A direction is blurred if the function rises by less than this many times its noise along it.
_BLURRED = AIM / 1e3  # A sharp stencil rises by at least five times this.
# A variable that has grown this much is pushed farther to see if its valley still falls. If the
# floor is then level and it has grown a thousandfold, it may have been led there by a slope.
_GROWN, _FARTHER, _RUN_OFF = 30.0, 1.25, 1e3
_LOST = 1e12  # After this much growth, too few digits are left to find the floor again.
_SPIKE = 1e3  # How many times a spike's noise exceeds the start's, and its walls exceed its noise.
_PINNED_ROUNDS, _PINNED_STEPS = 4, 250


def release(probe: Probe, soft: Sequence[Array], loose: Sequence[Array], floor: float) -> None:
    """Descend from places a little way along soft directions and off loose bounds.

    The way down may be a curve, or a narrow wedge, that no straight probe stays on. `probe` keeps
    the lowest place found.
    """
    moves = [move / probe.length(move) for move in soft if move.any()]
    if len(moves) > 1:
        moves = list(probe.random.standard_normal((_MOST_RELEASES, len(moves))) @ moves)
    scale = np.maximum(abs(probe.x), probe.size / 10)
    for move in [*moves, *(-move for move in moves), *loose[:_MOST_RELEASES]]:
        start = probe.objective.point(probe.x + _RELEASE_DISTANCE * move / max(abs(move) / scale))
        if not math.isnan(start.value):
            steps = quasi_newton(probe.objective, start, Memory(10), noise=probe.noise)
            for point in [start, *islice(steps, _RELEASE_STEPS)]:
                probe.note(point.x, point.value)
        if probe.lowest[1] < floor:
            return


def plateau(probe: Probe, pairs: Sequence[tuple[Ray, Ray]]) -> Array | None:
    """A direction in which the function has levelled off, as `exp(-x)` does, if there is one."""
    for pair in pairs:
        wall, level = sorted(pair, key=lambda ray: probe.length(ray.move))
        lopsided = probe.length(level.move) > max(1.0, _LOPSIDED * probe.length(wall.move))
        if lopsided and wall.end in (End.UP, End.CLIFF):
            return level.move
    objective, clear = probe.objective, CLEAR * probe.noise
    travel = probe.x - objective.start
    descended = probe.point.value < objective.first_point().value - clear
    onward = descended and np.array_equal(objective.clip(probe.x + travel), probe.x + travel)
    return (
        travel if onward and all(abs(probe.rise(k * travel)) <= clear for k in (1, 0.3)) else None
    )


def curved_plateau(probe: Probe, model: Quadratic) -> Array | None:
    """The direction of a valley whose floor is level on one side and still rises on the other."""
    objective, x = probe.objective, probe.x
    if not (len(model.soft) == 1 and model.firm and are_few(objective, x.size)):
        return None
    i, level = int(np.argmax(abs(model.soft[0]) / probe.size)), CLEAR * probe.noise
    move = model.soft[0] / model.soft[0][i] * (_FARTHER - 1) * x[i]
    if (abs(move) >= probe.room)[move != 0].any():
        return None
    low, high = sorted(
        _floor(objective.pinned(i, end[i]), end, probe.point.value + level).value
        - probe.point.value
        for end in (x + move, x - move)
    )
    # A valley of equal minima may simply end, and then its floor climbs as steeply as its walls.
    gentle = _LOPSIDED * high < min(probe.rise(move), probe.rise(-move))
    return move if low <= level and high > 10 * level and gentle else None


def spike(probe: Probe) -> bool:
    """Whether what passes for noise is the function's own shape, a few floats wide.

    A likelihood has such a spike where a variance collapses onto one observation.
    """
    if probe.noise <= 1e-6 * abs(probe.point.value):
        return False
    steep = probe.rise(1e-10 * probe.x * probe.random.random(probe.x.size)) > _SPIKE * probe.noise
    return (
        steep and probe.noise > _SPIKE * Probe(probe.objective, probe.objective.first_point()).noise
    )


def endless_valley(probe: Probe, model: Quadratic, pairs: Sequence[tuple[Ray, Ray]]) -> Mask:
    """The variables that have run off along a curved valley whose floor falls ever more gently.

    The floor is the least value with one variable pinned. `probe` notes it if it is lower.
    """
    objective, x = probe.objective, probe.x
    growth = abs(x) / objective.first_size
    blurred = [one.move for one, _ in pairs if abs(one.rise) < _BLURRED * probe.noise] + model.soft
    moves = [abs(move) / probe.size / probe.length(move) for move in blurred if move.any()]
    if not (shares := np.sum(moves, axis=0) * (growth > _GROWN)).any():
        return np.zeros(x.size, dtype=bool)
    i, level = int(np.argmax(shares)), probe.point.value + CLEAR**2 * probe.noise
    tangent = model.metric(probe.axis(i, 1.0))
    farther = objective.clip(x + (_FARTHER - 1) * x[i] * tangent / tangent[i])
    ahead = _floor(objective.pinned(i, farther[i]), farther, 2 * probe.point.value - level)
    probe.note(ahead.x, ahead.value)
    endless = growth[i] > (_RUN_OFF if ahead.value <= level else _LOST) and farther[i] != x[i]
    if endless:  # In a valley of equal minima, the floor is as low where the variable began.
        first = objective.clip(np.sign(x) * objective.first_size)[i]
        level += EPSILON**1.5 * abs(objective.first_point().value)
        endless = not _floor(objective.pinned(i, first), objective.start, level).value <= level
    return np.asarray((growth > _RUN_OFF) & endless)


def _floor(objective: Objective, x: Array, enough: float) -> Evaluation:
    """Descend from `x` for a while, or until the value is under `enough`."""
    point, metric = objective.point(x), None
    for _ in range(_PINNED_ROUNDS):
        steps = quasi_newton(objective, point, Memory(30), metric=metric)
        for point in islice(steps, _PINNED_STEPS):
            if point.value < enough:
                return point
        free = int(np.count_nonzero(objective.room(point.x)))
        if math.isnan(point.value) or not (free and are_few(objective, free)):
            break
        model = dense_model(Probe(objective, point))
        newton, metric = objective.point(point.x + model.step), model.metric
        point = newton if newton.value < point.value else point
    return point
