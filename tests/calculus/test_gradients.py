import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as s
from scipy.optimize import rosen, rosen_der

import steepest as st

BOWLS = ["x^2+3y^2", lambda p: p[0] ** 2 + 3 * p[1] ** 2]


@pytest.mark.parametrize("f", BOWLS)
def test_slopes_of_a_bowl(f):
    assert st.gradient(f, (1, 1)) == pytest.approx([2, 6], rel=1e-12)
    assert st.gradient(f)([1, 2]) == pytest.approx([2, 12], rel=1e-12)
    assert st.partial_derivative(f, 1, (1, 1)) == pytest.approx(6, rel=1e-12)
    assert st.partial_derivative(f, 0)([4, 1]) == pytest.approx(8, rel=1e-12)
    assert st.directional_derivative(f, (1, 1), (3, 4)) == pytest.approx(6, rel=1e-12)


def test_a_formula_gives_functions_that_print():
    assert str(st.gradient("x^2+3y^2")) == "[2*x, 6*y]"
    assert str(st.partial_derivative("x^2*y", "y")) == "x^2"


def test_the_gradient_has_the_form_of_the_point():
    matrix = np.arange(6.0).reshape(2, 3)
    slopes = st.gradient(lambda p: p["b"] * (p["W"] ** 2).sum(), {"W": matrix, "b": 2})
    assert slopes["W"] == pytest.approx(4 * matrix, abs=1e-10)
    assert slopes["b"] == pytest.approx(55)


def test_variables_of_very_different_sizes():
    slopes = st.gradient(lambda p: math.log(p[0]) + math.log(p[1]), [1e-12, 1e12])
    assert slopes == pytest.approx([1e12, 1e-12], rel=1e-9, abs=0)


def test_a_crease_has_a_slope_only_along_it():
    with pytest.warns(UserWarning, match="no derivative by x:"):
        assert st.gradient("abs(x)+y", (0, 0)) == pytest.approx([np.nan, 1], nan_ok=True)
    assert st.directional_derivative("max(x,y)", (1, 1), (1, 1)) == pytest.approx(math.sqrt(0.5))


VECTORS = s.lists(s.floats(-2, 2).map(lambda v: round(v, 3) or 0.5), min_size=3, max_size=3)


@given(VECTORS, VECTORS, s.sampled_from([rosen, "sin(x*y)+exp(z)*x"]))
def test_no_direction_is_steeper_than_the_gradient(at, direction, f):
    slopes = st.gradient(f, at)
    norm = np.linalg.norm(slopes)
    if norm:
        assert st.directional_derivative(f, at, slopes) == pytest.approx(norm, rel=1e-9)
    assert st.directional_derivative(f, at, direction) <= norm * (1 + 1e-9)


def test_check_gradient_names_the_wrong_components():
    at = [-1.2, 1.0, 0.7, 2.0]
    assert st.check_gradient(rosen, rosen_der, at)
    assert st.check_gradient(rosen, rosen_der, np.ones(4))
    assert st.check_gradient(lambda x: (rosen(x), rosen_der(x)), True, at)
    assert st.check_gradient(lambda x: rosen(np.float32(x)), lambda x: rosen_der(np.float32(x)), at)
    check = st.check_gradient(rosen, lambda x: rosen_der(x) * [1, 1.001, 1, -1], at)
    assert not check
    assert check.wrong == ("x[1]", "x[3]")
    assert "x[3] (given -302, measured 302)" in str(check)
    assert st.check_gradient("a^2+b^2", lambda p: [2 * p[0], p[1]], [1, 1]).wrong == ("b",)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda f: st.directional_derivative(f, (1, 1), (0, 0)), "direction must"),
        (lambda f: st.directional_derivative(f, (1, 1), (1, 2, 3)), "direction has length 3"),
        (lambda f: st.partial_derivative(f, "z", (1, 1)), "no variable 'z'"),
        (lambda f: st.gradient(f, (1, np.nan)), "at must be finite"),
    ],
)
@pytest.mark.parametrize("f", BOWLS)
def test_refuses_by_name(f, call, cause):
    with pytest.raises(ValueError, match=cause):
        call(f)


@pytest.mark.parametrize("exact", [True, False])
def test_hessian_in_any_units(exact):
    f = st.Formula("exp(x/1e6) * sin(1e4 y) + x z")
    grown, sine, cosine = np.exp(2), np.sin(3), np.cos(3)
    expected = [
        [1e-12 * grown * sine, 1e-2 * grown * cosine, 1],
        [1e-2 * grown * cosine, -1e8 * grown * sine, 0],
        [1, 0, 0],
    ]
    found = st.hessian(f if exact else f.__call__, [2e6, 3e-4, 0])
    assert found == pytest.approx(np.array(expected), rel=1e-6, abs=1e-6)
    assert found[0, 0] == pytest.approx(expected[0][0], rel=1e-6, abs=0)
