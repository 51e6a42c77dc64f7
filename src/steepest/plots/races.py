"""Several descents from one start: at different rates, and under different rules."""

from collections.abc import Sequence
from string import ascii_lowercase
from textwrap import wrap
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..base.checks import number, one_of, whole_number
from ..descent.result import GradientDescentResult, Regime, Status
from ..descent.rules import LBFGS, METHODS, RULES, Method, Rule
from .descent import draw_ground, draw_run, view_of
from .landscape import Landscape
from .loss import draw_losses, stay_near_start
from .marks import number_label
from .style import BLUE, COLOURS, INK, TITLES, Panels, label_axes, legend, literal, panels
from .trials import Trials
from .view import check_ranges

_MOST_RUNS = 12  # More panels or paths than this cannot be told apart on a slide.
_DASHES: tuple[Any, ...] = ("-", "--", ":", "-.")


def compare_learning_rates(
    f: Any,
    start: Any,
    rates: Sequence[float] | None = None,
    *,
    max_iter: int | None = None,
    ranges: Any = None,
    args: tuple[Any, ...] = (),
    ax: Panels = None,
) -> Figure:
    """Draw plain descent at several rates, each in a panel that is named for what happened.

    Args:
        f: A formula or a function, as for `minimize`.
        start: Where every run starts.
        rates: By default, four that are found by trial: too slow, good, oscillating and diverging.
        max_iter: The most steps of each run. By default, enough for a good rate to arrive.
        ranges: As for `plot_descent`.
        args: Extra arguments for `f`.
        ax: Axes to draw on, one for each rate.
    """
    given = None if rates is None else [number("Each rate", r) for r in _several("rates", rates)]
    land = Landscape(f, start, args=args)
    trials = Trials(land)
    if not land.objective.first_point().gradient.any():
        raise ValueError("The gradient is zero at the start, so no rate moves. Start elsewhere.")
    tried, steps = trials.telling_rates()
    steps = steps if max_iter is None else whole_number("max_iter", max_iter)
    results = [trials.run("gd", rate, steps) for rate in given or tried]
    columns = 2 if len(results) == 4 else 3
    rows = wrap(ascii_lowercase[: len(results)], columns)
    plan = ";".join(row.ljust(len(rows[0]), ".") for row in rows)
    figure, axes = panels(ax, plan, (5.6 * len(rows[0]), 4 * len(rows) + 1))

    names = [trials.behaviour(result) for result in results]
    orderly = [r for r, name in zip(results, names, strict=True) if name != Regime.DIVERGING]
    if trials.goal.converged:
        orderly.append(trials.goal)
    land = land.through(min(orderly or results, key=lambda result: result.loss))
    for panel, result, name in zip(axes, results, names, strict=True):
        # The orderly runs share a view. One that flies off widens its own.
        shown = [*orderly, result]
        view = view_of(land, shown) if ranges is None else check_ranges(ranges, land.size)
        rate = number_label(result.learning_rate or 0, 6)
        draw_ground(panel, land, view, shown, f"{name.capitalize()}: rate {rate}\n{_end(result)}")
        draw_run(panel, land, result, BLUE, None)
    if ax is None:
        legend(axes[0], whole_figure=True)
        figure.suptitle(literal(land.title), fontsize=15, color=INK)
    return figure


def compare_methods(
    f: Any,
    start: Any,
    methods: Sequence[Method] | None = None,
    *,
    learning_rate: Any = "auto",
    max_iter: int = 100,
    ranges: Any = None,
    args: tuple[Any, ...] = (),
    ax: Panels = None,
) -> Figure:
    """Race update rules from one start: their paths, beside the value of `f` at each step.

    Args:
        f: A formula or a function, as for `minimize`.
        start: Where every run starts.
        methods: Names or rule objects. By default, the six rules that take a rate.
        learning_rate: One rate or schedule for all. By default each gets a good one by trial.
        max_iter: The most steps of each run.
        ranges: As for `plot_descent`.
        args: Extra arguments for `f`.
        ax: Two axes to draw on.
    """
    listed = [rule.name for rule in RULES] if methods is None else _several("methods", methods)
    names = [
        m.name if isinstance(m, Rule | LBFGS) else one_of("method", m, ["auto", *METHODS])
        for m in listed
    ]
    land = Landscape(f, start, args=args)
    trials, steps = Trials(land), whole_number("max_iter", max_iter)
    results = []
    for method, name in zip(listed, names, strict=True):
        rate = "auto" if name in ("auto", LBFGS.name) else learning_rate
        if name not in ("auto", LBFGS.name) and learning_rate == "auto":
            rate = trials.good_rate(method, steps)
        results.append(trials.run(method, rate, steps))

    land = land.through(min(results, key=lambda result: result.loss))
    orderly = [result for result in results if result.status is not Status.DIVERGED]
    # Measured from the lowest value known, the last digits of each approach show.
    floor = (
        min(r.loss_history.min() for r in (trials.goal, *results)) if trials.goal.converged else 0
    )
    shown = [*orderly, trials.goal] if orderly and trials.goal.converged else orderly or results
    view = view_of(land, shown) if ranges is None else check_ranges(ranges, land.size)
    figure, (left, right) = panels(ax, "aaabb", (12.6, 6.6))
    draw_ground(left, land, view, orderly or results, land.title)
    for i, (method, name, result) in enumerate(zip(listed, names, results, strict=True)):
        label = TITLES[name] if isinstance(method, str) else repr(method)
        if result.learning_rate is not None:
            label += f", rate {number_label(result.learning_rate, 6)}"
        if result.status is Status.DIVERGED:
            label += ": diverged"
        path = draw_run(left, land, result, COLOURS[name], label, named=i == len(results) - 1)
        above = result.loss_history - floor
        curve = draw_losses(right, result.history_steps, above, color=COLOURS[name], label=label)
        for line in (path, curve):
            line.set_linestyle(_DASHES[names[:i].count(name) % len(_DASHES)])
    if orderly:
        stay_near_start(right, above[0])
    height = "f above the lowest found" if trials.goal.converged else "f"
    label_axes(right, "The height at each step", "step", height)
    across = 5 if len(results) < 4 else 4  # Three rules, the start and the end fit one row.
    legend(left, across if ax is None else 2, whole_figure=ax is None)
    return figure


def _several(name: str, values: Any) -> list[Any]:
    listed = list(values) if np.iterable(values) and not isinstance(values, str) else [values]
    if not 1 <= len(listed) <= _MOST_RUNS:
        raise ValueError(f"{name} must hold from 1 to {_MOST_RUNS} entries, not {len(listed):,}.")
    return listed


def _end(result: GradientDescentResult) -> str:
    return f"f = {number_label(result.loss)} at step {result.iterations:,}"
