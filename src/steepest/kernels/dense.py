"""Passes over dense rows. Values are centred and summed in float64, whatever their type."""

import math

import numpy as np

from ..base.arrays import Array, Values
from .compiler import Kernel, Out, helper
from .losses import weighted_slopes
from .machine import BLOCK, add_block, centred, prefetch_bytes

# A tile is read from memory once, and then again from the first-level cache.
_TILE_BYTES = 10_000
#: The most rows in a tile, of which a quarter come from each stream.
TILE_ROWS = 128
#: The rows in a tile of `gram`.
GRAM_ROWS = 64
# Past the start of a row, the core fetches ahead by itself.
_FETCHED_BYTES = 1024
# A loop along a shorter row costs more to start than to run.
_NARROW = 6


@helper
def _quarter(X: Values) -> int:
    return (len(X) + 3) // 4


@helper
def _four(X: Values, i: int) -> tuple[Values, Values, Values, Values]:
    """Row i of each quarter. The last row stands in for any past the end.

    A core fetches ahead in each stream of addresses by itself, and so reads four at twice the
    speed of one.
    """
    quarter, last = _quarter(X), len(X) - 1
    return (
        X[np.uint64(i)],
        X[np.uint64(min(i + quarter, last))],
        X[np.uint64(min(i + 2 * quarter, last))],
        X[np.uint64(min(i + 3 * quarter, last))],
    )


@helper
def four_factors(values: Array, i: int, stride: int) -> tuple[float, float, float, float]:
    """Four values from i on, with zero for any past the end."""
    left = len(values) - i
    return (
        values[i],
        values[i + stride] if left > stride else 0.0,
        values[i + 2 * stride] if left > 2 * stride else 0.0,
        values[i + 3 * stride] if left > 3 * stride else 0.0,
    )


@helper
def _four_products(X: Values, i: int, centre: Array, coef: Array) -> tuple[float, ...]:
    """`(x - centre) @ coef` for the rows of `_four`, which share each load of those vectors."""
    x0, x1, x2, x3 = _four(X, i)
    s0 = s1 = s2 = s3 = 0.0
    for j in range(X.shape[1]):
        c, b = centre[j], coef[j]
        s0 += centred(x0[j], c) * b
        s1 += centred(x1[j], c) * b
        s2 += centred(x2[j], c) * b
        s3 += centred(x3[j], c) * b
    return s0, s1, s2, s3


@helper
def _fetch_two(X: Values, i: int) -> None:
    """Ask for a row and that a quarter later. Two at a time keep the memory busy throughout."""
    row_bytes = X.shape[1] * X.itemsize
    for row in (i, i + _quarter(X)):
        prefetch_bytes(np.int64(X.ctypes.data) + row * row_bytes, min(row_bytes, _FETCHED_BYTES))


def loss_gradient(
    X: Values,
    centre: Array,
    coef: Array,
    y: Array,
    w: Array,
    parameter: float,
    eta: Out,
    gradient: Out,
    scratch: Out,
) -> float:
    """Prediction, loss and gradient in one reading of X.

    `eta` arrives with the rest of the predictor and leaves with the weighted slopes. `scratch` has
    three lines of `TILE_ROWS`, in which a tile's predictors, targets and weights come side by side.
    """
    n, d = X.shape
    quarter, row_bytes = _quarter(X), d * X.itemsize
    run = max(2, min(_TILE_BYTES // (row_bytes + 1), TILE_ROWS) // 8 * 2)
    slopes, targets, weights = scratch[0], scratch[1], scratch[2]
    total = 0.0
    for first in range(0, quarter, run):
        count = min(run, quarter - first)
        for i in range(count):
            _fetch_two(X, first + i + run)
            sums = _four_products(X, first + i, centre, coef)
            for k in range(4):
                wanted = first + i + k * quarter
                at, row = np.uint64(4 * i + k), np.uint64(min(wanted, n - 1))
                slopes[at] = eta[row] + sums[k]
                targets[at] = y[row]
                weights[at] = w[row] if wanted < n else 0.0
        size = 4 * count
        total += weighted_slopes(slopes[:size], targets[:size], weights[:size], parameter)
        for i in range(count):
            _fetch_two(X, first + i + run + 2 * quarter)
            for k in range(4):
                wanted = first + i + k * quarter
                if wanted < n:
                    eta[np.uint64(wanted)] = slopes[np.uint64(4 * i + k)]
            x0, x1, x2, x3 = _four(X, first + i)
            s0, s1, s2, s3 = slopes[4 * i], slopes[4 * i + 1], slopes[4 * i + 2], slopes[4 * i + 3]
            for j in range(d):
                c = centre[j]
                gradient[j] += (
                    centred(x0[j], c) * s0
                    + centred(x1[j], c) * s1
                    + centred(x2[j], c) * s2
                    + centred(x3[j], c) * s3
                )
    return total


@Kernel
def add_times(X: Values, centre: Array, coef: Array, out: Out) -> None:
    """`out += (X - centre) @ coef`."""
    for i in range(_quarter(X)):
        sums = _four_products(X, i, centre, coef)
        for k in range(4):
            row = i + k * _quarter(X)
            if row < len(X):
                out[np.uint64(row)] += sums[k]


@Kernel
def moments(X: Values, shift: Array, w: Array, first: Out, second: Out, nonzero: Out) -> None:
    """Add up each column's weighted `x - shift`, its square, and the weight where x is not 0."""
    for i in range(_quarter(X)):
        x0, x1, x2, x3 = _four(X, i)
        w0, w1, w2, w3 = four_factors(w, i, _quarter(X))
        for j in range(X.shape[1]):
            c = shift[j]
            z0, z1 = centred(x0[j], c), centred(x1[j], c)
            z2, z3 = centred(x2[j], c), centred(x3[j], c)
            filled = (w0 if x0[j] != 0 else 0.0) + (w1 if x1[j] != 0 else 0.0)
            filled += (w2 if x2[j] != 0 else 0.0) + (w3 if x3[j] != 0 else 0.0)
            first[j] += w0 * z0 + w1 * z1 + w2 * z2 + w3 * z3
            second[j] += w0 * z0 * z0 + w1 * z1 * z1 + w2 * z2 * z2 + w3 * z3 * z3
            nonzero[j] += filled


@helper
def _scale_rows(X: Values, centre: Array, factors: Array, out: Out) -> None:
    n, d = X.shape
    row_bytes = d * X.itemsize
    if d < _NARROW:
        for i in range(n):
            out[i, 0] = factors[i]
        for j in range(d):
            for i in range(n):
                out[i, j + 1] = centred(X[i, j], centre[j]) * factors[i]
        return
    for i in range(n):
        prefetch_bytes(np.int64(X.ctypes.data) + i * row_bytes + _TILE_BYTES, row_bytes)
        x, z, factor = X[i], out[i, 1:], factors[i]
        out[i, 0] = factor
        for j in range(d):
            z[j] = centred(x[j], centre[j]) * factor


@Kernel
def scaled_rows(X: Values, centre: Array, factors: Array, out: Out) -> None:
    """Write `factor * (1, x - centre)` for each row into the first columns of `out`."""
    _scale_rows(X, centre, factors, out)


@Kernel
def scaled_single_rows(X: Values, centre: Array, factors: Array, out: Out) -> None:
    """The same where `out` is of float32."""
    _scale_rows(X, centre, factors, out)


@Kernel
def gram(
    X: Values, centre: Array, w: Array, last: Array, scratch: Out, roots: Out, out: Out
) -> None:
    """`out = Z.T @ diag(w) @ Z` for `Z = (1, X - centre, last)`. An empty `last` is left out.

    BLAS would need a centred copy, which it copies again into a layout of its own. Here a few rows
    are centred into a tile that stays in the cache, and each block of the matrix is summed over
    that tile, as in the inner kernel of Goto and van de Geijn (2008).

    `scratch` arrives as zeros, and is a whole number of blocks wide. It has a square for the sums,
    and below that the tile. `roots` has room for the roots of a tile's weights.
    """
    size, width = len(out), scratch.shape[1]
    tile = scratch[width:]
    sums_at, tile_at = np.int64(scratch.ctypes.data), np.int64(tile.ctypes.data)
    stride = 8 * width
    for first in range(0, len(X), GRAM_ROWS):
        rows = min(GRAM_ROWS, len(X) - first)
        for i in range(rows):
            roots[i] = math.sqrt(w[first + i])
        _scale_rows(X[first : first + rows], centre, roots, tile)
        for i in range(rows if len(last) else 0):
            tile[i, size - 1] = last[first + i] * roots[i]
        for j in range(0, size, BLOCK):
            for k in range(0, j + 1, BLOCK):
                block_at = sums_at + j * stride + 8 * k
                add_block(tile_at + 8 * j, tile_at + 8 * k, block_at, stride, rows)
    for j in range(size):
        for k in range(j + 1):
            out[j, k] = out[k, j] = scratch[j, k]
