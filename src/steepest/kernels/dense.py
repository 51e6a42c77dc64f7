"""Passes over dense rows. Values are centred and summed in float64, whatever their type."""

import numpy as np

from ..base.arrays import Array, Values
from .compiler import Kernel, Out, helper
from .losses import weighted_slopes
from .machine import centred, prefetch_bytes

# A tile is read from memory once, and then again from the first-level cache.
_TILE_BYTES = 12_000


@helper
def _four(X: Values, i: int) -> tuple[Values, Values, Values, Values]:
    """Four rows from i on. The last row stands in for any past the end."""
    last = len(X) - 1
    return X[i], X[min(i + 1, last)], X[min(i + 2, last)], X[min(i + 3, last)]


@helper
def four_factors(values: Array, i: int) -> tuple[float, float, float, float]:
    """Four values from i on, with zero for any past the end."""
    left = len(values) - i
    return (
        values[i],
        values[i + 1] if left > 1 else 0.0,
        values[i + 2] if left > 2 else 0.0,
        values[i + 3] if left > 3 else 0.0,
    )


def loss_gradient(
    X: Values,
    centre: Array,
    coef: Array,
    y: Array,
    w: Array,
    parameter: float,
    eta: Out,
    gradient: Out,
) -> float:
    """Prediction, loss and gradient in one reading of X.

    `eta` arrives with the rest of the predictor and leaves with the weighted slopes. Four rows
    at a time share each load of the centre and coefficients, and both halves of the work fetch
    half of the next tile, so memory never waits for arithmetic.
    """
    n, d = X.shape
    row_bytes = d * X.itemsize
    tile = max(16, _TILE_BYTES // (row_bytes + 24) // 16 * 16)
    total = 0.0
    for first in range(0, n, tile):
        end = min(first + tile, n)
        ahead = np.int64(X.ctypes.data) + end * row_bytes
        for i in range(first, end, 4):
            prefetch_bytes(ahead, 2 * row_bytes)
            ahead += 2 * row_bytes
            x0, x1, x2, x3 = _four(X, i)
            s0 = s1 = s2 = s3 = 0.0
            for j in range(d):
                c, b = centre[j], coef[j]
                s0 += centred(x0[j], c) * b
                s1 += centred(x1[j], c) * b
                s2 += centred(x2[j], c) * b
                s3 += centred(x3[j], c) * b
            eta[i] += s0
            if i + 1 < n:
                eta[i + 1] += s1
            if i + 2 < n:
                eta[i + 2] += s2
            if i + 3 < n:
                eta[i + 3] += s3
        total += weighted_slopes(eta[first:end], y[first:end], w[first:end], parameter)
        for i in range(first, end, 4):
            prefetch_bytes(ahead, 2 * row_bytes)
            ahead += 2 * row_bytes
            x0, x1, x2, x3 = _four(X, i)
            s0, s1, s2, s3 = four_factors(eta, i)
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
def moments(X: Values, shift: Array, w: Array, first: Out, second: Out, nonzero: Out) -> None:
    """Add up each column's weighted `x - shift`, its square, and the weight where x is not 0."""
    n, d = X.shape
    row_bytes = d * X.itemsize
    for i in range(0, n, 4):
        prefetch_bytes(np.int64(X.ctypes.data) + i * row_bytes + _TILE_BYTES, 4 * row_bytes)
        x0, x1, x2, x3 = _four(X, i)
        w0, w1, w2, w3 = four_factors(w, i)
        for j in range(d):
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
