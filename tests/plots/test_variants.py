import numpy as np
import pytest
from drawn import artists, assert_level, holds

import steepest as st


@pytest.mark.parametrize("rows", [100, 150_000])
def test_three_runs_share_a_start_and_show_the_loss_on_all_rows(rows):
    x, y = st.create_sample_data(rows)
    by_step, by_rows, ways = st.compare_variants(x, y, batch_size=30, max_iter=8).axes
    panels = artists(by_step, "loss"), artists(by_rows, "loss"), artists(ways, "path")
    for stepped, read, path in zip(*panels, strict=True):
        intercept, slope = path.get_xydata().T
        np.testing.assert_allclose([intercept[0], slope[0]], [0.49671415, -0.13826430])
        np.testing.assert_array_equal(stepped.get_xdata(), range(9))
        for curve in (stepped, read):
            np.testing.assert_allclose(
                curve.get_ydata(), ((intercept + slope * x - y) ** 2).mean(0)
            )
            assert curve.get_color() == path.get_color()
    fifth = [curve.get_xdata()[5] for curve in panels[1]]
    assert fifth == [5 * rows, 5, 130 if rows == 100 else 150]


def test_default_rate_is_stable_on_raw_columns():
    x, y = st.create_sample_data()
    by_step, _, ways = st.compare_variants(x * 900, y).axes
    assert all(curve.get_ydata()[-1] < curve.get_ydata()[0] for curve in artists(by_step, "loss"))
    assert_level(ways, lambda a, b: ((a + b * x * 900 - y) ** 2).mean(axis=0))


def test_a_variant_keeps_its_colour():
    x, y = st.create_sample_data()
    result = st.gradient_descent(x, y)
    paths = artists(st.compare_variants(x, y, max_iter=3).axes[2], "path")
    for variant, path in zip(st.GradientDescentVariant, paths, strict=True):
        (fit,) = artists(st.plot_results(x, y, result, variant).axes[0], "fit")
        assert fit.get_color() == path.get_color()
    assert len({path.get_color() for path in paths}) == 3


def test_a_wild_variant_does_not_hide_the_others():
    ways = st.compare_variants(*st.create_sample_data(), learning_rate=0.47).axes[2]
    batch, stochastic, _ = (path.get_xydata() for path in artists(ways, "path"))
    assert holds(ways, batch)
    assert not holds(ways, stochastic)
    assert np.ptp(ways.get_xlim()) < 150
