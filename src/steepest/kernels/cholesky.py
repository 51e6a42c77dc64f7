"""The inverse of a Cholesky factor, for a matrix that is far enough from singular to trust it."""

import math

import numpy as np

from ..base.arrays import Array
from .compiler import Kernel, Out
from .machine import lapack

#: Eigenvalues this far below the largest still have about five digits.
TRUSTED = 1e-10
# A column without curvature is stretched no further, or it would drown the other flat directions.
_LEAST_SCALE = 1e-6

_factor, _invert = lapack("dpotrf", 5), lapack("dtrtri", 6)
_UPPER, _NOT_UNIT = np.frombuffer(b"U", np.uint8), np.frombuffer(b"N", np.uint8)


@Kernel
def inverse_root(
    matrix: Array, floor: Array, usual: Array, scale: Out, root: Out, integers: Out
) -> bool:
    """Fill `root`, so that `root @ matrix @ root.T` is the identity, and say if it can be trusted.

    `scale` gets the factors that bring the diagonal to 1. `linalg.factor` describes the others.
    """
    size = len(matrix)
    for j in range(size):
        diagonal = max(matrix[j, j], _LEAST_SCALE * usual[j])
        scale[j] = 1 / math.sqrt(diagonal) if diagonal > 1e-300 else 1.0
    for j in range(size):
        for k in range(size):
            root[j, k] = matrix[j, k] * scale[k] * scale[j] if k <= j else 0.0
    integers[0] = size
    order, failed = integers[0:].ctypes, integers[1:].ctypes
    _factor(_UPPER.ctypes, order, root.ctypes, order, failed)  # LAPACK sees the transpose.
    if integers[1] == 0:
        _invert(_UPPER.ctypes, _NOT_UNIT.ctypes, order, root.ctypes, order, failed)
    # The squares add up to the sum of 1 / eigenvalue, so no eigenvalue is below the limits.
    total = 0.0
    for j in range(size):
        for k in range(j + 1):
            total += root[j, k] ** 2 * (TRUSTED + floor[k] * scale[k] ** 2)
            root[j, k] *= scale[k]
    return bool(integers[1] == 0 and total < 1)
