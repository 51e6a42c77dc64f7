"""Passes over dense values that lie column by column, each column at an address of its own.

`like` is an empty array of the values' type, and `first` is the first row to read.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..base.arrays import Array, Values
from .compiler import Kernel, Out, helper
from .dense import four_factors
from .losses import weighted_slopes
from .machine import centred, pointer, prefetch_bytes

Addresses = NDArray[np.int64]

# A tile is read from memory once, and then again from the second-level cache.
_TILE_BYTES = 300_000
_SHORTEST_RUN, _LONGEST_RUN = 256, 1024
# Requests for the next tile go out this many rows at a time, between bursts of arithmetic.
_BURST = 128


@helper
def _four(like: Values, addresses: Addresses, j: int, first: int) -> tuple[Any, Any, Any, Any]:
    """Four columns from j on. The last column stands in for any past the end."""
    last, skip = len(addresses) - 1, first * like.itemsize
    return (
        pointer(like, addresses[j] + skip),
        pointer(like, addresses[min(j + 1, last)] + skip),
        pointer(like, addresses[min(j + 2, last)] + skip),
        pointer(like, addresses[min(j + 3, last)] + skip),
    )


@helper
def _fetch_two(like: Values, addresses: Addresses, j: int, first: int) -> None:
    for k in range(j, min(j + 2, len(addresses))):
        prefetch_bytes(addresses[k] + first * like.itemsize, _BURST * like.itemsize)


def loss_gradient(
    like: Values,
    addresses: Addresses,
    first: int,
    centre: Array,
    coef: Array,
    y: Array,
    w: Array,
    parameter: float,
    eta: Out,
    gradient: Out,
) -> float:
    """As `dense.loss_gradient`."""
    n, d = len(eta), len(addresses)
    tile = (
        max(_SHORTEST_RUN, min(_LONGEST_RUN, _TILE_BYTES // (d * like.itemsize))) // _BURST * _BURST
    )
    total, centre = 0.0, centre[:d]
    for start in range(0, n, tile):
        end = min(start + tile, n)
        for j in range(0, d, 4):
            b0, b1, b2, b3 = four_factors(coef, j, 1)
            c0, c1, c2, c3 = four_factors(centre, j, 1)
            for at in range(start, end, _BURST):
                _fetch_two(like, addresses, j, first + at + tile)
                part = eta[at : min(at + _BURST, end)]
                x0, x1, x2, x3 = _four(like, addresses, j, first + at)
                for i in range(len(part)):
                    part[i] += (
                        centred(x0[i], c0) * b0
                        + centred(x1[i], c1) * b1
                        + centred(x2[i], c2) * b2
                        + centred(x3[i], c3) * b3
                    )
        total += weighted_slopes(eta[start:end], y[start:end], w[start:end], parameter)
        for j in range(0, d, 4):
            c0, c1, c2, c3 = four_factors(centre, j, 1)
            s0 = s1 = s2 = s3 = 0.0
            for at in range(start, end, _BURST):
                _fetch_two(like, addresses, j + 2, first + at + tile)
                part = eta[at : min(at + _BURST, end)]
                x0, x1, x2, x3 = _four(like, addresses, j, first + at)
                for i in range(len(part)):
                    s0 += centred(x0[i], c0) * part[i]
                    s1 += centred(x1[i], c1) * part[i]
                    s2 += centred(x2[i], c2) * part[i]
                    s3 += centred(x3[i], c3) * part[i]
            sums = (s0, s1, s2, s3)
            for k in range(min(4, d - j)):
                gradient[j + k] += sums[k]
    return total


@Kernel
def moments(
    like: Values,
    addresses: Addresses,
    first: int,
    shift: Array,
    w: Array,
    sums: Out,
    squares: Out,
    nonzero: Out,
) -> None:
    """As `dense.moments`."""
    for j in range(len(addresses)):
        x, c = pointer(like, addresses[j] + first * like.itemsize), shift[j]
        total = square = filled = 0.0
        for i in range(len(w)):
            z = centred(x[i], c)
            total += w[i] * z
            square += w[i] * z * z
            filled += w[i] if x[i] != 0 else 0.0
        sums[j], squares[j], nonzero[j] = total, square, filled


@Kernel
def gather(out: Out, addresses: Addresses, rows: NDArray[np.int64]) -> None:
    """Copy some rows into `out`, whose type is that of the values."""
    d = len(addresses)
    # Eight columns fill a cache line of the output, and are few enough streams to be prefetched.
    for j in range(0, d - 7, 8):
        for i in range(len(rows)):
            row, target = rows[i], out[i, j:]
            for k in range(8):
                target[k] = pointer(out, addresses[j + k])[row]
    for j in range(d - d % 8, d):
        for i in range(len(rows)):
            out[i, j] = pointer(out, addresses[j])[rows[i]]
