"""Answers for the first view: update rules racing on a formula."""

from functools import lru_cache
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..calculus.formula import Formula
from ..descent.loop import Regime, regime
from ..descent.result import Status, Step
from ..descent.rules import LBFGS, METHODS, Method
from ..functions.surfaces import SURFACES
from ..plots.landscape import Landscape
from ..plots.style import COLOURS, TITLES
from ..plots.trials import Trials, survey
from ..plots.view import vertical_range
from .question import Question, check_time
from .shapes import contours, listed, run_shape

_SHAPE = np.array([4, 3])  # Of the page's map.
_MAP_CELLS = 161  # About four pixels each.
# The search for a rate makes dozens of runs, so each is held to this length.
_TRIAL_STEPS = 100
_LAST_STEPS = 12  # Enough to tell a zigzag from a crawl.


def menu(_: Question) -> dict[str, Any]:
    """What there is to choose from."""
    return {
        "surfaces": [{"title": one.name, "f": one.formula} for one in SURFACES.values()],
        "rules": [{"name": n, "title": TITLES[n], "colour": COLOURS[n]} for n in METHODS],
    }


def opening(question: Question) -> dict[str, Any]:
    """A view and a start for a formula that was just chosen."""
    formula = question.formula
    named = next((one for one in SURFACES.values() if one.formula == question.text), None)
    if named is None:
        ranges, start = survey(Landscape(formula, np.ones(len(formula.variables))), check_time)
    else:
        # One scale on both axes, so that the gradient crosses the contours at right angles.
        ranges, start = np.array(named.ranges, dtype=float), np.array(named.start)
        half = _SHAPE * (np.ptp(ranges, axis=1) / _SHAPE).max() / 2
        ranges = ranges.mean(axis=1, keepdims=True) + np.outer(half, [-1, 1])
    return {
        "box": _short(ranges.T, ranges).T.ravel().tolist(),
        "start": _short(start, ranges).tolist(),
    }


def ground(question: Question) -> dict[str, Any]:
    """The contours of two variables, or the curve of one."""
    formula = question.formula
    ranges = question.ranges(len(formula.variables))
    land = Landscape(formula, ranges.mean(axis=1))
    if land.size == 2:
        return {"axes": land.labels, "frame": listed(ranges)} | contours(
            ranges, land.mesh(ranges, _MAP_CELLS)
        )
    x, heights = land.mesh(ranges)
    # The start may be dragged to any spot, so most of the curve has to be in view.
    defined = heights[np.isfinite(heights)]
    limits = vertical_range(heights, np.quantile(defined, [0.02, 0.9])) if defined.size else (-1, 1)
    return {
        "axes": [*land.labels, "f"],
        "frame": listed(np.array([ranges[0], limits])),
        "curve": listed(np.column_stack([x, heights])),
    }


def runs(question: Question) -> dict[str, Any]:
    """Each rule's run."""
    trials, rate, steps = _trials(question), question.rate, question.steps
    return {
        "runs": [
            _run(trials, name, rule, "auto" if isinstance(rule, LBFGS) else rate, steps)
            for name, rule in question.rules.items()
        ]
    }


def good_rate(question: Question) -> dict[str, Any]:
    """The rate that suits the chosen rules best."""
    rules = [rule for rule in question.rules.values() if not isinstance(rule, LBFGS)]
    return {"rate": _trials(question).good_rate(rules or ["gd"], min(question.steps, _TRIAL_STEPS))}


def _trials(question: Question) -> Trials:
    return _trials_from(question.formula, *question.start(len(question.formula.variables)))


# A slider leaves the start as it was, and often most of the runs.
@lru_cache(maxsize=4)
def _trials_from(formula: Formula, *start: float) -> Trials:
    return Trials(Landscape(formula, start), check_time)


@lru_cache(maxsize=32)
def _run(trials: Trials, name: str, rule: Method, rate: Any, most: int) -> dict[str, Any]:
    steps: list[Step] = []
    result = trials.run(rule, rate, most, steps.append)
    shape = run_shape(name, result, np.array([step.gradient for step in steps]))
    if result.status is Status.MAX_ITER:
        doing: str = regime(steps[-_LAST_STEPS:], steps[0].loss)
        if doing is Regime.SLOW and trials.goal.status is Status.UNBOUNDED:
            doing = "still falling"
        elif trials.reached_goal(result):
            doing = "nearly there"
        shape["ending"] = f"Not converged: {doing}"
    return shape


def _short(points: Array, ranges: Array) -> Any:
    """Points with no more digits than a screen can show, which keeps the address short."""
    digits = 3 - np.floor(np.log10(np.ptp(ranges, axis=1))).astype(int)
    return np.vectorize(lambda value, places: round(float(value), places))(points, digits)
