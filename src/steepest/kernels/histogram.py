"""The histogram from which a median is found."""

import math

import numpy as np

from ..base.arrays import Array
from .compiler import Kernel, Out, helper
from .machine import bits_of, from_bits


@helper
def _add(table: Out, at: int, weight: float, least: float, greatest: float) -> None:
    table[0, at] += weight
    table[1, at] = min(table[1, at], least)
    table[2, at] = max(table[2, at], greatest)


@Kernel
def add_sizes(sizes: Array, w: Array, low: float, high: float, table: Out) -> None:
    """Update each bin's weight, least size and greatest size. The outer bins take all beyond.

    Sizes are in order as integers too, and the least and greatest of those vectorise.
    """
    first, last, inner = bits_of(low), bits_of(high), table.shape[1] - 2
    below = above = 0.0
    least, greatest = bits_of(math.inf), 0
    greatest_below, least_above = greatest, least
    for i in range(len(sizes)):
        size = bits_of(sizes[i])
        below += w[i] if size < first else 0.0
        above += w[i] if size > last else 0.0
        least, greatest = min(least, size), max(greatest, size)
        greatest_below = max(greatest_below, size if size < first else 0)
        least_above = min(least_above, size if size > last else bits_of(math.inf))
    if below:
        _add(table, 0, below, from_bits(least), from_bits(greatest_below))
    if above:
        _add(table, inner + 1, above, from_bits(least_above), from_bits(greatest))
    per_float = inner / (last - first + 1)
    for i in range(len(sizes)):
        distance = bits_of(sizes[i]) - first
        if np.uint64(distance) <= np.uint64(last - first):
            _add(table, min(int(distance * per_float) + 1, inner), w[i], sizes[i], sizes[i])
