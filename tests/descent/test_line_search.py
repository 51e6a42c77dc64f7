import math

import pytest
from hypothesis import given
from hypothesis import strategies as some

from steepest.descent.line_search import Trial, wolfe_search


def search(loss, slope, **settings):
    """The step found, and the lengths tried."""
    tried = []

    def probe(length):
        tried.append(length)
        return Trial(length, loss(length), slope(length), None)

    return wolfe_search(probe, Trial(0.0, loss(0), slope(0), None), **settings), tried


@given(power=some.floats(-6, 6), flatness=some.sampled_from([0.9, 0.1, 0.01]))
def test_the_step_meets_the_strong_wolfe_conditions(power, flatness):
    best = 10**power

    def loss(t):
        return math.hypot(1, t / best - 1)

    def slope(t):
        return (t / best - 1) / best / loss(t)

    found, _ = search(loss, slope, flatness=flatness)
    assert loss(found.length) <= loss(0) + 1e-4 * found.length * slope(0)
    assert abs(slope(found.length)) <= flatness * abs(slope(0))


def test_a_parabola_takes_one_correction():
    _, tried = search(lambda t: (t - 0.2) ** 2, lambda t: 2 * (t - 0.2))
    assert tried == pytest.approx([1, 0.2])


@pytest.mark.parametrize("beyond", [math.nan, math.inf])
def test_it_backs_away_from_a_loss_that_is_not_finite(beyond):
    found, _ = search(
        lambda t: (t - 0.01) ** 2 if t < 0.03 else beyond,
        lambda t: 2 * (t - 0.01) if t < 0.03 else beyond,
    )
    assert 0 < found.length < 0.02


def test_it_never_passes_the_longest_step():
    found, tried = search(lambda t: -t, lambda t: -1, longest=10)
    assert found.length == max(tried) == 10


def test_the_slope_decides_where_rounding_hides_the_gain():
    found, _ = search(lambda t: 1 + 1e-15 * (t > 0), lambda t: 1e-20 * (t - 0.3), noise=1e-14)
    assert found.length == pytest.approx(0.3)


def test_no_gain_gives_none_within_the_budget():
    found, tried = search(lambda t: t, lambda t: -1, trials=5)
    assert (found, len(tried)) == (None, 5)
