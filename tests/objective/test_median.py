"""The median from histograms is that of the sorted rows, whatever the guess and the runs."""

import math
from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as some

from steepest.objective.median import median_residual


@given(
    some.integers(1, 400),
    some.sampled_from([math.inf, 1e-30, 0.66, 0.7, 1e30]),
    some.sampled_from([0, 1, 12]),
    some.integers(0, 10**6),
)
def test_the_median_of_rows_with_counts(rows, guess, digits, seed):
    rng = np.random.default_rng(seed)
    y, counts = rng.normal(size=rows).round(digits), rng.integers(1, 4, rows)

    def over_runs(statistic, combine):
        runs = zip(np.array_split(y, 3), np.array_split(counts * 1.0, 3), strict=True)
        return reduce(combine, (statistic(np.zeros((len(w), 1)), y, w) for y, w in runs))

    expected = np.median(np.abs(y).repeat(counts))
    assert median_residual(over_runs, guess) == pytest.approx(expected, rel=1e-12)
