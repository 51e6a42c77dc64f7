"""Restate a stream when the mean that fills a column's gaps has moved.

The column becomes `x + change * indicator` in all earlier rows. That is a linear change of
coordinates, so their quadratic and their statistics follow exactly, without the rows.
"""

from dataclasses import replace

import numpy as np

from ..base.arrays import Array, Index
from ..data.moments import Moments
from ..objective.problem import Past, Point
from .stream import Stream


def refilled(stream: Stream, columns: Index, indicators: Index, old: Array, new: Array) -> Stream:
    """For some matrix columns: those of their indicators, and the old and new filled values."""
    change = new - old

    def sheared(values: Array, first: int = 1) -> Array:
        """As the columns change, along the last axis. `first` is the place of column 0."""
        values = values.copy()
        values[..., first + columns] += change * values[..., first + indicators]
        return values

    (theta, loss, gradient), hessian = stream.past
    theta = theta.copy()
    theta[:, 1 + indicators] -= change * theta[:, 1 + columns]
    if hessian.ndim == 2:
        for _ in range(2):  # On the right, and then on the left.
            hessian = sheared(hessian.reshape(-1, *theta.shape)).reshape(hessian.shape).T

    before = stream.statistics.columns
    share = before.mean[indicators]
    filled = before.weight * share
    squares, nonzero = before.squares.copy(), before.nonzero.copy()
    growth = filled * change * (2 * (old - before.mean[columns]) + change * (1 - share))
    squares[columns] = np.maximum(squares[columns] + growth, 0)
    nonzero[columns] += filled * ((new != 0).astype(int) - (old != 0))
    moments = Moments(before.weight, sheared(before.mean, 0), squares, nonzero)
    return replace(
        stream,
        statistics=replace(stream.statistics, columns=moments),
        centre=sheared(stream.centre, 0),
        past=Past(Point(theta, loss, sheared(gradient)), hessian),
    )
