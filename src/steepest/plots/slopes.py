"""The gradient as a picture: over a region, and in every direction from one point."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..base.arrays import Array
from .descent import MAP_SIZE
from .landscape import Landscape
from .marks import HALO, draw_arrow, draw_contours, mark, number_label
from .style import (
    BLUE,
    CONTOUR,
    GREEN,
    INK,
    MUTED,
    ORANGE,
    PATH,
    Panels,
    label_axes,
    legend,
    literal,
    panels,
)
from .trials import survey
from .view import check_ranges

_ARROWS = 17  # Along the longer side.
# The arrow of this rank fills its cell. A few steep spots then do not shrink all the others.
_FULL_ARROW = 0.9
# Near a pole an arrow would cross the map, so one longer than this many cells is left out.
_LONGEST_ARROW = 2.5


def plot_gradient_field(f: Any, *, ranges: Any = None, ax: Axes | None = None) -> Figure:
    """Draw the gradient of a function of two variables as arrows over its contours.

    The arrows point uphill and share one scale. So do the axes, which keeps each arrow at a true
    right angle to its contour.

    Args:
        f: A formula, or a function of an array of two numbers.
        ranges: A (low, high) pair for each variable. By default, the origin and the minima near it.
        ax: The axes to draw on.
    """
    land = Landscape.of_two(f, [1.0, 1.0])
    view = survey(land)[0] if ranges is None else check_ranges(ranges, 2)
    cell = np.ptp(view, axis=1).max() / _ARROWS
    counts = np.maximum(np.round(np.ptp(view, axis=1) / cell).astype(int), 1)
    ticks = (np.linspace(a, b, 2 * n + 1)[1::2] for (a, b), n in zip(view, counts, strict=True))
    tails = np.column_stack([axis.ravel() for axis in np.meshgrid(*ticks)])
    slopes = np.array([land.gradient(tail) for tail in tails])
    lengths = np.hypot(*slopes.T)
    if not np.isfinite(lengths).any():
        raise ValueError("The function has no gradient anywhere in view. Set other ranges.")
    moving = lengths[np.isfinite(lengths) & (lengths > 0)]
    full = 1.0
    if moving.size:
        # On a plateau most arrows vanish, and the few on its slopes have to set the scale.
        full = np.quantile(moving, _FULL_ARROW)
        full = max(full, np.quantile(moving, 0.98) / 1.5)
    shown = lengths <= _LONGEST_ARROW * full

    figure, (ax,) = panels(ax, "a", MAP_SIZE)
    draw_contours(ax, view, land.mesh(view))
    ax.set_aspect("equal")
    middles = tails + slopes * cell / full / 2
    for text in ax.texts:  # An arrow gives way to a contour's label.
        shown &= np.hypot(*((middles - text.get_position()) / [0.6, 0.5]).T) > cell
    arrows = ax.quiver(
        *tails[shown].T,
        *slopes[shown].T,
        color=PATH,
        angles="xy",
        scale_units="xy",
        scale=full / cell,
        width=0.0038,
        zorder=2.1,
        gid="gradient",
    )
    key = float(f"{full:.1g}")
    font = {"size": 10.5}
    label = f"slope {number_label(key)}"
    ax.quiverkey(arrows, 0.93, 1.035, key, label, labelpos="W", labelcolor=INK, fontproperties=font)
    label_axes(ax, f"{land.title}\nThe gradient points uphill", *land.labels, grid=False)
    legend(ax)
    return figure


def plot_directional_derivative(f: Any, at: Any, *, ax: Panels = None) -> Figure:
    """Draw the slope of a function of two variables in every direction from a point.

    One panel shows the gradient and its two parts on the contours. The other turns through a full
    circle: the slope is the partial derivatives at 0° and 90°, and greatest along the gradient.

    Args:
        f: A formula or a function of two variables.
        at: The point, in the form that `f` takes.
        ax: Two axes to draw on.
    """
    land = Landscape.of_two(f, at)
    gradient = land.gradient(land.point)
    if not np.isfinite(gradient).all():
        raise ValueError(f"The function has no finite gradient at {at!r}.")
    figure, (left, right) = panels(ax, "ab", (12, 5.6))
    _draw_compass(left, land, gradient)
    _draw_wave(right, land, gradient)
    return figure


def _draw_compass(ax: Axes, land: Landscape, gradient: Array) -> None:
    point, norm = land.point, float(np.hypot(*gradient))
    half = _reach(land, gradient)
    view = np.column_stack([point - half * np.array([1.2, 1]), point + half * np.array([1.2, 1])])
    arrow = gradient / (norm or 1) * 0.72 * half
    tips = 1.2 * arrow * np.array([[-1, -1], [1, 1], [1, 0], [0, 0], [0, 1]])
    draw_contours(ax, view, land.mesh(view), [point + tips])
    if norm:
        ax.plot(*(point + arrow * [[1, 0], [1, 1], [0, 1]]).T, ":", color=MUTED, linewidth=1.2)
        draw_arrow(ax, point, arrow * [1, 0], BLUE, "partial")
        draw_arrow(ax, point, arrow * [0, 1], GREEN, "partial")
        draw_arrow(ax, point, arrow, PATH, "gradient")
        draw_arrow(ax, point, -arrow, ORANGE, "descent")
        for sign, text, colour in ((1, "∇f", PATH), (-1, "−∇f", ORANGE)):
            x, y = point + sign * 1.14 * arrow
            ax.text(x, y, text, color=colour, size=14, ha="center", va="center", path_effects=HALO)
    mark(ax, "start", point, named=False)
    where = ", ".join(number_label(value, 6) for value in point)
    label_axes(ax, f"{land.title}\nThe gradient at ({where})", *land.labels, grid=False)


def _reach(land: Landscape, gradient: Array) -> float:
    """About how far from the point the gradient stays a fair guide."""
    half = max(float(np.abs(land.point).max()), 1.0)
    norm = float(np.hypot(*gradient))
    for _ in range(20 if norm else 0):
        probes = land.point + half * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
        changes = np.array([np.hypot(*(land.gradient(probe) - gradient)) for probe in probes])
        if (changes <= 1.5 * norm).all():
            break
        half /= 2
    return half


def _draw_wave(ax: Axes, land: Landscape, gradient: Array) -> None:
    degrees = np.linspace(0, 360, 361)
    slopes = gradient @ [np.cos(np.radians(degrees)), np.sin(np.radians(degrees))]
    ax.axhline(0, color=MUTED, linewidth=0.8)
    ax.plot(degrees, slopes, color=INK, linewidth=2, gid="slopes")
    norm, uphill = np.hypot(*gradient), np.degrees(np.arctan2(*gradient[::-1])) % 360
    spots = [
        (0, gradient[0], BLUE, "s", f"∂f/∂{land.labels[0]} ="),
        (90, gradient[1], GREEN, "s", f"∂f/∂{land.labels[1]} ="),
        (uphill, norm, PATH, "^", "along ∇f, steepest up:"),
        ((uphill + 180) % 360, -norm, ORANGE, "v", "along −∇f, steepest down:"),
    ]
    for angle, slope, colour, marker, name in spots if norm else spots[:2]:
        label = literal(f"{name} {number_label(slope)}")
        ax.vlines(angle, 0, slope, color=colour, linewidth=1.5)
        ax.plot(angle, slope, marker, color=colour, ms=10, mec="white", label=label, gid="spot")
    ax.set_xticks(range(0, 361, 45), [f"{angle}°" for angle in range(0, 361, 45)])
    if norm:
        from_gradient = ax.secondary_xaxis("top")
        turns = [0, 90, 180, -90]
        from_gradient.set_xticks(
            (uphill + np.array(turns)) % 360, [f"φ = {abs(t)}°" for t in turns]
        )
        from_gradient.tick_params(color=CONTOUR, labelcolor=PATH, labelsize=10.5)
        from_gradient.spines[:].set_color(CONTOUR)
    ax.set_ylim(np.array([-1.12, 1.12]) * (norm or 1))
    title = (
        "The slope in each direction, at the angle φ to ∇f"
        if norm
        else "The slope is zero in every direction"
    )
    label_axes(ax, title, f"direction, anticlockwise from the {land.labels[0]} axis", "slope")
    legend(ax, 2)
