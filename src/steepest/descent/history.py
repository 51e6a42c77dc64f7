"""The recorded path of a run, in bounded memory."""

import numpy as np
from numpy.typing import NDArray

from ..base.arrays import Array
from .result import Step

_BYTES = 4_000_000
_MOST_ENTRIES = 20_001  # More than a figure can show, and each costs a Python object.
_FEWEST_ENTRIES = 4


def capacity(theta: Array) -> int:
    """How many points like this one a history holds."""
    return min(_MOST_ENTRIES, max(_FEWEST_ENTRIES, _BYTES // (theta.nbytes + 16)))


class History:
    """Keeps every point until it is full, then every second one, then every fourth, and so on."""

    def __init__(self, start: Step) -> None:
        self._capacity = capacity(start.theta)
        self._entries: list[tuple[int, float, Array]] = []
        self._stride = 1
        self._seen = 0

    def add(self, step: Step) -> None:
        # The newest point is always held, and gives way to the next unless it is on the stride.
        if (self._seen - 1) % self._stride:
            self._entries.pop()
        if len(self._entries) == self._capacity:
            del self._entries[1::2]
            self._stride *= 2
        self._entries.append((step.number, step.loss, step.theta))
        self._seen += 1

    def arrays(self) -> tuple[NDArray[np.int64], Array, Array]:
        """Step numbers, losses and points, lined up."""
        numbers, losses, points = zip(*self._entries, strict=True)
        return np.array(numbers, dtype=np.int64), np.array(losses), np.array(points)
