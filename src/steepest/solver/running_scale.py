"""The size of a stream's residuals, from a histogram, for the Huber loss in `partial_fit`."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import erfinv

from ..base.arrays import Array
from .continuation import NORMAL_MEDIAN, PER_MEDIAN

# Residuals are counted in bins of their leading bits, each about 1% wide.
_DROPPED_BITS = 46


@dataclass(frozen=True)
class Noise:
    """A weighted histogram of the residuals' sizes.

    Attributes:
        widest: The largest median since earlier rows last faded.
        inside: The share of normal residuals of this size that lie within delta.
    """

    weights: Counter[int] = field(default_factory=Counter)
    widest: float = 0.0
    inside: float = 1.0

    @classmethod
    def implied(cls, delta: float, inside: float, weight: float) -> "Noise":
        """That of a fit which had this share of its rows within delta."""
        median = NORMAL_MEDIAN * delta / (math.sqrt(2) * erfinv(min(inside, 0.999)))
        return cls(inside=inside).with_more([(np.array([median]), np.array([weight]))])

    def with_more(self, chunks: Iterable[tuple[Array, Array]]) -> "Noise":
        weights = self.weights.copy()
        for sizes, w in chunks:
            bins, places = np.unique(sizes.view(np.int64) >> _DROPPED_BITS, return_inverse=True)
            weights.update(dict(zip(bins.tolist(), np.bincount(places, w).tolist(), strict=True)))
        return replace(self, weights=weights)

    @property
    def median(self) -> float:
        bins = np.array(sorted(self.weights))
        below = np.cumsum([self.weights[key] for key in bins.tolist()])
        middle = (2 * bins[[np.searchsorted(below, below[-1] / 2)]] + 1) << (_DROPPED_BITS - 1)
        return max(float(middle.view(np.float64)[0]), 1e-150)

    @property
    def delta(self) -> float:
        return PER_MEDIAN * self.median

    def under(self, delta: float) -> "Noise":
        return replace(self, inside=math.erf(NORMAL_MEDIAN * delta / self.median / math.sqrt(2)))

    def faded(self) -> tuple["Noise", float]:
        """While residuals were much larger, outliers passed for ordinary rows, so those rows fade.

        Also returns the share of their weight that they keep.
        """
        median = self.median
        if median > self.widest / 2:
            return replace(self, widest=max(median, self.widest)), 1.0
        kept = max((median / self.widest) ** 2, 1e-3)
        weights = Counter({key: kept * weight for key, weight in self.weights.items()})
        return replace(self, weights=weights, widest=median), kept
