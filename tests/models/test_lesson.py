"""`gradient_descent`: the textbook's steps with a truthful result."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import steepest as st
from steepest.models.lesson import run_lesson

x, y = st.create_sample_data()
OPTIMUM, LEAST = [4.215096157546749, 2.7701133864384846], 0.8065845639670531
VARIANTS = list(st.GradientDescentVariant)


def mse(theta):
    return np.mean((theta[0] + theta[1] * x - y) ** 2)


def test_sample_data():
    assert (x[0, 0], y[0, 0], x.shape) == (0.749080237694725, 6.334287781322346, (100, 1))


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_reaches_the_optimum_untuned(variant):
    result = st.gradient_descent(x, y, variant=variant, random_state=1)
    assert result.converged
    assert result.loss == pytest.approx(LEAST, rel=1e-6)
    assert_allclose(result.theta[:, 0], OPTIMUM, rtol=1e-3)
    assert result.history_steps.tolist() == list(range(result.iterations + 1))
    assert_allclose(result.loss_history, [mse(theta) for theta in result.theta_history])


def test_first_steps():
    result = st.gradient_descent(x, y, 0.1, random_state=42)
    path = [[0.49671415, -0.13826430], [1.78737583, 1.27927812], [2.55330471, 2.10402371]]
    assert_allclose(result.theta_history[:3, :, 0], path, rtol=1e-7)
    assert_allclose(result.loss_history[:3], [45.41619406, 16.25168913, 6.19773529])


def test_a_small_change_in_loss_is_not_convergence():
    result = st.gradient_descent(x, y, 0.1, random_state=42, stop="loss_change")
    assert (result.iterations, result.status, result.converged) == (132, "stopped", False)
    assert_allclose(result.theta[:, 0], [4.20832062, 2.77609582])
    assert "1.7e-05" in result.message


@pytest.mark.parametrize("stop", ["step", "gradient"])
def test_other_stop_rules_end_at_the_first_small_size(stop):
    steps = []
    st.gradient_descent(x, y, 0.1, tol=1e-2, random_state=0, stop=stop, callback=steps.append)
    sizes = (
        [step.gradient for step in steps]
        if stop == "gradient"
        else np.diff([s.theta for s in steps], axis=0)
    )
    assert np.linalg.norm(sizes[-1]) < 1e-2 <= np.linalg.norm(sizes[-2])


@pytest.mark.parametrize(
    ("loss", "rate", "limit"), [("mse", 0.49, 0.484255), ("half_sse", 0.1, 0.009685)]
)
def test_divergence_gives_the_stability_limit(loss, rate, limit):
    with pytest.warns(st.ConvergenceWarning) as caught:
        result = st.gradient_descent(x, y, rate, loss=loss, random_state=0)
    assert (result.status, len(caught)) == ("diverged", 1)
    assert np.isfinite(result.loss_history).all()
    assert float(re.search(r"below ([\d.]+)", result.message)[1]) == pytest.approx(limit, rel=1e-4)


@pytest.mark.parametrize(
    ("rate", "symptom"), [(1e-5, "too slow"), (0.4842, "oscillates"), (1e200, "diverging")]
)
def test_a_bad_rate_is_named_and_the_advice_works(rate, symptom):
    message = run_lesson(x, y, rate, random_state=0).message
    assert symptom in message
    assert st.gradient_descent(x, y, float(re.search(r"rate=([\d.]*\d)", message)[1])).converged


def test_tiny_units():
    assert not run_lesson(x * 0.001, y, 0.1, random_state=42).converged
    assert st.gradient_descent(x * 0.001, y).theta[1, 0] == pytest.approx(2770.113)


def test_flat_inputs_and_text_variant():
    column = st.gradient_descent(x, y, 0.1, random_state=3)
    flat = st.gradient_descent(x[:, 0].tolist(), y[:, 0], 0.1, variant="batch", random_state=3)
    assert (column.theta.shape, flat.theta.shape) == ((2, 1), (2,))
    assert np.array_equal(column.theta[:, 0], flat.theta)


@pytest.mark.parametrize("variant", VARIANTS[1:])
def test_hovering_never_counts_as_converged(variant):
    for seed in range(200):
        result = run_lesson(x, y, 0.1, max_iter=150, tol=1e-3, variant=variant, random_state=seed)
        assert not result.converged or 1 - LEAST / mse(result.theta) <= 1e-3


def test_a_run_that_passes_through_the_optimum_has_not_converged():
    result = run_lesson(x, y, 0.1, batch_size=20, variant="mini_batch", random_state=42)
    assert 1 - LEAST / result.loss_history.min() < 1e-6
    assert result.outlook.regime == "hovering"
    lucky = int(result.loss_history.argmin())
    assert not run_lesson(x, y, 0.1, lucky, 1e-6, 20, "mini_batch", 42).converged


@pytest.mark.parametrize("variant", VARIANTS[1:])
def test_a_falling_rate_settles_the_hovering(variant):
    result = run_lesson(
        x, y, lambda step: 10 / (100 + step), max_iter=10**5, tol=1e-3, variant=variant
    )
    assert result.converged
    assert 1 - LEAST / mse(result.theta) <= 1e-3


@pytest.mark.parametrize("rate", ["auto", 0.1])
def test_a_mini_batch_of_all_rows_is_batch_descent(rate):
    batch = st.gradient_descent(x, y, rate, random_state=0)
    whole = st.gradient_descent(x, y, rate, batch_size=500, variant="mini_batch", random_state=0)
    assert np.array_equal(whole.theta_history, batch.theta_history)


def test_a_callback_stops_the_run():
    result = st.gradient_descent(x, y, 0.01, callback=lambda step: step.number == 7)
    assert (result.status, result.iterations) == ("stopped", 7)


def test_a_long_table_reports_once_a_pass():
    result = run_lesson(*st.create_sample_data(200_000), 1e-4, 500_000, 0, variant="stochastic")
    assert result.history_steps.tolist() == [0, 200_000, 400_000, 500_000]


def test_repeated_and_constant_columns_give_the_least_norm():
    result = st.gradient_descent(np.hstack([x, x, 0 * x + 5]), y[:, 0], random_state=0)
    assert_allclose(result.theta, [OPTIMUM[0], OPTIMUM[1] / 2, OPTIMUM[1] / 2, 0], atol=1e-9)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"learning_rate": 0}, "learning_rate"),
        ({"learning_rate": -1}, "learning_rate"),
        ({"learning_rate": np.nan}, "learning_rate"),
        ({"learning_rate": lambda step: -1}, "schedule"),
        ({"variant": "mini_batch", "batch_size": 0}, "batch_size"),
        ({"batch_size": 10}, "variant='mini_batch'"),
        ({"variant": "online"}, "batch, stochastic, mini_batch"),
        ({"method": "newton"}, "gd, momentum"),
        ({"method": "lbfgs", "variant": "stochastic"}, "lbfgs"),
        ({"loss": "mae"}, "mse, half_sse"),
        ({"start": [1, 2, 3]}, "start"),
        ({"start": [1e300, 1e300]}, "start"),
        ({"max_iter": 0}, "max_iter"),
        ({"random_state": -1}, "random_state"),
    ],
)
def test_bad_settings_are_refused_by_name(settings, cause):
    with pytest.raises(ValueError, match=cause):
        st.gradient_descent(x, y, **settings)


@pytest.mark.parametrize("line", [(4, 3), (5, 0), (0, 0)])
def test_plain_steps_on_an_exact_line_converge(line):
    result = st.gradient_descent(x, line[0] + line[1] * x, 0.1, max_iter=2000, random_state=42)
    assert_allclose(result.theta[:, 0], line, atol=1e-11)
