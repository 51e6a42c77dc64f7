"""The loss of many predictors at once."""

from ..base.arrays import Array
from .compiler import Out
from .losses import weighted_slopes


def slopes_of_each(eta: Out, y: Array, w: Array, parameter: float, totals: Out) -> None:
    """`weighted_slopes` for each row of `eta`."""
    for m in range(len(eta)):
        totals[m] = weighted_slopes(eta[m], y, w, parameter)
