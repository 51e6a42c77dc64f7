import numpy as np
import pytest
from drawn import artists, assert_level, holds, points

import steepest as st


def arrows(quiver):
    return quiver.get_offsets(), np.column_stack([quiver.U, quiver.V])


@pytest.mark.parametrize(
    "f", ["x^2 + x*y + 3y^2", lambda p: p[0] ** 2 + p[0] * p[1] + 3 * p[1] ** 2]
)
def test_arrows_equal_the_gradient_and_cross_contours_squarely(f):
    figure = st.plot_gradient_field(f, ranges=[(-6, 6), (-2, 2)])
    figure.canvas.draw()
    (ax,) = figure.axes
    (quiver,) = artists(ax, "gradient")
    tails, vectors = arrows(quiver)
    assert len(tails) > 80
    np.testing.assert_allclose(vectors, tails @ [[2, 1], [1, 6]], atol=1e-6)
    assert_level(ax, lambda x, y: x**2 + x * y + 3 * y**2)
    origin, corner = ax.transData.transform([(0, 0), (1, 1)])
    assert quiver.angles == "xy"
    assert corner[0] - origin[0] == pytest.approx(corner[1] - origin[1])


@pytest.mark.parametrize(
    ("f", "minima"),
    [
        (
            "(x^2 + y - 11)^2 + (x + y^2 - 7)^2",
            [(3, 2), (-2.81, 3.13), (-3.78, -3.28), (3.58, -1.85)],
        ),
        ("(x - 40)^2 + (y + 25)^2", [(40, -25)]),
        ("x - log(x - 10) + y^2", [(11, 0)]),
    ],
)
def test_default_view_holds_the_minima(f, minima):
    (ax,) = st.plot_gradient_field(f).axes
    assert holds(ax, np.array(minima))
    assert np.isfinite(arrows(artists(ax, "gradient")[0])[1]).all()


def test_slope_in_every_direction():
    compass, wave = st.plot_directional_derivative("x^2 + 3y^2", [1, 1]).axes
    degrees, slopes = points(wave, "slopes").T
    dx, dy = 1e-5 * np.cos(np.radians(degrees)), 1e-5 * np.sin(np.radians(degrees))
    rise = (1 + dx) ** 2 + 3 * (1 + dy) ** 2 - (1 - dx) ** 2 - 3 * (1 - dy) ** 2
    np.testing.assert_allclose(slopes, rise / 2e-5, atol=1e-8)
    spots = [spot.get_xydata()[0] for spot in artists(wave, "spot")]
    expected = [(0, 2), (90, 6), (71.565051, 40**0.5), (251.565051, -(40**0.5))]
    np.testing.assert_allclose(spots, expected, rtol=1e-7)
    (from_gradient,) = wave.child_axes
    assert from_gradient.get_xticklabels()[0].get_text() == "φ = 0°"
    assert from_gradient.get_xticks()[0] == pytest.approx(degrees[slopes.argmax()], abs=1)
    (tail,), (vector,) = arrows(artists(compass, "gradient")[0])
    np.testing.assert_allclose([*tail, *vector / vector[0]], [1, 1, 1, 3])


def test_flat_point_has_no_steepest_direction():
    compass, wave = st.plot_directional_derivative("x^2 + y^2", [0, 0]).axes
    assert not artists(compass, "gradient")
    assert not points(wave, "slopes")[:, 1].any()


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda: st.plot_gradient_field("x^2"), "two variables"),
        (lambda: st.plot_gradient_field("sqrt(-1 - x^2 - y^2)"), "undefined"),
        (lambda: st.plot_directional_derivative(sum, [1, 2, 3]), "two variables"),
        (lambda: st.plot_directional_derivative("log(x) + y", [-1, 0]), "no finite gradient"),
    ],
)
def test_bad_input_is_named(draw, cause):
    with pytest.raises(ValueError, match=cause):
        draw()
