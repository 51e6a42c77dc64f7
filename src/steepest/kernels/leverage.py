"""A quadratic form of each sparse row."""

import numpy as np

from ..base.arrays import Array
from .compiler import Kernel, Out
from .sparse import Csr, row_dot, stored


@Kernel
def quadratic_forms(X: Csr, matrix: Array, out: Out) -> None:
    """`out[i] += X[i] @ matrix @ X[i]`."""
    for i in range(len(out)):
        values, columns = stored(X, i)
        for p in range(len(values)):
            out[i] += values[p] * row_dot(X, i, matrix[np.uint64(columns[p])])
