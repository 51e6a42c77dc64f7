import dataclasses
import math

import numpy as np
import pytest
import scipy.optimize
import sympy
from hypothesis import given
from hypothesis import strategies as s
from scipy.optimize import rosen, rosen_der, rosen_hess

import steepest as st


def test_the_function_receives_the_form_of_the_start():
    target = np.arange(6.0).reshape(2, 3)
    assert st.minimize(lambda x: math.cosh(x - 2), 0).theta == pytest.approx([2])
    matrix = st.minimize(lambda m, t: ((m - t) ** 2).sum(), np.ones((2, 3)), args=(target,))
    assert matrix.theta == pytest.approx(target.ravel(), abs=1e-8)
    named = st.minimize(
        lambda p: (p["k"] - 1) ** 2 + ((p["w"] - 2) ** 2).sum(), {"w": [0, 0], "k": 0}
    )
    assert named.names == ("w[0]", "w[1]", "k")
    assert named.theta == pytest.approx([2, 2, 1])
    assert st.minimize("(x-1)^2+(y-2)^2", {"y": 0, "x": 0}).theta == pytest.approx([1, 2])
    assert st.minimize((sympy.Symbol("t") - 4) ** 2, 0).theta == pytest.approx([4])


def test_ill_behaved_functions_give_the_same_answer():
    def edits(x):
        value = rosen(x)
        x[:] = 0
        return np.array([value])

    start = np.array([-1.2, 1])
    assert np.array_equal(st.minimize(edits, start).theta, st.minimize(rosen, start).theta)
    assert start.tolist() == [-1.2, 1]


def test_maximize_reports_f_itself():
    seen = []
    result = st.maximize("5-(x-2)^2", 0, callback=seen.append)
    assert (result.loss, result.loss_history[0]) == pytest.approx((5, 1))
    assert (seen[0].loss, seen[0].gradient[0]) == (1, 4)
    assert "local maximum" in result.message


def test_descend_yields_the_frozen_steps_of_minimize():
    steps = list(st.descend(rosen, [-1.2, 1], gradient=rosen_der))
    result = st.minimize(rosen, [-1.2, 1], gradient=rosen_der)
    assert np.array_equal([step.theta for step in steps], result.theta_history)
    assert np.array_equal(steps[3].gradient, rosen_der(steps[3].theta))
    with pytest.raises(dataclasses.FrozenInstanceError):
        steps[0].loss = 0


def test_a_callback_or_the_budget_ends_the_run():
    stopped = st.minimize(rosen, [-1.2, 1], callback=lambda step: step.number == 3)
    assert (stopped.status, stopped.iterations) == ("stopped", 3)
    with pytest.warns(st.ConvergenceWarning, match="max_iter"):
        assert st.minimize(rosen, [-1.2, 1], max_iter=3).status == "max_iter"


@given(s.integers(0, 2**32), s.booleans(), s.sampled_from(["auto", "lbfgs"]))
def test_bounds_are_never_crossed(seed, supplied, method):
    random = np.random.default_rng(seed)
    low, target = random.normal(size=(2, 3))
    high = low + random.choice([0, 1e-7, 1, np.inf], 3)

    def f(x):
        assert ((low <= x) & (x <= high)).all()
        value = ((x - target) ** 2).sum()
        return (value, 2 * (x - target)) if supplied else value

    result = st.minimize(
        f, low, gradient=supplied, bounds=zip(low, high, strict=True), method=method
    )
    assert result.theta == pytest.approx(target.clip(low, high), abs=1e-6)


@pytest.mark.parametrize("rate", ["auto", 0.1])
@pytest.mark.parametrize("n", [3, 100])
@pytest.mark.parametrize(
    "spoil", [lambda g: 2 * g, lambda g: -g, lambda g: 0 * g, lambda g: g + 0.1], ids=list("2-0+")
)
def test_a_wrong_gradient_is_named(spoil, n, rate):
    def gradient(x):
        return np.r_[2 * x[:2], spoil(2 * x[2]), 2 * x[3:]]

    with pytest.warns(
        st.ConvergenceWarning, match=r"gradient disagrees with f in x\[2\] \([^)]*\)\."
    ):
        result = st.minimize(
            lambda x: x @ x, np.ones(n), gradient=gradient, learning_rate=rate, max_iter=300
        )
    assert not result.converged


def test_a_subgradient_or_an_approximate_gradient_is_not_blamed():
    kinked = st.minimize(lambda x: abs(x).sum(), [0, 2], gradient=np.sign)
    assert kinked.theta == pytest.approx([0, 0], abs=1e-8)
    rough = st.minimize(rosen, [-1.2, 1], gradient=lambda x: scipy.optimize.approx_fprime(x, rosen))
    assert rough.theta == pytest.approx([1, 1], abs=1e-4)


@pytest.mark.parametrize("error", [ValueError("mine"), KeyError("mine"), TypeError("mine")])
def test_an_error_in_the_users_code_reaches_them_unchanged(error):
    def f(x):
        if x > 1:
            raise error
        return (x - 3) ** 2

    with pytest.raises(type(error)) as caught:
        st.minimize(f, 0)
    assert caught.value is error


@pytest.mark.parametrize("solve", [st.minimize, st.descend])
@pytest.mark.parametrize(
    ("f", "start", "settings", "cause"),
    [
        ("log(x)", -1, {}, "not finite at the start"),
        (lambda x: x**2, [1, 2], {}, "one number, not an array"),
        (lambda x: (x * x, 2 * x), 1, {}, "gradient=True"),
        ("x+y", [1, 2, 3], {}, "start has length 3"),
        ("x+y", {"x": 1, "z": 1}, {}, "no variable 'z'"),
        ("x^2", np.nan, {}, "start must be finite"),
        ("x^2", 5, {"bounds": [(0, 1)]}, "outside the bounds: x = 5"),
        ("x^2", 0, {"bounds": [(1, -1)]}, "low to high"),
        (rosen, [0, 0], {"bounds": [(0, 1)] * 3}, "bounds must be"),
        (rosen, [0, 0], {"gradient": lambda x: [1, 2, 3]}, "gradient has length 3"),
        (lambda x, y: x * y, [1, 2], {}, r"lambda p: f\(\*p\)"),
        (rosen, [0, 0], {"max_evals": 2}, "max_evals must be"),
        ("x^2", 1, {"method": "newton"}, "Unknown method"),
        ("x^2", 1, {"method": "lbfgs", "learning_rate": 0.1}, "own step"),
    ],
)
def test_refuses_by_name(solve, f, start, settings, cause):
    with pytest.raises(ValueError, match=cause):
        solve(f, start, **settings)


def test_as_a_scipy_method():
    path = []
    result = scipy.optimize.minimize(
        lambda x, k: (k * rosen(x), k * rosen_der(x)),
        [-1.2, 1],
        args=(1e-12,),
        jac=True,
        method=st.scipy_method,
        bounds=scipy.optimize.Bounds(-2, [0.5, 2]),
        tol=1e-8,
        callback=path.append,
    )
    assert (result.success, result.status, result.nit) == (True, 0, len(path))
    assert result.x == pytest.approx([0.5, 0.25])
    assert min(result.nfev, result.njev) > result.nit


def test_scipy_callbacks_stop_and_constraints_are_refused():
    def stop(intermediate_result):
        if intermediate_result.fun < 1:
            raise StopIteration

    def solve(**settings):
        return scipy.optimize.minimize(rosen, [-1.2, 1], method=st.scipy_method, **settings)

    result = solve(callback=stop)
    assert not result.success
    assert 0.01 < result.fun < 1
    with pytest.raises(ValueError, match="constraints"):
        solve(constraints={"type": "eq", "fun": sum})
    with pytest.warns(scipy.optimize.OptimizeWarning, match="'gtol'"):
        assert solve(options={"gtol": 1e-3, "unheard_of": None}, hess=rosen_hess).success


def test_basinhopping_may_start_it_outside_the_bounds():
    def f(x):
        assert ((x >= 0) & (x <= 1)).all()
        return (x[0] - 1) ** 2 + (x[1] + 0.5) ** 2

    inner = {"method": st.scipy_method, "bounds": [(0, 1), (0, 1)]}
    answer = scipy.optimize.basinhopping(f, [0.5, 0], niter=5, rng=0, minimizer_kwargs=inner)
    assert answer.x == pytest.approx([1, 0], abs=1e-7)


@pytest.mark.parametrize("supplied", [False, True])
def test_the_point_has_the_form_of_a_nested_start(supplied):
    def f(p):
        (first, second), b = p["layers"], p["b"]
        w, v, u = first["w"] - 1, second[0] - 2, second[1] - 3
        value = (w**2).sum() + v @ v + u**2 + (b - 4) ** 2
        slopes = {"b": 2 * (b - 4), "layers": [{"w": 2 * w}, (2 * v, 2 * u)]}
        return (value, slopes) if supplied else value

    start = {"layers": [{"w": np.zeros((1, 2))}, (np.zeros(2), 0)], "b": 0}
    result = st.minimize(f, start, gradient=supplied)
    assert result.names[1:3] == ("layers[0].w[0, 1]", "layers[1][0][0]")
    first, second = result.point["layers"]
    assert first["w"] == pytest.approx(np.ones((1, 2)))
    assert isinstance(second, tuple)
    assert [*second[0], second[1], result.point["b"]] == pytest.approx([2, 2, 3, 4])


@pytest.mark.parametrize("settings", [{}, {"method": "adam"}, {"starts": 3}])
@pytest.mark.parametrize("budget", [40, 41, 100, 200])
def test_max_evals_is_never_passed(budget, settings):
    calls = []
    with pytest.warns(st.ConvergenceWarning, match="max_evals"):
        result = st.minimize(
            lambda x: calls.append(x) or rosen(x), [-1.2, 1], max_evals=budget, **settings
        )
    assert result.status == "max_iter"
    assert result.evaluations == len(calls) == budget
    assert result.loss == rosen(result.theta) < rosen([-1.2, 1])


@pytest.mark.parametrize("bounds", [None, (-5, 5)])
def test_several_starts_find_each_minimum_once(bounds):
    himmelblau = "(x^2+y-11)^2 + (x+y^2-7)^2 + x/100"
    result = st.minimize(himmelblau, [3, 2], starts=20, bounds=bounds)
    found = [minimum.theta[0] for minimum in (result, *result.others)]
    assert found == pytest.approx([-3.779, -2.805, 3, 3.584], abs=2e-3)
    assert st.maximize("-(x^2-1)^2 + x/10", -1, starts=10).point > 0


def test_several_starts_tell_of_a_lower_run_that_found_no_minimum():
    result = st.minimize("x^3 - 3x", 2, starts=10)
    assert result.point == pytest.approx(1)
    assert "ended as unbounded" in result.message


def test_a_refusal_off_the_path_does_not_end_the_run():
    def f(x):
        if x <= 0:
            raise ValueError("x must be positive")
        return x - math.log(x)

    assert st.minimize(f, 10, learning_rate=0.4).theta == pytest.approx([1])
