from dataclasses import replace

import numpy as np
import pytest
from drawn import artists, holds, points
from hypothesis import given, settings
from hypothesis import strategies as some
from matplotlib import pyplot

import steepest as st


@pytest.fixture(scope="module")
def result():
    return st.minimize("(x - 2.5)^2 - 1", 0, learning_rate=0.1)


def test_curve_is_the_history(result):
    (ax,) = st.plot_loss(result).axes
    np.testing.assert_array_equal(points(ax, "loss").T, [result.history_steps, result.loss_history])


@pytest.mark.parametrize(("descend", "sign"), [(st.minimize, ""), (st.maximize, "-")])
def test_excess_is_the_distance_from_the_best(descend, sign):
    run = descend(f"{sign}((x - 2.5)^2 - 1)", 0, learning_rate=0.1)
    steps, excess = points(st.plot_loss(run, excess=True).axes[0], "loss").T
    np.testing.assert_allclose(excess, 6.25 * 0.64**steps, atol=1e-12)


@settings(max_examples=20)
@given(some.lists(some.floats(-1e100, 1e100).map(lambda v: round(v, 100)), min_size=1, max_size=6))
def test_every_loss_is_in_view_whatever_its_sign(result, losses):
    run = replace(result, loss_history=np.array(losses), history_steps=np.arange(len(losses)))
    figure = st.plot_loss(run)
    figure.canvas.draw()
    assert holds(figure.axes[0], points(figure.axes[0], "loss"))
    pyplot.close(figure)


def test_a_named_rule_keeps_its_colour(result):
    race = st.compare_methods("x^2", 1, ["adam"], learning_rate=0.1, max_iter=5)
    (ax,) = st.plot_loss(result, label="first").axes
    st.plot_loss(result, label="Adam", ax=ax)
    first, adam = (line.get_color() for line in artists(ax, "loss"))
    assert first != adam == artists(race.axes[0], "path")[0].get_color()


def test_fitted_model_is_drawn_and_an_unfitted_one_refused():
    model = st.GDRegressor(variant="mini_batch")
    with pytest.raises(ValueError, match="unfitted GDRegressor"):
        st.plot_loss(model)
    x, y = st.create_sample_data()
    (ax,) = st.plot_loss(model.fit(x, y.ravel())).axes
    np.testing.assert_array_equal(points(ax, "loss")[:, 1], model.result_.loss_history)
