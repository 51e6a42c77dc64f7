import numpy as np
import pytest

import steepest as st
from steepest.descent.rules import METHODS

PARABOLA = "(x-2.5)^2-1"


def test_a_rate_means_plain_descent():
    result = st.minimize(PARABOLA, 0, learning_rate=0.1)
    assert result.theta == pytest.approx([2.5], rel=1e-7)
    assert result.theta_history[:, 0] == pytest.approx(2.5 - 2.5 * 0.8**result.history_steps)
    assert result.learning_rate == 0.1


@pytest.mark.parametrize(
    ("rate", "status", "words"),
    [(1, "max_iter", "oscillates"), (1.1, "diverged", "=0.5"), (1e-8, "max_iter", "too slow")],
)
def test_a_bad_rate_is_named(rate, status, words):
    with pytest.warns(st.ConvergenceWarning, match=words):
        assert st.minimize(PARABOLA, 0, learning_rate=rate).status == status


def test_swings_that_only_rounding_widens_do_not_diverge():
    # At this rate the exact path is 0, 5, 0, 5, and so on. Each rounded swing is a little wider.
    with pytest.warns(st.ConvergenceWarning, match="oscillates"):
        result = st.minimize(
            lambda x: (x[0] - 2.5) ** 2,
            [0.0],
            gradient=lambda x: 2 * (1 + 2**-52) * (x - 2.5),
            learning_rate=1,
        )
    assert result.status == "max_iter"


def test_the_classic_stop_rule():
    result = st.minimize(PARABOLA, 0, learning_rate=0.1, stop="loss_change", tol=1e-6)
    assert (result.iterations, result.status) == (34, "stopped")
    assert result.theta == pytest.approx([2.4987323], abs=1e-7)


def test_a_rule_is_caught_on_a_saddle_only_if_it_stays():
    with pytest.warns(st.ConvergenceWarning, match="no minimum"):
        assert st.minimize("x^2-y^2+y^4", (1, 0), learning_rate=0.1).status == "saddle"
    assert st.minimize("x^2-y^2+y^4", (1, 1e-30), learning_rate=0.1).loss == pytest.approx(-0.25)


def test_momentum_follows_its_equation_under_a_schedule():
    x, velocity, path = 0.0, 0.0, [0.0]
    for number in range(5):
        velocity = 0.8 * velocity + 2 * (x - 2.5)
        path.append(x := x - 0.1 / (1 + number) * velocity)
    steps = st.descend(PARABOLA, 0, method=st.Momentum(0.8), learning_rate=lambda k: 0.1 / (1 + k))
    assert [next(steps).theta[0] for _ in path] == pytest.approx(path)


@pytest.mark.parametrize("method", METHODS)
def test_each_method_arrives_at_a_rate_of_our_choosing(method):
    result = st.minimize("(x-2)^2+3(y+1)^2", (0, 0), method=method, bounds={"x": (0, 1)})
    assert result.theta == pytest.approx(np.array([1, -1]), rel=1e-6)
    assert (result.learning_rate is None) == (method == "lbfgs")
