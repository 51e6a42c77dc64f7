"""Coordinate descent on a quadratic with an L1 penalty."""

from ..descent.result import Array
from .compiler import Kernel, Out

# A coordinate that beats its penalty only by rounding, such as a copy of another, stays at zero.
ENTRY = 1 + 1e-10


@Kernel
def sweep(hessian: Array, l1: Array, rounds: int, x: Out, slope: Out) -> None:
    """Minimise over each coordinate of x in turn. `slope` is the quadratic's gradient at x."""
    for _ in range(rounds):
        for j in range(len(x)):
            line = hessian[j]
            pull = line[j] * x[j] - slope[j]
            best = 0.0
            if abs(pull) > l1[j] * ENTRY:
                best = (pull - l1[j] if pull > 0 else pull + l1[j]) / line[j]
            if best != x[j]:
                move, x[j] = best - x[j], best
                for k in range(len(x)):
                    slope[k] += move * line[k]
