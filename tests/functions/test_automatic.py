"""The default method finds minima, and claims none that it has not found."""

import json
import math
import tracemalloc

import numpy as np
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as s
from scipy.optimize import rosen, rosen_der

import steepest as st
from steepest.functions.surfaces import SURFACES

quietly = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(params=["formula", "callable"])
def form(request):
    """The same text with its exact gradient, and as a black box."""
    return str if request.param == "formula" else lambda text: st.Formula(text).__call__


@pytest.mark.parametrize(
    ("text", "start", "minimum", "distance"),
    [
        ("1e-8*(x-3)^2", 0, 3, 1e-9),
        ("1e10+(x-3)^2", 0, 3, 1e-3),
        ("(x/1e6-3)^2", 0, 3e6, 1e-3),
        ("(x*1e12-3)^2", 1, 3e-12, 1e-20),
        ("x^2-y^2+y^4", (1, 0), (0, math.sqrt(0.5)), 1e-7),
        ("x^4-2x^2", 0, 1, 1e-7),
        ("1+x^4", 1, 0, 1e-3),
        ("1+(x-5000)^4", 0, 5000, 1e-3),
        ("-exp(-(x-3)^2)", 0, 3, 1e-7),
        ("x-log(x)", 10, 1, 1e-7),
        ("cosh(x)", 500, 0, 1e-7),
        ("(1-x)^2+100(y-x^2)^2", (-1.2, 1), (1, 1), 1e-8),
        ("(1-x)^2+100(y-x^2)^2", [2, 2], (1, 1), 1e-8),
        ("(x-1)^2+1e-20(y-2)^2", (0, 0), (1, 2), 1e-6),
        ("1e16(x-y)^2+(x+y-2)^2", (0, 3), (1, 1), 1e-6),
        ("(x-2)^2+abs(x)+(y-0.1)^2+abs(y)", (1, 1), (1.5, 0), 1e-5),
        ("max(x, y, -x-y)", (1, 2), (0, 0), 1e-6),
    ],
)
def test_finds_the_minimum(form, text, start, minimum, distance):
    result = st.minimize(form(text), start)
    assert result.converged
    assert "local" in result.message
    assert abs(result.theta) == pytest.approx(np.ravel(minimum), abs=distance, rel=0)


@pytest.mark.parametrize(
    ("text", "start"), [("(x+y-1)^2+1", (0, 0)), ("(x*y-1e8)^2+1", (1, 1)), ("(x*y-1)^2+1", (0, 0))]
)
def test_a_valley_of_equal_minima_is_converged(form, text, start):
    result = st.minimize(form(text), start)
    assert result.converged
    assert result.loss == pytest.approx(1, abs=1e-13)


@pytest.mark.parametrize(
    ("text", "start", "status"),
    [
        ("-log(x)", 1, "unbounded"),
        ("x", 0, "unbounded"),
        ("x^3", 1, "unbounded"),
        ("log(x)", 1, "unbounded"),
        ("x^2+log(y^12)", (1, -1.1), "unbounded"),
        ("x*y", (0, 0), "unbounded"),
        ("(y-x^2)(y-2x^2)", (0, 0), None),
        ("abs(x-y)-0.01(x+y)", (0, 0), None),
        ("log(s)+(m-57546.1)^2/(2s^2)", (0, 1), None),
        ("1+exp(-x)+y^2", (0, 1), None),
        ("1+(x-y)^2+exp(-x-y)", (1, 0), None),
        ("1+(y-x)^2+1/(1+x^2)", (1, 0), None),
        ("x^2+y^2+atan((0.09-x*z)/(0.3x+0.3y))", (0, 1.800222143286757, 0), None),
        ("5+(y-1/x)^2+exp(-x^2)", (1, 0), "stalled"),
        ("floor(x)", 0.5, "stalled"),
    ],
)
def test_no_minimum_is_never_converged(form, text, start, status):
    with pytest.warns(st.ConvergenceWarning) as caught:
        result = st.minimize(form(text), start)
    assert len(caught) == 1
    assert not result.converged
    assert status in (None, result.status)


def test_a_wall_around_the_domain():
    def walled(x):
        return x - math.log(x) if x > 0 else 1e25

    assert st.minimize(walled, 10).theta == pytest.approx([1])
    assert st.minimize(lambda x: x - math.log(x), 1e3).theta == pytest.approx([1])
    with pytest.warns(st.ConvergenceWarning, match="flat"):
        assert not st.minimize(walled, -1).converged


def test_float32_and_noise():
    assert st.minimize(lambda x: (np.float32(x) - 3) ** 2, 1).theta == pytest.approx([3])
    single = st.minimize(
        lambda x: (rosen(np.float32(x)), rosen_der(np.float32(x))), np.zeros(60), gradient=True
    )
    assert single.theta == pytest.approx(np.ones(60), abs=1e-4)
    random = np.random.default_rng(0)
    noisy = st.minimize(lambda x: ((x - [1, 2]) ** 2).sum() + 1e-6 * random.normal(), [5, 5])
    assert noisy.theta == pytest.approx([1, 2], abs=1e-2)


@pytest.mark.parametrize("surface", SURFACES.values(), ids=SURFACES)
def test_each_surface_ends_at_a_minimum_in_its_frame(surface):
    x = st.minimize(surface.formula, surface.start).theta
    hessian = [st.gradient(partial, x) for partial in st.gradient(surface.formula)]
    assert st.gradient(surface.formula, x) == pytest.approx([0, 0], abs=1e-7)
    assert np.linalg.eigvalsh(hessian).min() > 0
    assert all(low < value < high for value, (low, high) in zip(x, surface.ranges, strict=True))


POWERS = s.floats(-12, 12).map(lambda exponent: 10**exponent)


@given(POWERS, s.tuples(POWERS, POWERS), s.sampled_from([(0, 0), (-1.2, 1), (3, 0)]), s.booleans())
def test_units_do_not_move_the_answer(factor, units, start, supplied):
    result = st.minimize(
        lambda x: factor * (1 + rosen(x / units)),
        np.multiply(start, units),
        gradient=(lambda x: factor * rosen_der(x / units) / units) if supplied else None,
    )
    assert result.theta / units == pytest.approx([1, 1], rel=1e-6)


def least_squares(n):
    """A problem with columns of very different scale, as (matrix, target, value and gradient)."""
    random = np.random.default_rng(n)
    a, b = (
        random.normal(size=(3 * n, n)) * 10 ** random.uniform(-3, 3, n),
        random.normal(size=3 * n),
    )
    return a, b, lambda x: ((r := a @ x - b) @ r, 2 * a.T @ r)


@pytest.mark.parametrize("n", [5, 150])
def test_badly_scaled_least_squares(n):
    a, b, f = least_squares(n)
    free = st.minimize(f, np.zeros(n), gradient=True)
    assert free.loss == pytest.approx(f(np.linalg.lstsq(a, b)[0])[0], rel=1e-10)
    positive = st.minimize(f, np.zeros(n), gradient=True, bounds=(0, None))
    assert positive.loss == pytest.approx(scipy.optimize.nnls(a, b)[1] ** 2, rel=1e-10)


@quietly
@pytest.mark.parametrize(
    ("term", "lowest"), [("x^4-x^2", -0.25), ("(x-1)^4", 0), ("x^3", None), ("1+exp(-x)", None)]
)
def test_one_odd_variable_among_many(term, lowest):
    odd = st.Formula(term)
    slope = odd.diff()
    result = st.minimize(
        lambda x: (odd(x[0]) + x[1:] @ x[1:], np.r_[slope(x[0]), 2 * x[1:]]),
        np.r_[0, np.ones(199)],
        gradient=True,
    )
    assert result.converged == (lowest is not None)
    assert lowest is None or result.loss == pytest.approx(lowest, abs=1e-12)


def test_ill_conditioning_that_no_rescaling_removes():
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(100, 100)))[0]
    hessian = rotation * np.logspace(0, 9, 100) @ rotation.T
    result = st.minimize(
        lambda x: ((x - 1) @ (g := hessian @ (x - 1)) / 2, g), np.zeros(100), gradient=True
    )
    assert result.theta == pytest.approx(np.ones(100), rel=1e-8)
    assert result.iterations < 2000


def test_memory_is_linear_in_the_number_of_variables():
    weights = np.linspace(1, 10, 30_000)
    tracemalloc.start()
    result = st.minimize(
        lambda x: (weights @ (x - 1) ** 2, 2 * weights * (x - 1)), 0 * weights, gradient=True
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.theta == pytest.approx(np.ones_like(weights), rel=1e-8)
    assert peak < 150 * weights.nbytes


@pytest.mark.parametrize("n", [2, 100, 1000])
def test_rosenbrock_takes_about_the_gradient_calls_of_lbfgsb(n):
    def calls(minimize):
        values = []
        minimize(lambda x: values.append(rosen(x)) or rosen_der(x), np.resize([-1.2, 1], n))
        return 1 + np.flatnonzero(np.array(values) < 1e-10)[0]

    to_the_end = {"method": "L-BFGS-B", "options": {"ftol": 0, "gtol": 0}}
    peer = calls(lambda g, start: scipy.optimize.minimize(rosen, start, jac=g, **to_the_end))
    assert calls(lambda g, start: st.minimize(rosen, start, gradient=g)) <= 1.3 * peer


@quietly
def test_nist_nonlinear_regression(reference):
    solved = 0
    for name, case in json.loads((reference / "nist/nonlinear_certified.json").read_text()).items():
        data = np.genfromtxt(reference / f"nist/{name}.csv", delimiter=",", names=True)
        parameters = [f"b{i + 1}" for i in range(len(case["params"]))]
        model = st.Formula(case["model"], parameters + case["columns"])
        y, columns = data["y"], [data[column] for column in case["columns"]]

        def rss(b, model, y, columns):
            return np.sum((y - model(*b, *columns)) ** 2)

        for start in (case["start1"], case["start2"]):
            result = st.minimize(
                rss, start, args=(model, np.log(y) if name == "Nelson" else y, columns)
            )
            if result.converged:
                assert result.loss == pytest.approx(case["rss"], rel=1e-7), name
                solved += np.allclose(result.theta, case["params"], rtol=1e-4, atol=0)
    assert solved >= 24
