"""The marks that the maps share: contours, curves, paths and their ends."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from ..base.arrays import Array
from .levels import contour_levels, label_spots
from .loss import MOST_MARKERS
from .style import AMBER, CONTOUR, GROUND, INK, MUTED, literal

#: Keeps a label readable over contours.
HALO = [withStroke(linewidth=3, foreground="white")]


def draw_contours(
    ax: Axes,
    ranges: Array,
    mesh: Sequence[Array],
    paths: Sequence[Array] = (),
    hatching: str = "undefined",
) -> None:
    """Draw shaded contours with labels clear of the paths, and fix the view.

    The mesh is x, y and heights, and then the levels if it has its own. `hatching` names the
    places that have no height.
    """
    x, y, z, *given = mesh
    levels = given[0] if given else contour_levels(z)
    defined = np.isfinite(z)
    if levels.size:
        bands = [min(z[defined].min(), np.nextafter(levels[0], -np.inf)), *levels, np.inf]
        ax.contourf(x, y, z, bands, colors=GROUND(np.linspace(0, 1, len(levels) + 1)))
        lines = ax.contour(x, y, z, levels, colors=CONTOUR, linewidths=0.7, linestyles="solid")
        lines.set_gid("contours")
        contours = [np.asarray(path.vertices) for path in lines.get_paths()]
        for number, spot in label_spots(contours, ranges, paths):
            text = ax.annotate(
                number_label(levels[number], 14), tuple(spot), ha="center", va="center"
            )
            text.set(size=9, color=MUTED, path_effects=HALO, zorder=2.2, gid="level")
            text.set_in_layout(False)
    if not defined.all():
        hatched = ax.contourf(x, y, ~defined, [0.5, 1.5], colors="none", hatches=["//"])
        hatched.set(edgecolor=CONTOUR, linewidth=0)
        name_undefined(ax, hatching)
    ax.set(xlim=ranges[0], ylim=ranges[1])
    ax.locator_params(nbins=7)
    width, height = np.ptp(ranges, axis=1)
    # The views that were given one scale on both axes are drawn so, and right angles look right.
    if 1 / 2 <= width / height <= 2:
        ax.set_aspect("equal", anchor="N")


def name_undefined(ax: Axes, label: str) -> None:
    """Give hatching its entry in the legend."""
    ax.fill([], [], facecolor="none", edgecolor=CONTOUR, hatch="///", label=label)


def number_label(value: float, digits: int = 3) -> str:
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


def draw_arrow(ax: Axes, tail: Array, vector: Array, colour: str, gid: str) -> None:
    """One arrow, in the units of the axes."""
    ax.quiver(
        *tail, *vector, color=colour, angles="xy", scale_units="xy", scale=1, width=0.009, zorder=4
    ).set_gid(gid)
