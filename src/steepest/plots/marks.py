"""The marks that the maps share: contours, curves, paths and their ends."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from ..descent.result import Array
from .loss import MOST_MARKERS
from .style import AMBER, CONTOUR, GROUND, INK, MUTED, literal
from .view import contour_levels

#: Keeps a label readable over contours.
HALO = [withStroke(linewidth=3, foreground="white")]


def draw_contours(
    ax: Axes, ranges: Array, x: Array, y: Array, z: Array, levels: Array | None = None
) -> None:
    """Draw shaded, labelled contours, hatch where there is no value, and fix the view."""
    levels = contour_levels(z) if levels is None else levels
    defined = np.isfinite(z)
    if levels.size:
        shades = GROUND(np.linspace(0, 1, len(levels) + 1))
        bands = [z[defined].min(), *levels, z[defined].max()]
        ax.contourf(x, y, z, bands, colors=shades)
        lines = ax.contour(x, y, z, levels, colors=CONTOUR, linewidths=0.7, linestyles="solid")
        lines.set_gid("contours")
    ax.set(xlim=ranges[0], ylim=ranges[1])
    if levels.size:
        _label_contours(ax, ranges, lines)
    if not defined.all():
        hatched = ax.contourf(x, y, ~defined, [0.5, 1.5], colors="none", hatches=["//"])
        hatched.set_edgecolor(CONTOUR)
        hatched.set_linewidth(0)
        ax.fill([], [], facecolor="none", edgecolor=CONTOUR, hatch="///", label="undefined")
    width, height = np.ptp(ranges, axis=1)
    # The views that were given one scale on both axes are drawn so, and right angles look right.
    if 1 / 2 <= width / height <= 2:
        ax.set_aspect("equal")


def _label_contours(ax: Axes, ranges: Array, lines: Any) -> None:
    """Label each level once, clear of the frame and of the other labels.

    Matplotlib's own labels cut gaps in the lines, crowd in a valley and spill over the frame.
    """
    placed = np.empty((0, 2))
    size = np.ptp(ranges, axis=1)
    for level, path in zip(lines.levels, lines.get_paths(), strict=True):
        spots = (path.vertices - ranges[:, 0]) / size
        # A label is about twice as wide as it is high.
        room = np.linalg.norm((spots[:, None] - placed) * [1, 2], axis=2).min(axis=1, initial=1)
        free = (np.abs(spots - 0.5) < [0.45, 0.47]).all(axis=1) & (room > 0.11)
        if free.any():
            # Neighbours line up where they can, and read as a scale.
            near = placed[-1] + [0.05, 0.03] if len(placed) else np.ones(2)
            best = int(np.argmin(np.where(free, np.linalg.norm(spots - near, axis=1), np.inf)))
            placed = np.vstack([placed, spots[best]])
            ax.annotate(
                number_text(level, 14),
                path.vertices[best],
                ha="center",
                va="center",
                fontsize=9,
                color=MUTED,
                path_effects=HALO,
                zorder=2.2,
                gid="level",
            ).set_in_layout(False)


def number_text(value: float, digits: int = 3) -> str:
    """A number with a true minus sign, and an exponent only where it is needed."""
    value = float(f"{value:.{digits}g}") + 0.0
    if value == 0 or 1e-4 <= abs(value) < 1e6:
        text = np.format_float_positional(value, trim="-")
    else:
        text = np.format_float_scientific(value, trim="-", exp_digits=1).replace("+", "")
    return text.replace("-", "−")


def draw_path(ax: Axes, points: Array, colour: str, label: str | None = None) -> Line2D:
    """Join the points of a run. The first steps, which are far enough apart, get dots."""
    (line,) = ax.plot(
        *points.T,
        color=colour,
        linewidth=1.7 if len(points) < 500 else 1.1,
        marker="o",
        markersize=3.8,
        markevery=slice(MOST_MARKERS),
        solid_joinstyle="round",
        label=label and literal(label),
        gid="path",
        zorder=3,
    )
    return line


def mark(ax: Axes, kind: str, point: Array, colour: str = INK, *, named: bool = True) -> Line2D:
    """Mark the "start", "end" or "optimum"."""
    marker, size, face, edge, order = {
        "start": ("o", 9, "white", INK, 5),
        "end": ("D", 6.5, colour, "white", 6),
        "optimum": ("*", 20, AMBER, INK, 4),
    }[kind]
    (line,) = ax.plot(
        *np.reshape(point, (-1, 1)),
        linestyle="none",
        marker=marker,
        markersize=size,
        markerfacecolor=face,
        markeredgecolor=edge,
        markeredgewidth=1.6 if kind == "start" else 0.9,
        label=kind if named else None,
        gid=kind,
        zorder=order,
    )
    return line


def in_view(point: Array, ranges: Array) -> bool:
    """Whether a point can be seen."""
    return bool(((ranges[:, 0] <= point) & (point <= ranges[:, 1])).all())


def draw_arrow(ax: Axes, tail: Array, vector: Array, colour: str, gid: str) -> None:
    """One arrow, in the units of the axes."""
    ax.quiver(
        *tail, *vector, color=colour, angles="xy", scale_units="xy", scale=1, width=0.009, zorder=4
    ).set_gid(gid)
