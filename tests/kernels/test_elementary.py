import math
from decimal import Decimal, localcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose

from steepest.kernels import elementary
from steepest.kernels.compiler import Kernel, Out

FEW_ROUNDINGS = 4 * np.finfo(float).eps
NEAR_ZERO = np.geomspace(1e-150, 1, 2000)


def all_four(x, out: Out):
    for i in range(len(x)):
        out[0, i], out[1, i] = elementary.exp_and_excess(x[i])
        out[2, i], out[3, i] = elementary.log(x[i]), elementary.log1p(x[i])


@pytest.fixture(scope="module")
def compiled():
    """Helpers can be called only from a kernel, which is also where they are vectorised."""
    kernel = Kernel(all_four)

    def call(name, x):
        out = np.empty((4, len(x)))
        kernel(np.array(x, float), out)
        return out[["exp", "excess", "log", "log1p"].index(name)]

    return call


@pytest.mark.parametrize(
    ("name", "x"),
    [
        ("exp", np.r_[np.linspace(-708, 708, 100_001), NEAR_ZERO, -NEAR_ZERO]),
        ("log", np.r_[np.geomspace(1e-307, 1e308, 100_001), 1 + NEAR_ZERO, 1 - NEAR_ZERO / 2]),
        ("log1p", np.r_[np.linspace(0, 1, 100_001), NEAR_ZERO]),
    ],
)
def test_against_numpy(compiled, name, x):
    assert_allclose(compiled(name, x), getattr(np, name)(x), rtol=FEW_ROUNDINGS)


def test_the_excess_keeps_its_digits_near_zero(compiled):
    x = np.outer([-1, 1], np.r_[np.geomspace(1e-30, 700, 300), np.linspace(0.3, 1, 100)]).ravel()
    with localcontext(prec=100):
        exact = [float(v.exp() - 1 - v) for v in map(Decimal, x)]
    assert_allclose(compiled("excess", x), exact, rtol=1e-14)


def test_exp_is_clipped_and_does_not_wrap_around(compiled):
    expected = [math.exp(708)] * 2 + [math.exp(-708)] * 2
    assert_allclose(compiled("exp", [710, np.inf, -1e6, -np.inf]), expected, rtol=FEW_ROUNDINGS)


@pytest.mark.parametrize("name", ["exp", "excess", "log1p"])
def test_nan_stays_nan(compiled, name):
    x = np.where(np.arange(37) % 3, 0.5, np.nan)
    assert (np.isnan(compiled(name, x)) == np.isnan(x)).all()
