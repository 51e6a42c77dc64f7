import numpy as np
import pytest
from drawn import artists, holds, points, quietly, title

import steepest as st


def verdicts(figure):
    """The name and the rate of each panel."""
    headings = (title(ax).split("\n")[0].split(": rate ") for ax in figure.axes)
    return [(name, float(rate.replace("−", "-"))) for name, rate in headings]


@pytest.mark.parametrize("curvature", [1e-6, 2, 3e7])
def test_rates_are_found_from_the_function(curvature):
    figure = st.compare_learning_rates(f"{curvature / 2} (x - 3)^2 - {curvature}", 0)
    names, rates = zip(*verdicts(figure), strict=True)
    assert names == ("Too slow", "Good", "Oscillating", "Diverging")
    # On a parabola, each step multiplies the distance from the minimum by this.
    slow, good, swing, wild = factors = 1 - curvature * np.array(rates)
    assert wild < -1 < swing < -0.5 < good < 0.7 < 0.9 < slow
    for ax, factor in zip(figure.axes, factors, strict=True):
        np.testing.assert_allclose(points(ax, "path")[:3, 0], 3 - 3 * factor ** np.arange(3))


def test_all_four_are_found_in_a_narrow_valley():
    names = [name for name, _ in verdicts(st.compare_learning_rates("x^2 + 25y^2", [-2.7, 1]))]
    assert names == ["Too slow", "Good", "Oscillating", "Diverging"]


def test_labels_say_what_happened_and_not_what_was_expected():
    figure = st.compare_learning_rates("(x - 2.5)^2 - 1", 0, [1.1, 1, 1e-8, 0.3])
    assert [name for name, _ in verdicts(figure)] == [
        "Diverging",
        "Oscillating",
        "Too slow",
        "Good",
    ]
    for f in ("-log(x)", "x^3"):
        assert "Good" not in dict(verdicts(st.compare_learning_rates(f, -1 if "3" in f else 1)))
    assert "Diverging" not in dict(verdicts(st.compare_learning_rates("1 - exp(-x^2)", 1)))


def test_each_rule_races_on_its_own_path():
    f, methods = "x^2 + 25y^2", ["gd", st.Momentum(0.5), st.Momentum(0.8), "adam"]
    ground, _ = st.compare_methods(f, [-2.7, 1], methods, learning_rate=0.02, max_iter=40).axes
    paths = artists(ground, "path")
    for path, method in zip(paths, methods, strict=True):
        run = quietly(st.minimize, f, [-2.7, 1], method=method, learning_rate=0.02, max_iter=40)
        np.testing.assert_array_equal(path.get_xydata(), run.theta_history)
    assert len({(path.get_color(), path.get_linestyle()) for path in paths}) == 4


def test_by_default_every_rule_gets_a_rate_that_works():
    ground, _ = st.compare_methods("500(x - 1)^2 + 2000y^2", [-2, 1], max_iter=80).axes
    ends = [path.get_xydata()[-1] for path in artists(ground, "path")]
    np.testing.assert_allclose(ends, [[1, 0]] * 6, atol=0.15)


def test_a_diverged_rule_does_not_squash_the_others():
    ground, heights = st.compare_methods(
        "x^4 + y^2", [2, 1], ["gd", "adam"], learning_rate=0.3
    ).axes
    assert heights.get_legend_handles_labels()[1][0].endswith("diverged")
    assert holds(ground, artists(ground, "path")[1].get_xydata())
    assert np.ptp(ground.get_xlim()) < 10
    assert heights.get_ylim()[1] < 1000


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda: st.compare_learning_rates("x^2", 1, [0.1, -1]), "Each rate"),
        (lambda: st.compare_learning_rates("x^2", 1, []), "from 1 to 12"),
        (lambda: st.compare_learning_rates("x^2", 0), "gradient is zero"),
        (lambda: st.compare_methods("x^2", 1, ["newton"]), "Unknown method"),
        (lambda: st.compare_methods("log(x)", -1), "not finite at the start"),
    ],
)
def test_bad_input_is_named(draw, cause):
    with pytest.raises(ValueError, match=cause):
        draw()
