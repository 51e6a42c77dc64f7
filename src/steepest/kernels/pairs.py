"""A sparse Hessian from the pairs of values that share a row, and products with it.

`place` gives each column's number among the chosen ones, or -1. A pair is filed once: in the line
of its first column if the second is chosen, and otherwise in that of the second if the first is.
A *hub* is a column that meets so many others that its products are kept dense, and never filed.
"""

import numpy as np

from ..base.arrays import Array, Index
from .compiler import Kernel, Out, helper
from .sparse import Csr, add_scaled, row_add, row_dot, stored

#: The `place` of the first hub. The others count down from it.
FIRST_HUB = -2


@Kernel
def survey(X: Csr, nearest: Out) -> float:
    """Lower each column's `nearest` to the next column in any row. Returns the number of pairs."""
    pairs = 0.0
    for i in range(len(X[2]) - 1):
        columns = stored(X, i)[1]
        pairs += len(columns) * (len(columns) - 1) / 2
        for p in range(len(columns) - 1):
            j = np.uint64(columns[p])
            nearest[j] = min(nearest[j], columns[p + 1])
    return pairs


@Kernel
def with_dense(X: Csr, design: Array, place: Index, out: Out, squares: Out) -> None:
    """Add up each column's products with the dense columns and then the hubs, and its squares.

    Each row of `design` is scaled by the root of its weight, which is so its first value.
    """
    for i in range(len(design)):
        values, columns = stored(X, i)
        for p in range(len(columns)):
            j, z = np.uint64(columns[p]), design[i, 0] * values[p]
            add_scaled(z, design[i], out[j])
            squares[j] += z * z
            if place[j] <= FIRST_HUB:
                hub = np.uint64(design.shape[1] + FIRST_HUB - place[j])
                for q in range(len(columns)):
                    out[np.uint64(columns[q]), hub] += z * design[i, 0] * values[q]


@helper
def _filed(first: int, second: int, place: Index) -> tuple[int, int]:
    """The line and the place in it, which is negative if the pair is not filed."""
    one, other = place[np.uint64(first)], place[np.uint64(second)]
    if min(one, other) <= FIRST_HUB:
        return first, -1
    return (first, other) if other >= 0 else (second, one)


@Kernel
def count(X: Csr, place: Index, counts: Out) -> None:
    """Count the pairs of each line."""
    for i in range(len(X[2]) - 1):
        columns = stored(X, i)[1]
        for p in range(len(columns) - 1):
            for q in range(p + 1, len(columns)):
                line, other = _filed(columns[p], columns[q], place)
                if other >= 0:
                    counts[np.uint64(line)] += 1


@Kernel
def file(X: Csr, w: Array, place: Index, cursors: Out, others: Out, products: Out) -> None:
    """Write each pair's weighted product at its line's cursor, which ends at the line's end."""
    for i in range(len(w)):
        values, columns = stored(X, i)
        for p in range(len(columns) - 1):
            for q in range(p + 1, len(columns)):
                line, other = _filed(columns[p], columns[q], place)
                if other >= 0:
                    at = np.uint64(cursors[np.uint64(line)])
                    others[at], products[at] = other, w[i] * values[p] * values[q]
                    cursors[np.uint64(line)] += 1


@Kernel
def merge(ends: Out, others: Out, products: Out, slots: Out) -> None:
    """Add up each line's products with the same column, in place. `slots` starts at -1."""
    first = size = 0
    for line in range(len(ends)):
        start = size
        for at in range(first, ends[line]):
            other = np.uint64(others[at])
            if slots[other] >= start:
                products[slots[other]] += products[at]
            else:
                slots[other] = size
                others[size], products[size] = others[at], products[at]
                size += 1
        first, ends[line] = ends[line], size


@Kernel
def there_and_back(X: Csr, factors: Array, vector: Array, out: Out) -> None:
    """`out += X.T @ (factors * (X @ vector))`, in one reading."""
    for i in range(len(factors)):
        row_add(X, i, factors[i] * row_dot(X, i, vector), out)
