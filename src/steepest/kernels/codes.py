"""Products with indicator columns. Each row lists the columns in which it has a 1, or else -1.

A -1 adds zero to the first column, which is faster than a branch that cannot be predicted.
"""

import numpy as np

from ..base.arrays import Array, Values
from .compiler import Kernel, Out, helper
from .sparse import add_scaled


@helper
def _column(code: int) -> np.uint64:
    return np.uint64(max(code, 0))


@helper
def _unless_absent(code: int, value: float) -> float:
    return value if code >= 0 else 0.0


@Kernel
def times(codes: Values, coef: Array, out: Out) -> None:
    """`out += X @ coef`."""
    for k in range(codes.shape[1]):
        for i in range(len(out)):
            out[i] += _unless_absent(codes[i, k], coef[_column(codes[i, k])])


@Kernel
def transposed_times(codes: Values, factors: Array, out: Out) -> None:
    """`out += factors @ X`."""
    for i in range(len(factors)):
        for k in range(codes.shape[1]):
            out[_column(codes[i, k])] += _unless_absent(codes[i, k], factors[i])


@Kernel
def gram(codes: Values, A: Array, cross: Out, out: Out) -> None:
    """As `sparse.gram`, but without the diagonal."""
    for i in range(len(A)):
        for k in range(codes.shape[1]):
            add_scaled(_unless_absent(codes[i, k], A[i, 0]), A[i], cross[_column(codes[i, k])])
    for i in range(len(A)):
        for k in range(1, codes.shape[1]):
            line, w = out[_column(codes[i, k])], _unless_absent(codes[i, k], A[i, 0] * A[i, 0])
            for earlier in range(k):
                line[_column(codes[i, earlier])] += _unless_absent(codes[i, earlier], w)
