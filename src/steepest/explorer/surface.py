"""Answers for the first view: update rules racing on a formula."""

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..base.checks import one_of
from ..base.messages import count
from ..calculus.formula import Formula
from ..descent.result import GradientDescentResult, Regime, Status, Step
from ..descent.rules import METHODS, RULES, Method, Momentum, Nesterov, Rule
from ..functions.surfaces import SURFACES, Surface, find_surface
from ..plots.landscape import Landscape
from ..plots.style import COLOURS, TITLES, VARIANTS
from ..plots.trials import Trials, survey
from ..plots.view import vertical_range
from .formulas import Typed, read_formula
from .question import MOST_STEPS, Question, as_fields, check_time
from .shapes import contours, downhill, listed, run_shape

_RACERS = (*METHODS, "auto")
_WITH_RATE = {rule.name: rule for rule in RULES}
_WITH_MOMENTUM = {rule.name: rule for rule in (Momentum, Nesterov)}
_SHAPE = np.array([4, 3])  # Of the page's map.
_MAP_CELLS = 161  # About four pixels each.
# Six digits of the minimum are more than the page prints. f is then right to about twelve.
_TOL, _ARRIVED = 1e-6, 1e-11
# The search for a rate makes a dozen runs, so each is held to this length.
_TRIAL_STEPS = 250
# A start where f is undefined is moved toward the surface's own, in this many stages.
_STAGES = 25
_ROOM = 1.15  # A view that is widened to hold the start leaves this much beyond it.


def menu(_: Question) -> dict[str, Any]:
    """What there is to choose from."""
    return {
        "surfaces": [{"title": one.name, "f": one.formula} for one in SURFACES.values()],
        "rules": _RACERS,
        "without_rate": [name for name in _RACERS if name not in _WITH_RATE],
        "racers": [
            {"name": name, "title": TITLES[name], "colour": COLOURS[name]}
            for name in (*_RACERS, *VARIANTS)
        ],
    }


def scene(question: Question) -> dict[str, Any]:
    """The settings in force, and the questions for the ground and the runs."""
    typed, surface = _chosen(question)
    f, land = typed.text, Landscape(typed.formula, surface.start)
    wanted = question.start(np.array(surface.start))
    start = _defined(land, wanted)
    box = question.ranges(_holding(np.array(surface.ranges), start))
    rules = question.read("rules", _rule_names, list(surface.rules))
    momentum = question.momentum(surface.momentum)
    steps = question.whole("steps", MOST_STEPS, surface.steps)
    runs = [
        as_fields(
            f=f,
            start=start,
            steps=steps,
            racer=name,
            rate=question.rate(name) if name in _WITH_RATE else None,
            kept=question.positive(f"kept.rate.{name}"),
            momentum=momentum if name in _WITH_MOMENTUM else None,
        )
        for name in rules
    ]
    floor = None
    with suppress(ValueError):  # If this takes too long, the loss chart does without it.
        goal = _trials(typed.formula, *start).goal
        floor = goal.loss if goal.converged else None
    moved = "" if start is wanted else "f is undefined at the start you chose, so it has moved."
    return {
        "settings": as_fields(
            f=f, start=start, box=box, rules=rules, momentum=momentum, steps=steps
        ),
        "problems": question.complaints(),
        "note": f"{typed.hint} {moved}".strip(),
        "spot": listed(np.append(start, land.heights(*start[:, None]))[:2]),
        "floor": floor,
        "ground": as_fields(f=f, box=box),
        "runs": runs,
    }


def ground(question: Question) -> dict[str, Any]:
    """The contours of two variables, or the curve of one."""
    typed, surface = _chosen(question)
    ranges = question.ranges(np.array(surface.ranges))
    land = Landscape(typed.formula, surface.start)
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


def run(question: Question) -> dict[str, Any]:
    """One rule's run, at a good rate of its own unless the question has one."""
    typed, surface = _chosen(question)
    trials = _trials(typed.formula, *question.start(np.array(surface.start)))
    name, most = question.name("racer", _RACERS), question.whole("steps", MOST_STEPS, surface.steps)
    method: Method = name
    rate = None
    if name in _WITH_MOMENTUM:
        method = _WITH_MOMENTUM[name](question.momentum(surface.momentum))
    elif name in _WITH_RATE:
        method = _WITH_RATE[name]()
    if isinstance(method, Rule):
        given, kept = question.rate(name), question.positive("kept")
        result, steps = _run_of_rule(trials, method, most, given, kept)
        rate = result.learning_rate
    else:
        result, steps = _run_with_steps(trials, method, "auto", most)
    gradients = np.array([step.gradient for step in steps])
    moves = np.diff(result.theta_history, axis=0)
    if isinstance(method, Rule) and rate:
        moves = -rate * _without_velocity(method, gradients[:-1])
    shape = run_shape(result, gradients, downhill(moves, gradients))
    rest = "what the rule remembers"
    if isinstance(method, Rule) and method.normalised:
        rest += ", and its own scale for each variable"
    return shape | {"name": name, "rate": rate, "rest": rest} | _closer_look(trials, result)


def _run_of_rule(
    trials: Trials, rule: Rule, most: int, given: float | None, kept: float | None
) -> tuple[GradientDescentResult, list[Step]]:
    """At the user's rate, or at our earlier choice unless that now runs wild, or at a good one."""
    if rate := given or kept:
        result, steps = _run_with_steps(trials, rule, rate, most)
        if given or not trials.is_wild(result):
            return result, steps
    return _run_with_steps(trials, rule, _good_rate(trials, rule, min(most, _TRIAL_STEPS)), most)


def _run_with_steps(
    trials: Trials, method: Method, rate: float | str, most: int
) -> tuple[GradientDescentResult, list[Step]]:
    steps: list[Step] = []
    return trials.run(method, rate, most, steps.append), steps


def _closer_look(trials: Trials, result: GradientDescentResult) -> dict[str, str]:
    """A truer ending, where the ground shows more than the path does."""
    steps = count(result.iterations, "step")
    if result.status is Status.SADDLE:
        return {"ending": f"Stuck at {trials.level_spot(result)} after {steps}"}
    outlook = result.outlook
    if outlook and outlook.regime is Regime.SADDLE:
        return {"detail": "The path leads to a level spot that is no minimum."}
    adrift = outlook and outlook.regime in (Regime.SLOW, Regime.FALLING) and not outlook.steps_to_go
    if adrift and not trials.ahead(result).has_minimum:
        return {
            "ending": f"Still falling after {steps}",
            "detail": "A search finds no minimum ahead.",
        }
    return {}


def _without_velocity(rule: Rule, gradients: Array) -> Array:
    """The direction that a rule would take at each step, had it forgotten where it was going."""
    settings, sizes, directions = rule.settings, 0.0, np.empty_like(gradients)
    with np.errstate(all="ignore"):
        for i, gradient in enumerate(gradients):
            directions[i], _, sizes = rule.update(gradient, 0.0, sizes, i + 1, settings)
    return directions


def _chosen(question: Question) -> tuple[Typed, Surface]:
    """The formula with its opening settings. While it is faulty, the last good one stands in."""

    def parse(text: str) -> tuple[Typed, Surface]:
        typed = read_formula(text)
        return typed, _opening(typed)

    return question.read("f", parse, question.read("shown", parse, parse("bowl")))


@lru_cache(maxsize=32)
def _opening(typed: Typed) -> Surface:
    named = find_surface(typed.text)
    if named is None:
        land = Landscape(typed.formula, np.ones(len(typed.formula.variables)))
        ranges, start = survey(land, check_time)
        named = Surface("", typed.text, tuple(_short(start, ranges)), ())
    else:
        # One scale on both axes, so that the gradient crosses the contours at right angles.
        ranges = np.array(named.ranges, dtype=float)
        half = _SHAPE * (np.ptp(ranges, axis=1) / _SHAPE).max() / 2
        ranges = ranges.mean(axis=1, keepdims=True) + np.outer(half, [-1, 1])
    return replace(named, ranges=tuple(map(tuple, _short(ranges.T, ranges).T)))


def _defined(land: Landscape, wanted: Array) -> Array:
    """The start that is wanted, or else the first place with a value on the way to the land's."""
    way = np.linspace(wanted, land.point, _STAGES)
    first = int(np.isfinite(land.heights(*way.T)).argmax())
    return way[first] if first else wanted


def _holding(ranges: Array, point: Array) -> Array:
    """A view, widened about its middle if it does not hold a point."""
    middle, half = ranges.mean(axis=1), np.ptp(ranges, axis=1) / 2
    excess = float((np.abs(point - middle) / half).max())
    if excess <= 1:
        return ranges
    wider = middle[:, None] + np.outer(_ROOM * excess * half, [-1, 1])
    return _short(wider.T, wider).T


def _rule_names(text: str) -> list[str]:
    names = [] if text == "none" else [one_of("rule", name, _RACERS) for name in text.split(",")]
    return [name for name in _RACERS if name in names]


# A slider leaves the start as it was.
@lru_cache(maxsize=4)
def _trials(formula: Formula, *start: float) -> Trials:
    return Trials(Landscape(formula, start), check_time, _TOL, _ARRIVED)


@lru_cache(maxsize=32)
def _good_rate(trials: Trials, rule: Rule, steps: int) -> float:
    return trials.good_rate(rule, steps)


def _short(points: Array, ranges: Array) -> Array:
    """Points with no more digits than a screen can show, which keeps the address short."""
    digits = 3 - np.floor(np.log10(np.ptp(ranges, axis=1))).astype(int)
    short: Array = np.vectorize(lambda value, places: round(float(value), places))(points, digits)
    return short
