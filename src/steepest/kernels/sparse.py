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


@helper
def add_scaled(factor: float, vector: Array, out: Out) -> None:
    for k in range(len(vector)):
        out[k] += factor * vector[k]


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
def times_many(X: Csr, coef: Array, out: Out) -> None:
    """`out += X @ coef`, for a matrix."""
    for i in range(len(out)):
        values, columns = stored(X, i)
        for p in range(len(values)):
            add_scaled(values[p], coef[np.uint64(columns[p])], out[i])


@Kernel
def transposed_times_many(X: Csr, factors: Array, out: Out) -> None:
    """`out += X.T @ factors`, for a matrix."""
    for i in range(len(factors)):
        values, columns = stored(X, i)
        for p in range(len(values)):
            add_scaled(values[p], factors[i], out[np.uint64(columns[p])])


@Kernel
def gram(X: Csr, A: Array, cross: Out, out: Out) -> None:
    """Add `Z.T @ A` to `cross`, and the lower triangle of `Z.T @ Z`, for `Z = A[:, :1] * X`."""
    for i in range(len(A)):
        values, columns = stored(X, i)
        for p in range(len(values)):
            j, z = np.uint64(columns[p]), A[i, 0] * values[p]
            add_scaled(z, A[i], cross[j])
            line, factor = out[j], z * A[i, 0]
            for q in range(p + 1):
                line[np.uint64(columns[q])] += factor * values[q]


@Kernel
def scaled_rows(X: Csr, centre: Array, factors: Array, out: Out) -> None:
    """Write `factor * (x - centre)` for each row into the last columns of `out`."""
    for i in range(len(factors)):
        values, columns = stored(X, i)
        z = out[i, out.shape[1] - len(centre) :]
        for j in range(len(centre)):
            z[j] = -centre[j] * factors[i]
        for p in range(len(values)):
            z[columns[p]] = centred(values[p], centre[columns[p]]) * factors[i]


@Kernel
def append_rows(X: Csr, first: int, ends: Out, all_values: Out, all_columns: Out) -> None:
    """Add each row at the end of that of a wider matrix, in which X starts at column `first`."""
    for i in range(len(ends)):
        values, columns = stored(X, i)
        for p in range(len(values)):
            all_values[ends[i] + p] = values[p]
            all_columns[ends[i] + p] = first + columns[p]
        ends[i] += len(values)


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
