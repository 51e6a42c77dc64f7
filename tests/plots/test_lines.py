import numpy as np
import pandas as pd
import pytest
from drawn import artists, assert_fits, assert_level, holds, points, quietly, title

import steepest as st

X, Y = st.create_sample_data()
RNG = np.random.default_rng(0)
HOUSES = pd.DataFrame({"area $a_$": RNG.uniform(50, 250, 200), "rooms": RNG.integers(1, 6, 200)})
PRICES = pd.Series(20 + HOUSES @ [3, 10] + RNG.normal(0, 5, 200), name=r"$\price{$")


def least_squares(x, y):
    return np.linalg.lstsq(np.c_[np.ones(len(x)), x], np.ravel(y))[0]


@pytest.mark.parametrize(
    ("x", "y"),
    [(X, Y), (X, Y * 0.01 + 500), (X * 1000, Y + 80), (X * 1e-3, Y), (X * 10 + 2000, Y)],
    ids=["sample", "large intercept", "small slope", "large slope", "years"],
)
@pytest.mark.parametrize(("loss", "factor"), [("mse", 1), ("half_sse", 50)])
def test_loss_is_constant_on_each_contour_and_least_at_the_optimum(x, y, loss, factor):
    def height(intercept, slope):
        return factor * ((intercept + slope * x - y) ** 2).mean(axis=0)

    result = st.gradient_descent(x, y, random_state=0, loss=loss)
    (ax,) = st.plot_optimization_path(x, y, result).axes
    optimum = points(ax, "optimum")
    np.testing.assert_allclose(optimum[0], least_squares(x, y), rtol=1e-6)
    assert_level(ax, height, least=height(*optimum.T)[0])
    assert holds(ax, np.r_[optimum, points(ax, "path")])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("θ₀ (intercept)", "θ₁ (slope)")


@pytest.mark.parametrize("variant", st.GradientDescentVariant)
def test_path_is_the_history(variant):
    result = quietly(st.gradient_descent, X, Y, 0.1, 150, variant=variant, random_state=42)
    (ax,) = st.plot_optimization_path(X, Y, result, variant).axes
    np.testing.assert_array_equal(points(ax, "path"), result.theta_history[..., 0])
    np.testing.assert_allclose(points(ax, "start"), [[0.49671415, -0.13826430]])
    np.testing.assert_array_equal(points(ax, "end"), result.theta.T)


def test_more_features_give_a_labelled_slice():
    result = st.gradient_descent(HOUSES, PRICES, random_state=0)
    (ax,) = st.plot_optimization_path(HOUSES, PRICES, result, feature="rooms").axes
    area, rooms = HOUSES.to_numpy().T[..., None]
    rest = PRICES.to_numpy()[:, None] - least_squares(HOUSES, PRICES)[1] * area
    assert_level(
        ax, lambda intercept, slope: ((intercept + slope * rooms - rest) ** 2).mean(axis=0)
    )
    assert "slice" in title(ax)
    assert ax.get_ylabel() == "θ₂ (slope of rooms)"


def test_results_show_the_data_the_line_and_the_loss():
    result = st.gradient_descent(X, Y, 0.1, random_state=42)
    fit, loss = st.plot_results(X, Y, result).axes
    dots = np.asarray(artists(fit, "data")[0].get_offsets())
    np.testing.assert_array_equal(dots, np.c_[X, Y][np.argsort(X[:, 0])])
    x, line = points(fit, "fit").T
    np.testing.assert_allclose(line, 4.215096 + 2.770113 * x, rtol=1e-3)
    np.testing.assert_array_equal(points(loss, "loss")[:, 1], result.loss_history)


@pytest.mark.parametrize("fit", [st.gradient_descent, lambda *table: st.GDRegressor().fit(*table)])
def test_several_features_give_predicted_against_actual(fit):
    figure = st.plot_results(HOUSES, PRICES, fit(HOUSES, PRICES))
    theta = least_squares(HOUSES, PRICES)
    expected = np.c_[PRICES, theta[0] + HOUSES @ theta[1:]]
    np.testing.assert_allclose(
        artists(figure.axes[0], "data")[0].get_offsets(), expected, rtol=1e-4
    )
    assert_fits(figure)


def test_a_model_is_drawn_by_its_own_predictions():
    model = st.GDRegressor(loss="poisson").fit(X, np.exp(1 + X[:, 0]))
    x, curve = points(st.plot_results(X, np.exp(1 + X[:, 0]), model).axes[0], "fit").T
    np.testing.assert_allclose(curve, np.exp(1 + x), rtol=1e-5)


def test_diverged_fit_leaves_the_data_readable():
    result = quietly(st.gradient_descent, X, Y, 0.6, random_state=42)
    fit, _ = st.plot_results(X, Y, result).axes
    (path,) = st.plot_optimization_path(X, Y, result).axes
    assert "diverged" in title(fit)
    assert max(np.ptp(fit.get_ylim()), np.ptp(path.get_ylim())) < 100


def test_a_large_table_is_sampled_and_keeps_its_outlier():
    x = np.linspace(0, 1, 1_000_000)
    y = 2 + x + np.where(np.arange(len(x)) == 77, 50, 0)
    fit, _ = st.plot_results(x, y, st.gradient_descent(x, y, random_state=0)).axes
    (dots,) = artists(fit, "data")
    assert dots.get_label() == "4,000 of 1,000,000 rows"
    assert dots.get_offsets()[:, 1].max() == y[77]


@pytest.mark.parametrize("draw", [st.plot_results, st.plot_optimization_path])
@pytest.mark.parametrize(
    ("x", "y", "variant", "cause"),
    [
        (X, Y[:50], None, "a row for each"),
        (np.c_[X, X], Y, None, "has 2 parameters"),
        (X, np.where(X > 1, np.nan, Y), None, "finite"),
        (["a"] * 100, Y, None, "numbers"),
        (X, Y, "online", "Unknown variant"),
    ],
)
def test_bad_input_is_named(draw, x, y, variant, cause):
    with pytest.raises(ValueError, match=cause):
        draw(x, y, st.gradient_descent(X, Y), variant)
