"""Several piecewise cubics with the same knots."""

from ..base.arrays import Array
from .compiler import Kernel, Out


@Kernel
def cubics(x: Array, knots: Array, coefficients: Array, out: Out) -> None:
    """Write a row of `out` for each cubic.

    `coefficients` is pieces by cubics by falling powers of the distance from the piece's first
    knot. The first piece lies below all knots, and goes by the distance from the lowest.
    """
    for i in range(len(x)):
        piece = 0
        for knot in knots:
            piece += knot <= x[i]
        t, c = x[i] - knots[max(piece - 1, 0)], coefficients[piece]
        for k in range(len(out)):
            out[k, i] = ((c[k, 0] * t + c[k, 1]) * t + c[k, 2]) * t + c[k, 3]
