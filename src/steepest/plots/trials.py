"""Trial descents that find what is worth drawing: telling rates, and the ground with the minima."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from ..descent.loop import Regime
from ..descent.result import Array, GradientDescentResult, Status
from ..descent.rules import Method
from ..functions.objective import Objective
from ..functions.run import run
from .landscape import Landscape
from .view import frame

GOOD = "good"
# To the eye, a run has arrived once this share of the whole drop in f is left.
_ARRIVED = 1e-3
# Fewer steps than this show nothing of the way, so they earn a rate no credit.
_FEWEST_STEPS = 6
# Multiples of the rate that the library would choose. On a parabola, neighbours at 1.8 and 2.14
# lie on either side of the edge of stability.
_LADDER = 0.9 * 2.0 ** (np.arange(-16, 49) / 4)
# Step budgets, tried in turn until some rate arrives.
_BUDGETS = (30, 300, 3000)
# Where to look for a function's minima: off the axes and diagonals, where symmetric functions
# have their saddles and poles, and at other scales if it is undefined there.
_CORNERS = ((1.3, -1.1), (0.8, -0.9))
_SCALES = (1, 0.3, 4, 0.03, 20, 200, 1e4, 1e6)


@dataclass(frozen=True)
class Trials:
    """Descents from the start of one objective. None of them warns."""

    objective: Objective

    def run(self, method: Method, rate: Any, steps: int, **more: Any) -> GradientDescentResult:
        """One descent, which leaves no trace on the next."""
        return run(copy(self.objective), method=method, learning_rate=rate, max_iter=steps, **more)

    @cached_property
    def goal(self) -> GradientDescentResult:
        """Where the automatic method gets to."""
        return self.run("auto", "auto", 200)

    def good_rate(self, methods: Sequence[Method], steps: int) -> float:
        """The rate at which these rules, taken together, arrive soonest."""
        if self.goal.status is Status.UNBOUNDED or self.goal.iterations == 0:
            return min(self._ladder(method)[12] for method in methods)
        ladder = min(self._ladder(method) for method in methods)
        best, lowest = ladder[0], np.inf
        for rate in ladder[::2]:
            results = [self.run(method, rate, steps) for method in methods]
            if any(result.status is Status.DIVERGED for result in results):
                break
            if (delay := sum(self._delay(result, steps) for result in results)) < lowest:
                best, lowest = rate, delay
        return best

    def telling_rates(self) -> tuple[list[float], int]:
        """Rates that are too slow, good, oscillating and diverging, and the steps that show it.

        A function may have no rate of some kind. The nearest thing then takes its place.
        """
        steps, climb = _BUDGETS[0], self._climb(self._ladder("gd"), _BUDGETS[0])
        *stable, wild = climb
        if self.goal.status is Status.UNBOUNDED or not stable:
            return list(climb)[:13:4], steps
        tried = {rate: climb[rate] for rate in stable}
        for steps in _BUDGETS:
            if steps > _BUDGETS[0]:
                calm = [rate for rate in stable if not _oscillates(climb[rate])] or stable
                tried = self._climb(calm[-3:], steps)
            good = min(tried, key=lambda r: (_oscillates(tried[r]), self._delay(tried[r], steps)))
            if self.behaviour(tried[good]) == GOOD:
                break
        swinging = [rate for rate in stable if rate > good and _oscillates(climb[rate])]
        swing = swinging[0] if swinging else _round(np.sqrt(good * wild))
        return [_round(good / 20), good, swing, wild], steps

    def behaviour(self, result: GradientDescentResult) -> str:
        """What a rate did, in a word or two."""
        if result.status is Status.DIVERGED:
            return Regime.DIVERGING
        if result.status is Status.UNBOUNDED:
            return "running away"
        if _oscillates(result):
            return Regime.OSCILLATING
        if result.loss > result.loss_history[0]:
            return "overshooting"
        if result.status is Status.SADDLE:
            return "stuck at a saddle"
        if self.goal.status is Status.UNBOUNDED and not result.converged:
            return "still falling"
        return GOOD if result.converged or self._left(result)[-1] <= _ARRIVED else Regime.SLOW

    def _ladder(self, method: Method) -> list[float]:
        chosen = self.run(method, "auto", 1).learning_rate or 1.0
        return [_round(chosen * rung) for rung in _LADDER]

    def _climb(self, rates: Iterable[float], steps: int) -> dict[float, GradientDescentResult]:
        """Plain descent at rising rates, up to the first that goes wild."""
        results = {}
        for rate in rates:
            result = results[rate] = self.run("gd", rate, steps)
            if result.status is Status.DIVERGED or result.loss > result.loss_history[0]:
                break
        return results

    def _left(self, result: GradientDescentResult) -> Array:
        """The share of the drop to the goal that is left at each step."""
        drop = result.loss_history[0] - self.goal.loss
        with np.errstate(over="ignore"):
            return (result.loss_history - self.goal.loss) / (drop if drop > 0 else np.inf)

    def _delay(self, result: GradientDescentResult, steps: int) -> float:
        """The steps until a run arrived for good, or more than all of them if it never did."""
        away = np.abs(self._left(result))
        if away[-1] > _ARRIVED:
            return float(steps * (1 + np.log10(away[-3:].max() / _ARRIVED)))
        return float(result.history_steps[away > _ARRIVED].max(initial=_FEWEST_STEPS))


def _round(rate: float) -> float:
    return float(f"{rate:.2g}")


def _oscillates(result: GradientDescentResult) -> bool:
    """Whether the path turns sharply back several times, on steps long enough to see."""
    moves = np.diff(result.theta_history, axis=0)
    moves = moves / (np.abs(moves).max(initial=0) or 1)
    lengths = np.linalg.norm(moves, axis=1)
    reversed_ = (moves[:-1] * moves[1:]).sum(axis=1) < 0
    return int((reversed_ & (lengths[1:] > 0.1)).sum()) >= 4


def survey(land: Landscape) -> tuple[Array, Array]:
    """A view of the minima that lie nearest the origin, and a start from which to reach one."""
    for scale in _SCALES:
        corners = scale * np.array(list(product(*_CORNERS[: land.size])))
        starts = corners[np.isfinite(land.heights(*corners.T))]
        if len(starts):
            break
    else:
        raise ValueError("The function is undefined at every point that was tried.")
    goals = [Trials(land.objective_from(start)).goal for start in starts]
    minima = np.array([goal.theta for goal in goals if goal.converged]).reshape(-1, land.size)
    if len(minima):
        # A descent that ran far along a periodic or flat function says nothing of its shape.
        distance = np.abs(minima).max(axis=1)
        minima = minima[distance <= 4 * max(distance.min(), scale)]
        points = np.vstack([2 * starts, minima, minima + (minima - starts.mean(axis=0)) / 2])
    else:
        points = 2 * starts
    if len(starts) < len(corners):  # Show the edge of the domain too.
        points = np.vstack([points, corners / 4])
    view = frame(land.heights, points, (points.min(axis=0) + points.max(axis=0)) / 2)
    # The highest of a few spots well inside the view has the longest way down.
    shares = np.array(list(product(*[(0.14, 0.36, 0.67, 0.88), (0.83, 0.2)][: land.size])))
    spots = view[:, 0] + shares * np.ptp(view, axis=1)
    heights = land.heights(*spots.T)
    return view, spots[np.nanargmax(heights)] if np.isfinite(heights).any() else starts[0]
