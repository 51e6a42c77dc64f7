"""The test of classical errors, and the digits of an interval."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as some

from steepest.base.uncertainty import contradicted, number_text, p_text, two_sided_p


@pytest.mark.parametrize("known", [False, True])
def test_right_variances_are_contradicted_one_time_in_ten(known):
    ratios = np.random.default_rng(0).chisquare(12, (4000, 3)) / 12
    alarms = [contradicted(ratio, np.full(3, 12), known).any() for ratio in ratios]
    assert np.mean(alarms) == pytest.approx(0.1, abs=0.015)


def test_a_difference_must_be_both_large_and_sure():
    ratio, freedom = np.array([1.1, 3, 3, 0.1]), np.array([1e9, 1, 100, 100])
    assert contradicted(ratio, freedom, False).tolist() == [False, False, True, False]
    assert contradicted(ratio, freedom, True).tolist() == [False, False, True, True]


@given(some.floats(-1e30, 1e30), some.floats(-12, 3))
def test_a_written_interval_holds_its_written_estimate(value, power):
    margin = max(abs(value), 1e-100) * 10**power
    low, high = (float(number_text(value + side * margin, 4, margin)) for side in (-1, 1))
    assert low < float(number_text(value, 6, margin)) < high


def test_whole_numbers_keep_their_digits():
    assert number_text(101325.0) == "101325"


def test_a_p_value_is_never_zero():
    assert p_text(two_sided_p(np.array([1e3]), np.inf)[0]) == "<1e-16"
