"""Contours and runs in the form that the page draws."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from contourpy import contour_generator
from matplotlib.colors import to_hex

from ..base.arrays import Array
from ..descent.result import GradientDescentResult
from ..plots.levels import contour_levels, label_spots
from ..plots.loss import ending
from ..plots.marks import number_text
from ..plots.style import COLOURS, GROUND, TITLES

#: Outlines are SVG paths in a square of this side, which the page stretches over its map.
SIDE = 4000


def contours(ranges: Array, mesh: Sequence[Array]) -> dict[str, Any]:
    """Shaded bands, the lines between them and their labels. What no band covers is undefined."""
    x, y, z, *given = mesh
    levels = given[0] if given else contour_levels(z)
    generator: Any = contour_generator(
        x, y, np.ma.masked_invalid(z), line_type="Separate", fill_type="OuterOffset"
    )

    def outline(pieces: Sequence[Array]) -> str:
        scaled = (np.rint((p - ranges[:, 0]) / np.ptp(ranges, axis=1) * SIDE) for p in pieces)
        return "".join("M" + " ".join(map(str, p.astype(int).ravel().tolist())) for p in scaled)

    def rings_above(level: float) -> list[Array]:
        polygons = zip(*generator.filled(level, np.inf), strict=True)
        return [ring for points, ends in polygons for ring in np.split(points, ends[1:-1])]

    lines = [generator.lines(level) for level in levels]
    shades = GROUND(np.linspace(0, 1, len(levels) + 1))
    spots = label_spots([np.vstack([np.empty((0, 2)), *line]) for line in lines], ranges)
    return {
        "side": SIDE,
        # Each band lies on the one below, so no seam shows between them.
        "bands": [
            {"colour": to_hex(shade), "outline": outline(rings_above(level))}
            for level, shade in zip([-np.inf, *levels], shades, strict=True)
        ],
        "lines": outline([piece for line in lines for piece in line]),
        "labels": [{"text": number_text(levels[i], 14), "at": listed(spot)} for i, spot in spots],
    }


def run_shape(name: str, result: GradientDescentResult, gradients: Any) -> dict[str, Any]:
    """One run, with the point, the loss and the gradient at every step."""
    return {
        "name": name,
        "title": TITLES[name],
        "colour": COLOURS[name],
        "status": result.status,
        "ending": ending(result),
        "points": listed(result.theta_history.reshape(len(result.loss_history), -1)),
        "losses": listed(result.loss_history),
        "gradients": listed(gradients),
    }


def listed(values: Any) -> Any:
    """An array as nested lists. JSON has no NaN or infinity, so those become null."""
    return np.where(np.isfinite(values), values, np.array(None)).tolist()
