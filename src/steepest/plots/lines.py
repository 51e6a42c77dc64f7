"""Fitting a line: the fit itself, and the way to it over the contours of the loss."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..base.arrays import Array
from ..base.checks import one_of
from ..calculus.names import position
from ..descent.result import GradientDescentResult, Status
from .bowl import Bowl
from .descent import MAP_SIZE
from .loss import draw_losses, ending, result_of
from .marks import draw_contours, draw_path, mark, number_label
from .style import COLOURS, INK, MUTED, PATH, TITLES, VARIANTS, Panels, label_axes, legend, panels
from .view import check_ranges, frame, in_view, until_gone, worth_showing

_MOST_DOTS = 4000  # More only blot each other out.
_WILD = 4  # Times the first loss: about twice as far from the optimum as the start.
_LOWERED = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def plot_results(
    x: Any, y: Any, result: Any, variant: str | None = None, *, ax: Panels = None
) -> Figure:
    """Draw the data with the fitted line, beside the loss at each step.

    With several features, the first panel shows predicted against actual values.

    Args:
        x: The features, as they were given to the fit.
        y: The target.
        result: What `gradient_descent` returned, or a fitted `GDRegressor`.
        variant: The variant that made the result. It sets the title and the colour.
        ax: Two axes to draw on.
    """
    run = result_of(result)
    title, colour = _identity(variant)
    if hasattr(result, "classes_"):
        raise ValueError("plot_results draws a regression. For a classifier, use plot_loss.")
    if result is run:
        features, target = numeric_table(x, y, run)
        predicted = run.theta.flat[0] + features @ run.theta.ravel()[1:]
    else:
        predicted = result.predict(x)
        features = np.asarray(x) if np.shape(x)[1] == 1 == run.theta.size - 1 else np.empty((0, 0))
        one_number = features.dtype.kind in "fiu" and features.size
        features, target = numeric_table(features if one_number else np.c_[predicted, predicted], y)

    figure, (left, right) = panels(ax, "ab", (12, 5.2))
    rows, actual = _sample(target, features[:, 0], predicted), _names(y, ["y"])[0]
    dots = "data" if len(rows) == len(target) else f"{len(rows):,} of {len(target):,} rows"
    if features.shape[1] == 1:
        rows = rows[np.argsort(features[rows, 0])]
        _draw_dots(left, features[rows, 0], target[rows], MUTED, dots)
        left.plot(features[rows, 0], predicted[rows], color=colour, lw=2.6, label="fit", gid="fit")
        # A Poisson model's curve is no line, and has no such equation.
        heading = _equation(run.theta.ravel()) if result is run else "The data and the fit"
        label_axes(left, heading, _names(x, ["x"])[0], actual)
    else:
        _draw_dots(left, target[rows], predicted[rows], colour, dots)
        ends = [target.min(), target.max()]
        left.plot(ends, ends, "--", color=MUTED, label="perfect prediction", gid="diagonal")
        label_axes(left, "Predicted against actual", f"actual {actual}", f"predicted {actual}")
    spread = np.ptp(target)
    if run.status is Status.DIVERGED and spread:
        left.set_ylim(target.min() - spread / 2, target.max() + spread / 2)
        left.set_title("The fit has diverged from the data", loc="left", fontsize=13, color=INK)
    draw_losses(right, run.history_steps, run.loss_history, color=colour)
    label_axes(right, title + ending(run), "step", run.loss_name)
    legend(left)
    return figure


def plot_optimization_path(
    x: Any,
    y: Any,
    result: Any,
    variant: str | None = None,
    *,
    feature: int | str = 0,
    ranges: Any = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw the way to a fitted line over contours of the squared error: θ₀ across and θ₁ up.

    Args:
        x: The features, as they were given to the fit.
        y: The target.
        result: What `gradient_descent` returned, or a fitted `GDRegressor`.
        variant: The variant that made the result. It sets the title and the colour.
        feature: Whose slope to show, by number or name. The picture is then a slice, with the
            other slopes at their optimum.
        ranges: A (low, high) pair for the intercept and one for the slope.
        ax: The axes to draw on.
    """
    run = result_of(result)
    title, colour = _identity(variant)
    features, target = numeric_table(x, y, run)
    index = position(feature, _names(x, run.names[1:]))
    view = None if ranges is None else check_ranges(ranges, 2)
    figure, (ax,) = panels(ax, "a", MAP_SIZE)
    bowl = Bowl.of(features, target)
    draw_ways(ax, bowl, [(run, colour, "path")], title + ending(run), index, view)
    legend(ax)
    return figure


def bowl_view(bowl: Bowl, results: Sequence[GradientDescentResult], feature: int = 0) -> Array:
    """Ranges of the intercept and one slope that hold the optimum and some runs."""
    shown = [result for result in results if result.status is not Status.DIVERGED] or results
    points = [worth_showing(result, _plane(result, feature))[0] for result in shown]
    if len(results) > 1:  # One variant's wild leaps would shrink the others to a dot.
        tame = _WILD * results[0].loss_history[0]
        points = [p[r.loss_history[: len(p)] <= tame] for p, r in zip(points, shown, strict=True)]
    heights = partial(bowl.heights, feature=feature)
    return frame(heights, np.vstack(points), bowl.optimum[[0, 1 + feature]])


def draw_ways(
    ax: Axes,
    bowl: Bowl,
    runs: Sequence[tuple[GradientDescentResult, str, str]],
    title: str,
    feature: int = 0,
    view: Array | None = None,
) -> None:
    """Draw runs from one start, each with its colour and label, on the contours of their loss."""
    results = [result for result, _, _ in runs]
    view = bowl_view(bowl, results, feature) if view is None else view
    paths = [until_gone(result, _plane(result, feature), view) for result in results]
    loss, factor = bowl.unit(results[0].loss_name)
    draw_contours(ax, view, bowl.mesh(view, feature, factor), paths)
    for path, (_, colour, label) in zip(paths, runs, strict=True):
        draw_path(ax, path, colour, label)
    mark(ax, "start", paths[0][0])
    for number, (path, (_, colour, _)) in enumerate(zip(paths, runs, strict=True)):
        if in_view(path[-1], view):
            mark(ax, "end", path[-1], colour, named=number == 0)
    mark(ax, "optimum", bowl.optimum[[0, 1 + feature]])
    ground, slope = f"Contours of {loss}", "slope"
    if len(bowl.means) > 1:
        ground = f"A slice of {loss}, other slopes at their best"
        slope = f"slope of {results[0].names[1 + feature]}"
    symbol = f"θ{feature + 1}".translate(_LOWERED)
    label_axes(ax, f"{title}\n{ground}", "θ₀ (intercept)", f"{symbol} ({slope})", grid=False)


def numeric_table(
    x: Any, y: Any, result: GradientDescentResult | None = None
) -> tuple[Array, Array]:
    """The features as columns and the target as a vector, checked against a result's size."""
    try:
        features, target = np.asarray(x, dtype=float), np.asarray(y, dtype=float).ravel()
    except (TypeError, ValueError):
        raise ValueError("This picture needs x and y as dense tables of numbers.") from None
    features = features[:, None] if features.ndim == 1 else features
    if features.ndim != 2 or not features.size or len(features) != len(target):
        raise ValueError(
            f"x must have a row for each of y's {len(target):,} values, not shape {features.shape}."
        )
    if not (np.isfinite(features).all() and np.isfinite(target).all()):
        raise ValueError("x and y must be finite, but they hold NaN or infinity.")
    if result is not None and result.theta.size != features.shape[1] + 1:
        raise ValueError(
            f"The result has {result.theta.size:,} parameters, but a line through this x has "
            f"{features.shape[1] + 1:,}."
        )
    return features, target


def _plane(result: GradientDescentResult, feature: int) -> Array:
    return result.theta_history.reshape(len(result.loss_history), -1)[:, [0, 1 + feature]]


def _identity(variant: str | None) -> tuple[str, str]:
    """The start of a title, and a colour."""
    if variant is None:
        return "", PATH
    name = one_of("variant", getattr(variant, "value", variant), VARIANTS)
    return f"{TITLES[name]} descent. ", COLOURS[name]


def _names(table: Any, otherwise: Sequence[str]) -> Sequence[str]:
    """The names of a frame's columns or of a series."""
    names = list(getattr(table, "columns", [getattr(table, "name", None)]))
    return names if all(name and isinstance(name, str) for name in names) else otherwise


def _sample(*columns: Array) -> Any:
    """The rows to draw: all of a small table, or else a fair draw and each column's extremes."""
    if len(columns[0]) <= _MOST_DOTS:
        return np.arange(len(columns[0]))
    drawn = np.random.default_rng(0).choice(len(columns[0]), _MOST_DOTS, replace=False)
    extremes = [find(column) for column in columns for find in (np.argmin, np.argmax)]
    drawn[: len(extremes)] = extremes
    return drawn


def _draw_dots(ax: Axes, across: Array, up: Array, colour: str, label: str) -> None:
    size, alpha = (26, 0.65) if len(up) < 1000 else (8, 0.35)
    ax.scatter(across, up, s=size, color=colour, alpha=alpha, linewidths=0, label=label, gid="data")


def _equation(theta: Array) -> str:
    sign = "−" if theta[1] < 0 else "+"
    return f"y = {number_label(theta[0], 5)} {sign} {number_label(abs(theta[1]), 5)} x"
