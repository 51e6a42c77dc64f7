"""Weighted statistics of columns."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..base.arrays import Array


@dataclass(frozen=True, slots=True)
class Moments:
    """Weighted statistics of each column. Those of two sets of rows add up."""

    weight: float
    mean: Array
    squares: Array  # About the mean.
    nonzero: Array  # The weight of the rows where the column is not 0.

    @classmethod
    def empty(cls, width: int) -> Self:
        return cls(0.0, *np.zeros((3, width)))

    @property
    def variance(self) -> Array:
        return self.squares / (self.weight or 1)

    def __add__(self, other: "Moments") -> "Moments":
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight = self.weight + other.weight
        jump, share = other.mean - self.mean, other.weight / weight
        squares = self.squares + other.squares + jump**2 * (share * self.weight)
        return Moments(weight, self.mean + jump * share, squares, self.nonzero + other.nonzero)
