"""Products with indicator columns. Each row lists the columns in which it has a 1, or else -1."""

import numpy as np

from ..base.arrays import Array, Values
from .compiler import Kernel, Out


@Kernel
def times(codes: Values, coef: Array, out: Out) -> None:
    """`out += X @ coef`."""
    for i in range(len(out)):
        total = 0.0
        for k in range(codes.shape[1]):
            if codes[i, k] >= 0:
                total += coef[np.uint64(codes[i, k])]
        out[i] += total


@Kernel
def transposed_times(codes: Values, factors: Array, out: Out) -> None:
    """`out += factors @ X`."""
    for i in range(len(factors)):
        for k in range(codes.shape[1]):
            if codes[i, k] >= 0:
                out[np.uint64(codes[i, k])] += factors[i]
