"""At which heights to draw contours, and where to write those heights."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..base.arrays import Array
from ..calculus.layout import real_array

_LEVELS = 13
# Distances on a map count as shares of its width, and height counts double: a label is about
# twice as wide as it is high. A label keeps these distances from another label and from a path.
_APART, _CLEAR = 0.105, 0.04
_MOST_SPOTS = 250  # Candidates along one contour, and the segments of one path that are avoided.


def contour_levels(values: Array) -> Array:
    """Round heights whose contours spread evenly over the view, however steep the function is."""
    values = values[np.isfinite(values)]
    if not values.size:
        return np.empty(0)
    low, high = float(values.min()), float(values.max())
    # The area within a ring grows as its radius squared, so shares crowd towards both extremes.
    t = np.arange(1, _LEVELS + 1) / (_LEVELS + 1)
    wanted = np.quantile(values, t * t * (3 - 2 * t))
    levels = _rounded(wanted, low, high)
    if len(levels) < _LEVELS / 2:  # Mostly flat ground: the interest is in its few slopes.
        levels = _rounded(low + (high - low) * t[::2], low, high)
    return levels


def check_levels(levels: Sequence[float]) -> Array:
    """A user's heights for contours, from low to high."""
    heights = np.unique(real_array("levels", levels))
    if np.ndim(levels) != 1 or not np.isfinite(heights).all():
        raise ValueError(f"levels must be a list of finite heights, not {levels!r:.60}.")
    return heights


def _rounded(wanted: Array, low: float, high: float) -> Array:
    """Give each level as few digits as tell it from the one below, and drop those too close."""
    levels, below = [], low
    for level in wanted:
        gap = level - below
        if gap > max(0.03 * (level - low), 1e-5 * (wanted[-2] - low), 1e-13 * abs(level)):
            level = round(float(level), -math.floor(math.log10(gap / 2))) + 0.0
            if level < high:
                levels.append(below := level)
    return np.array(levels)


def label_spots(
    contours: Sequence[Array], ranges: Array, paths: Sequence[Array] = ()
) -> Iterator[tuple[int, Array]]:
    """For each contour that has room, its number and a point on it, clear of frame and paths.

    Matplotlib's own labels cut gaps in the lines, crowd in a valley and spill over the frame.
    """

    def on_map(points: Array) -> Array:
        with np.errstate(over="ignore"):
            shares: Array = np.clip((points - ranges[:, 0]) / np.ptp(ranges, axis=1), -2, 3)
        shares[:, 1] *= 2
        return shares

    def distance(spots: Array, others: Array) -> Array:
        gaps: Array = np.hypot(*(spots.T[:, :, None] - others.T[:, None])).min(axis=1, initial=9)
        return gaps

    placed, busy = np.empty((0, 2)), [np.empty((0, 2))]
    for path in paths:
        ends = on_map(np.vstack([path[:_MOST_SPOTS], _thinned(path[_MOST_SPOTS:])]))
        along = np.r_[0, np.cumsum(np.hypot(*np.diff(ends, axis=0).T))]
        stops = np.linspace(0, along[-1], min(int(2 * along[-1] / _CLEAR) + 2, 4 * _MOST_SPOTS))
        busy.append(np.column_stack([np.interp(stops, along, axis) for axis in ends.T]))
    for number, contour in enumerate(map(_thinned, contours)):
        spots = on_map(contour)
        free = (np.abs(spots - [0.5, 1]) < [0.45, 0.94]).all(axis=1)
        free &= (distance(spots, placed) > _APART) & (distance(spots, np.vstack(busy)) > _CLEAR)
        if free.any():
            # Neighbours line up where they can, and read as a scale.
            near = placed[-1:] + np.array([0.05, 0.06]) if len(placed) else np.array([[1.0, 2.0]])
            best = int(np.argmin(np.where(free, distance(spots, near), np.inf)))
            placed = np.vstack([placed, spots[best]])
            yield number, contour[best]


def _thinned(points: Array) -> Array:
    return points[:: len(points) // _MOST_SPOTS + 1]
