"""A sparse Hessian from the pairs of values that share a row, and products with it.

`place` gives each column's number among the chosen ones, or -1. A pair is filed once: in the line
of its first column if the second is chosen, and otherwise in that of the second if the first is.
"""

import numpy as np

from ..base.arrays import Array, Index
from .compiler import Kernel, Out, helper
from .sparse import Csr, row_add, row_dot, stored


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


@helper
def _filed(first: int, second: int, place: Index) -> tuple[int, int]:
    if place[np.uint64(second)] >= 0:
        return first, place[np.uint64(second)]
    return second, place[np.uint64(first)]


@Kernel
def count(X: Csr, w: Array, place: Index, counts: Out, squares: Out) -> None:
    """Count the pairs of each line, and add up each column's weighted squares."""
    for i in range(len(w)):
        values, columns = stored(X, i)
        for p in range(len(columns)):
            squares[np.uint64(columns[p])] += w[i] * values[p] * values[p]
            for q in range(p + 1, len(columns)):
                line, other = _filed(columns[p], columns[q], place)
                counts[np.uint64(line)] += other >= 0


@Kernel
def file(X: Csr, w: Array, place: Index, cursors: Out, others: Out, products: Out) -> None:
    """Write each pair's weighted product at its line's cursor, which ends at the line's end."""
    for i in range(len(w)):
        values, columns = stored(X, i)
        for p in range(len(columns)):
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
