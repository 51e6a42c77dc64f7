"""Products with compressed sparse rows, given as (values, columns, row starts)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..base.arrays import Array
from .compiler import Kernel, Out, helper
from .machine import centred

Csr = tuple[NDArray[Any], NDArray[Any], NDArray[Any]]


@helper
def stored(X: Csr, i: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The values of row i, and their columns."""
    values, columns, starts = X
    return values[starts[i] : starts[i + 1]], columns[starts[i] : starts[i + 1]]


@helper
def row_dot(X: Csr, i: int, vector: Array) -> float:
    values, columns = stored(X, i)
    total = 0.0
    for p in range(len(values)):
        total += values[p] * vector[np.uint64(columns[p])]  # Unsigned skips the wrap-around test.
    return total


@helper
def row_add(X: Csr, i: int, factor: float, vector: Out) -> None:
    values, columns = stored(X, i)
    for p in range(len(values)):
        vector[np.uint64(columns[p])] += factor * values[p]


@Kernel
def times(X: Csr, coef: Array, out: Out) -> None:
    """`out += X @ coef`."""
    for i in range(len(out)):
        out[i] += row_dot(X, i, coef)


@Kernel
def transposed_times(X: Csr, factors: Array, out: Out) -> None:
    """`out += factors @ X`."""
    for i in range(len(factors)):
        row_add(X, i, factors[i], out)


@Kernel
def gram(X: Csr, w: Array, out: Out) -> None:
    """Add the lower triangle of `X.T @ diag(w) @ X`."""
    for i in range(len(w)):
        values, columns = stored(X, i)
        for p in range(len(values)):
            line, factor = out[columns[p]], w[i] * values[p]
            for q in range(p + 1):
                line[np.uint64(columns[q])] += factor * values[q]


@Kernel
def moments(X: Csr, shift: Array, w: Array, sums: Out) -> float:
    """The dense kernel's three sums, over the values that are not 0, as columns of `sums`.

    Returns the total weight, added in the same order, so that it equals a full column's exactly.
    """
    total = 0.0
    for i in range(len(w)):
        values, columns = stored(X, i)
        total = centred(total, -w[i])
        for p in range(len(values)):
            if values[p] != 0:
                j = np.uint64(columns[p])
                z = centred(values[p], shift[j])
                sums[j, 0] += w[i] * z
                sums[j, 1] += w[i] * z * z
                sums[j, 2] += w[i]
    return total
