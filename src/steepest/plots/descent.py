"""A descent on the function that it descends."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ..base.arrays import Array
from ..descent.result import GradientDescentResult
from .landscape import Landscape
from .levels import check_levels, contour_levels
from .loss import ending, result_of
from .marks import draw_contours, draw_path, mark, name_undefined, number_label
from .style import (
    CONTOUR,
    GROUND,
    INK,
    MUTED,
    PATH,
    RELIEF,
    SERIES,
    label_axes,
    legend,
    literal,
    panels,
)
from .view import check_ranges, frame, in_view, until_gone, vertical_range, worth_showing

#: Inches for a figure with one map.
MAP_SIZE = (7.4, 6.5)
_FACETS = 60  # Each side of a 3-D surface. Matplotlib sorts and draws facets one by one.


def plot_descent(
    f: Any,
    result: GradientDescentResult | Sequence[GradientDescentResult],
    *,
    surface: bool = False,
    plane: Sequence[int | str] | None = None,
    ranges: Any = None,
    levels: Sequence[float] | None = None,
    args: tuple[Any, ...] = (),
    ax: Axes | None = None,
) -> Figure:
    """Draw a run's steps on the curve of one variable, or on the contours of two.

    Args:
        f: The function, as it was given to `minimize` or `maximize`.
        result: What that call returned, or a list of several runs on this function.
        surface: Draw two variables as a 3-D surface. So does a 3-D `ax`.
        plane: The two variables to show, by name or number; the first two by default. Any
            others are held where the run ended.
        ranges: A (low, high) pair for each shown variable, in place of the path's surroundings.
        levels: The heights of the contours. By default they spread evenly over the view, so that
            their spacing says nothing of the slope.
        args: Extra arguments for `f`.
        ax: The axes to draw on.
    """
    results = list(map(result_of, result if isinstance(result, Sequence) and result else [result]))
    land = Landscape.of_run(f, results[0], plane, args)
    view = view_of(land, results) if ranges is None else check_ranges(ranges, land.size)
    surface = surface or getattr(ax, "name", None) == "3d"
    if surface and land.size != 2:
        raise ValueError("A 3-D surface needs a function of at least two variables.")
    if surface and len(results) > 1:
        raise ValueError("A 3-D surface shows one run.")
    heights = None if levels is None else check_levels(levels)
    if surface and ax is not None and getattr(ax, "name", None) != "3d":
        raise ValueError("A 3-D surface needs an ax that was made with projection='3d'.")
    figure, (ax,) = panels(ax, "a", MAP_SIZE, projection="3d" if surface else None)
    title = f"{land.title}\n{ending(results[0])}"
    if surface:
        _draw_surface(ax, land, view, results[0], title, heights)
    elif len(results) == 1:
        draw_ground(ax, land, view, results, title, heights)
        draw_run(ax, land, results[0], PATH, "path")
    else:
        draw_ground(ax, land, view, results, land.title, heights)
        for run, colour in zip(results, cycle(SERIES)):
            status = "" if run.converged else f", {run.status}"
            label = f"to f = {number_label(run.loss)}{status}"
            draw_run(ax, land, run, colour, label, named=run is results[-1])
    legend(ax)
    return figure


def view_of(
    land: Landscape, results: Sequence[GradientDescentResult], shape: float = 4 / 3
) -> Array:
    """Ranges that hold some runs, about the end of the one that got lowest."""
    shown = [worth_showing(result, land.project(result)) for result in results]
    focus = shown[int(np.argmin([result.loss for result in results]))][1]
    return frame(land.heights, np.vstack([points for points, _ in shown]), focus, shape)


def trace(land: Landscape, result: GradientDescentResult) -> Array:
    """A run in the coordinates of its picture: (x, f) on a curve and (x, y) on a map."""
    points = land.project(result)
    return points if land.size == 2 else np.column_stack([points, result.loss_history])


def draw_ground(
    ax: Axes,
    land: Landscape,
    view: Array,
    results: Sequence[GradientDescentResult],
    title: str,
    levels: Array | None = None,
) -> None:
    """Draw the function as a curve or as contours, and fix the view to suit the runs."""
    if land.size == 2:
        paths = [until_gone(result, land.project(result), view) for result in results]
        mesh = land.mesh(view)
        draw_contours(ax, view, mesh if levels is None else (*mesh, levels), paths, land.hatching)
        label_axes(ax, title, *land.labels, grid=False)
        return
    x, heights = land.mesh(view)
    points = np.vstack([trace(land, result) for result in results])
    seen = (view[0, 0] <= points[:, 0]) & (points[:, 0] <= view[0, 1])
    low, high = vertical_range(heights, points[seen, 1])
    ax.set(xlim=view[0], ylim=(low, high))
    ax.plot(x, heights, color=MUTED, linewidth=2, gid="curve")
    ax.fill_between(x, low, np.clip(heights, low, high), color=GROUND(0.0), alpha=0.3, linewidth=0)
    if (undefined := np.isnan(heights)).any():
        ax.fill_between(x, low, high, undefined, fc="none", ec=CONTOUR, hatch="//", linewidth=0)
        name_undefined(ax, land.hatching)
    label_axes(ax, title, land.labels[0], "f")


def draw_run(
    ax: Axes,
    land: Landscape,
    result: GradientDescentResult,
    colour: str,
    label: str | None,
    *,
    named: bool = True,
) -> Line2D:
    """Draw a path and its ends on the ground. `named` puts the ends in the legend."""
    points, view = trace(land, result), np.array([ax.get_xlim(), ax.get_ylim()])
    line = draw_path(ax, until_gone(result, points, view), colour, label)
    mark(ax, "start", points[0], named=named)
    if in_view(points[-1], view):
        mark(ax, "end", points[-1], colour, named=named)
    return line


def _draw_surface(
    ax: Any,
    land: Landscape,
    view: Array,
    result: GradientDescentResult,
    title: str,
    levels: Array | None,
) -> None:
    x, y, z = land.mesh(view, _FACETS)
    points = land.project(result)
    points = np.column_stack([points, land.heights(*points.T)])
    # 3-D axes do not clip, so what is out of view has to be left out.
    points[~in_view(points[:, :2], view)] = np.nan
    ax.computed_zorder = False  # The path lies on the surface, and would flicker through it.
    ax.plot_surface(x, y, z, rstride=1, cstride=1, cmap=RELIEF, antialiased=False, zorder=1)
    levels = contour_levels(z) if levels is None else levels
    if levels.size:
        ax.contour(x, y, z, levels, colors=MUTED, linewidths=0.6, linestyles="solid", zorder=2)
    draw_path(ax, points, PATH, "path")
    mark(ax, "start", points[0])
    if np.isfinite(points[-1]).all():
        mark(ax, "end", points[-1], PATH)
    ax.set(xlim=view[0], ylim=view[1])
    # Look from across the valley, so that the slope under the start faces the reader.
    across = (view.mean(axis=1) - land.project(result)[0]) / np.ptp(view, axis=1)
    ax.view_init(elev=36, azim=90 * np.floor(np.arctan2(*across[::-1]) / (np.pi / 2)) + 65)
    ax.set_box_aspect((4, 4, 2.6))
    ax.set_title(literal(title), loc="left", fontsize=13, color=INK)
    for axis, label in zip((ax.xaxis, ax.yaxis, ax.zaxis), (*land.labels, "f"), strict=True):
        axis.set_label_text(literal(label), fontsize=12, color=INK)
        axis.set_major_locator(MaxNLocator(5))
        axis.set_pane_color("none")
        axis.line.set_color(CONTOUR)
    ax.tick_params(labelcolor=MUTED, labelsize=10)
    ax.grid(visible=False)
