"""What part of a function to show."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..descent.result import GradientDescentResult, Status

#: A function of one array for each shown variable. It is NaN where it is undefined.
Heights = Callable[..., Array]

# Margins, as shares of the path's extent: a little all round, and more about the point of
# arrival, so that the far side of the minimum shows.
_MARGIN, _BEYOND = 0.12, 0.45
# A runaway path is followed until it is this many times as far out as its orderly part went.
_ESCAPE = 2.5
# Both axes share a scale unless that makes the ground this many times steeper along one of them.
_LOPSIDED = 400


def worth_showing(result: GradientDescentResult, points: Array) -> tuple[Array, Array]:
    """The points of a path that a view should hold, and the one that it is about.

    That is all of them and the last, unless the run flew off.
    """
    if result.status not in (Status.DIVERGED, Status.UNBOUNDED):
        return points, points[-1]
    best = int(np.argmin(result.loss_history)) if result.status is Status.DIVERGED else 2
    reach = np.abs(points - points[0]).max(axis=1)
    gone = reach / _ESCAPE > reach[: max(best, 1) + 1].max()
    kept = points[: gone.argmax()] if gone.any() else points
    return kept, kept.mean(axis=0)


def frame(heights: Heights, points: Array, focus: Array, shape: float = 4 / 3) -> Array:
    """A (low, high) row for each variable, holding the points and the ground about `focus`.

    Two variables get one scale where that is readable, in a box `shape` times as wide as high.
    """
    points = np.vstack([points, focus])
    span = np.ptp(points, axis=0)
    # Movement at the level of rounding is no movement.
    span[span < 1e-11 * np.abs(focus)] = 0
    if not span.any():
        span = np.maximum(np.abs(focus), 1) * 2
    low = np.minimum(points.min(axis=0) - _MARGIN * span, focus - _BEYOND * span)
    high = np.maximum(points.max(axis=0) + _MARGIN * span, focus + _BEYOND * span)
    middle, half = (low + high) / 2, (high - low) / 2
    if len(focus) == 2:
        half = _balance(heights, focus, half, np.array([shape, 1]))
    return np.column_stack([middle - half, middle + half])


def _balance(heights: Heights, focus: Array, half: Array, box: Array) -> Array:
    """Widen the narrow side to the other's scale, or else until it shows as much relief."""
    wide = int(np.argmax(half / box))
    narrow = 1 - wide

    def relief(axis: int, width: float) -> float:
        # Off centre, because a symmetric function may be level along a line through the focus.
        line = np.tile((focus + half / 3 * (np.arange(2) != axis))[:, None], 5)
        line[axis] += width * np.linspace(-1, 1, 5)
        values = heights(*line)
        values = values[np.isfinite(values)]
        return float(values.max()) - float(values.min()) if values.size else 0.0

    width, across = half[wide] * box[narrow] / box[wide], relief(wide, half[wide])
    if across and relief(narrow, width) > _LOPSIDED * across:
        least = max(half[narrow], 1e-10 * abs(focus[narrow]), 1e-30 * width)
        while width > least and relief(narrow, width) > across:
            width = max(width / 2, least)
    return np.where(np.arange(2) == narrow, width, half)


def check_ranges(ranges: Sequence[Sequence[float]] | Sequence[float], variables: int) -> Array:
    """A user's ranges as one (low, high) row for each variable."""
    try:
        rows = np.broadcast_to(np.asarray(ranges, dtype=float), (variables, 2))
    except (TypeError, ValueError):
        rows = np.zeros((1, 2))
    if not (np.isfinite(rows).all() and (rows[:, 0] < rows[:, 1]).all()):
        raise ValueError(
            f"ranges must be a finite (low, high) pair for each variable, not {ranges!r}."
        )
    return rows


def in_view(points: Array, ranges: Array) -> Any:
    """Whether each point can be seen."""
    return ((ranges[:, 0] <= points) & (points <= ranges[:, 1])).all(axis=-1)


def until_gone(result: GradientDescentResult, points: Array, ranges: Array) -> Array:
    """A path, without the swings that a diverged run makes across the view once it has left."""
    gone = ~in_view(points, ranges)
    gone[: np.argmin(result.loss_history) + 1] = False
    return (
        points[: gone.argmax() + 1] if result.status is Status.DIVERGED and gone.any() else points
    )


def vertical_range(curve: Array, path: Array) -> tuple[float, float]:
    """Limits that show a curve and the heights of a path on it, and cut off any pole."""
    values = np.concatenate([curve[np.isfinite(curve)], path])
    usual = np.concatenate([np.quantile(values, [0.1, 0.8]), path])
    low, high = float(usual.min()), float(usual.max())
    room = 0.4 * (high - low)
    low, high = max(float(values.min()), low - room), min(float(values.max()), high + room)
    margin = max(0.07 * (high - low), 1e-12 * abs(low)) if high > low else max(abs(low), 1.0)
    return low - margin, high + margin
