"""Choosing rows by their numbers alone, so that the choice depends on no block or storage."""

import numpy as np

from .arrays import Array

_GOLDEN = (5**0.5 - 1) / 2


def even_draws(first: int, rows: int, shift: float = 0.0) -> Array:
    """A number in [0, 1) for each row from `first` on. Those below a share pick that share.

    Multiples of the golden ratio spread evenly over any run of rows. Unlike a stride, they have
    no period that could keep in step with one in the table.
    """
    multiples = np.arange(first, first + rows) * _GOLDEN + shift
    return multiples - np.floor(multiples)  # Several times as fast as `% 1`.
