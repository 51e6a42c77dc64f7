"""Choosing rows by their numbers alone, so that the choice depends on no block or storage."""

import numpy as np

from .arrays import Array, Index

_GOLDEN = (5**0.5 - 1) / 2


def even_draws(first: int, rows: int, shift: float = 0.0) -> Array:
    """A number in [0, 1) for each row from `first` on. Those below a share pick that share.

    Multiples of the golden ratio spread evenly over any run of rows. Unlike a stride, they have
    no period that could keep in step with one in the table.
    """
    multiples = np.arange(first, first + rows) * _GOLDEN + shift
    return multiples - np.floor(multiples)  # Several times as fast as `% 1`.


def evenly_chosen(rows: int, most: int) -> Index:
    """The numbers of all rows, or else of one from each of `most` equal runs."""
    if rows <= most:
        return np.arange(rows)
    return ((np.arange(most) + even_draws(0, most)) * (rows / most)).astype(np.int64)
