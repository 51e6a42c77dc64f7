import math
from functools import partial

import numpy as np
import pytest
from drawn import artists, assert_fits, assert_level, contours, holds, points, quietly, title
from hypothesis import given, settings
from hypothesis import strategies as some
from matplotlib import pyplot

import steepest as st

BOWL = "(x - 10)^2 + 4(y + 1)^2"


def bowl(x, y):
    return (x - 10) ** 2 + 4 * (y + 1) ** 2


@pytest.mark.parametrize("f", [BOWL, lambda p: bowl(*p)], ids=["formula", "callable"])
def test_path_is_the_history_on_true_contours(f):
    result = st.minimize(f, [2, 3], learning_rate=0.1)
    (ax,) = st.plot_descent(f, result).axes
    np.testing.assert_array_equal(points(ax, "path"), result.theta_history)
    np.testing.assert_array_equal(points(ax, "start"), [[2, 3]])
    np.testing.assert_allclose(points(ax, "end"), [[10, -1]], atol=1e-6)
    assert_level(ax, bowl)
    assert len(artists(ax, "level")) >= 5
    for label in artists(ax, "level"):
        assert float(label.get_text()) == pytest.approx(bowl(*label.get_position()), rel=0.03)


def test_steps_lie_on_the_curve():
    result = st.minimize("(x - 2.5)^2 - 1", 0, learning_rate=0.1)
    (ax,) = st.plot_descent("(x - 2.5)^2 - 1", result).axes
    for x, height in (points(ax, "curve").T, points(ax, "path").T):
        np.testing.assert_allclose(height, (x - 2.5) ** 2 - 1, atol=1e-12)
    np.testing.assert_allclose(points(ax, "path")[:3, 0], [0, 0.5, 0.9])


def test_maximum_is_drawn_as_a_hill():
    (ax,) = st.plot_descent("3 - (x - 1)^2", st.maximize("3 - (x - 1)^2", -2)).axes
    np.testing.assert_allclose(points(ax, "end"), [[1, 3]], atol=1e-6)
    assert holds(ax, points(ax, "path"))


def test_path_lies_on_the_surface():
    result = st.minimize(BOWL, [2, 3], learning_rate=0.1)
    (ax,) = st.plot_descent(BOWL, result, surface=True).axes
    x, y, z = points(ax, "path").T
    np.testing.assert_array_equal(np.c_[x, y], result.theta_history)
    np.testing.assert_allclose(z, bowl(x, y), atol=1e-12)


def test_more_variables_give_a_labelled_slice():
    f = "(a - 1)^2 + (b - 2)^2 + (c - a)^2"
    (ax,) = st.plot_descent(f, st.minimize(f, [4, 0, -3]), plane=["c", "b"]).axes
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("c", "b")
    assert "slice" in title(ax)
    assert_level(ax, lambda c, b: (b - 2) ** 2 + (c - 1) ** 2)


@pytest.mark.parametrize(
    ("f", "start", "settings"),
    [
        (lambda p: bowl(p["a"], p["b"]), {"a": 2, "b": 3}, {}),
        (lambda p: bowl(*p["x"]), {"x": [2, 3]}, {}),
        (lambda p: bowl(p[0, 0], p[1, 0]), [[2], [3]], {}),
        (lambda p: (bowl(*p), [2 * (p[0] - 10), 8 * (p[1] + 1)]), [2, 3], {"gradient": True}),
    ],
)
def test_function_gets_its_argument_in_the_form_of_the_start(f, start, settings):
    assert_level(st.plot_descent(f, st.minimize(f, start, **settings)).axes[0], bowl)


def test_diverged_run_keeps_a_readable_view():
    result = quietly(st.minimize, BOWL, [2, 3], learning_rate=0.4)
    (ax,) = st.plot_descent(BOWL, result).axes
    path = points(ax, "path")
    assert "Diverged" in title(ax)
    assert np.ptp(ax.get_ylim()) < 200 < abs(result.theta[1])
    np.testing.assert_array_equal(path, result.theta_history[: len(path)])
    assert holds(ax, path[:-1])
    assert not holds(ax, path[-1])


def positive_only(p):
    if p[0] <= 0:
        raise ValueError("x must be positive")
    return p[0] - math.log(p[0]) + p[1] ** 2


@pytest.mark.parametrize("f", ["x - log(x) + y^2", positive_only])
def test_undefined_ground_is_named_and_has_no_contours(f):
    (ax,) = st.plot_descent(f, st.minimize("x - log(x) + y^2", [10, 1], learning_rate=0.4)).axes
    assert ax.get_xlim()[0] < 0 < min(line[:, 0].min() for _, line in contours(ax))
    assert "undefined" in ax.get_legend_handles_labels()[1]


@settings(max_examples=10)
@given(some.integers(-8, 8), some.integers(-8, 8), some.sampled_from([0, 1e6]))
def test_any_units_give_a_view_of_the_path(x_power, y_power, offset):
    f = f"(x/1e{x_power} - 3)^2 + (y/1e{y_power} + 1)^2 + {offset}"
    result = quietly(st.minimize, f, [10.0**x_power, 10.0**y_power])
    figure = st.plot_descent(f, result)
    assert holds(figure.axes[0], result.theta_history)
    assert len(contours(figure.axes[0])) >= 5
    pyplot.close(figure)


def test_names_stay_text():
    def f(p):
        return bowl(p[r"$\nope{$"], p["cost in $"])

    figure = st.plot_descent(f, st.minimize(f, {r"$\nope{$": 2, "cost in $": 3}))
    assert_fits(figure)
    assert figure.axes[0].get_xlabel() == r"\$\nope{\$"


@pytest.mark.parametrize(
    ("f", "settings", "cause"),
    [
        ("x^2", {}, "the formula has x"),
        (BOWL, {"ranges": (1, 1)}, "ranges"),
        (BOWL, {"plane": ["x", "x"]}, "plane"),
        (BOWL, {"plane": ["x", "q"]}, "no variable 'q'"),
        (BOWL, {"ax": "left"}, "ax must be"),
    ],
)
def test_bad_input_is_named(f, settings, cause):
    with pytest.raises(ValueError, match=cause):
        st.plot_descent(f, st.minimize(BOWL, [2, 3]), **settings)


@pytest.mark.parametrize("variables", [1, 2, 3])
@pytest.mark.parametrize("draw", [st.plot_descent, partial(st.animate, frames=2)])
def test_no_picture_calls_f_outside_the_bounds(draw, variables):
    seen = []

    def f(p):
        seen.append(p.copy())
        return ((p + 1) ** 2).sum()

    figure = draw(f, st.minimize(f, np.ones(variables), bounds=(0, 1)))
    (ax,) = getattr(figure, "figure", figure).axes
    assert ax.get_xlim()[0] < 0 <= np.min(seen)
    assert np.max(seen) <= 1
    assert "out of bounds or undefined" in ax.get_legend_handles_labels()[1]


def test_several_runs_share_a_picture_at_chosen_levels():
    f = "(x^2 - 1)^2 + y^2"
    runs = [st.minimize(f, start) for start in ([-2, 1], [2, 1])]
    (ax,) = st.plot_descent(f, runs, levels=[3, 1, 2]).axes
    for path, run in zip(artists(ax, "path"), runs, strict=True):
        np.testing.assert_array_equal(path.get_xydata(), run.theta_history)
        assert holds(ax, run.theta_history)
    assert [level for level, _ in contours(ax)] == [1, 2, 3]
    with pytest.raises(ValueError, match="levels must be a list"):
        st.plot_descent(f, runs, levels=5)


def test_a_maximum_is_not_called_a_saddle():
    result = quietly(st.minimize, "cos(x)", 0, learning_rate=0.1)
    assert title(st.plot_descent("cos(x)", result).axes[0]).endswith("level here, but no optimum")
