"""Contours and runs in the form that the page draws."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from contourpy import contour_generator
from matplotlib.colors import to_hex

from ..base.arrays import Array
from ..descent.result import GradientDescentResult, Regime, Status
from ..plots.levels import contour_levels, label_spots
from ..plots.loss import ending
from ..plots.marks import number_label
from ..plots.style import GROUND

#: Outlines are SVG paths in a square of this side, which the page stretches over its map.
SIDE = 4000
_EXPONENT = re.compile(r"-?[\d.]+e[-+]\d+")  # Python writes 3e-05, and the page 3e−5.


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
        "labels": [{"text": number_label(levels[i], 14), "at": listed(spot)} for i, spot in spots],
    }


def run_shape(result: GradientDescentResult, gradients: Array, pulls: Array) -> dict[str, Any]:
    """One run, with the point, the loss and the gradient at every step.

    The gradient's part of each step is `-pull * gradient`.
    """
    outlook, detail = result.outlook, ""
    if outlook and result.status is Status.MAX_ITER:
        detail = outlook.forecast
        if outlook.regime is Regime.HOVERING:
            detail = f"A fixed rate keeps it moving. {detail}".strip()
    elif outlook and outlook.regime is Regime.DIVERGING:
        detail = "The rate is too large: the steps overshoot by more and more."
    elif result.status not in (Status.CONVERGED, Status.MAX_ITER):
        detail = result.message.split(". ")[0].removesuffix(".") + "."
    return {
        "status": result.status,
        "ending": ending(result),
        "detail": _EXPONENT.sub(lambda number: number_label(float(number[0]), 12), detail),
        "points": listed(result.theta_history),
        "losses": listed(result.loss_history),
        "gradients": listed(gradients),
        "pulls": listed(pulls),
    }


def downhill(moves: Array, gradients: Array) -> Array:
    """How far each move goes straight downhill, as a multiple of the gradient where it began."""
    slopes = gradients[: len(moves)]
    with np.errstate(all="ignore"):
        multiples: Array = -(moves * slopes).sum(axis=1) / (slopes * slopes).sum(axis=1)
    return multiples


def listed(values: Any) -> Any:
    """An array as nested lists. JSON has no NaN or infinity, so those become null."""
    return np.where(np.isfinite(values), values, np.array(None)).tolist()
