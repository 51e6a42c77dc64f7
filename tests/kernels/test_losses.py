import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from steepest.kernels.losses import (
    binomial,
    huber,
    logistic,
    poisson,
    slopes,
    squared,
    tweedie,
    with_loss,
)
from steepest.objective.losses import Softmax

PARAMETERS = {huber: 1.5, tweedie: 1.25}
# Each gives the loss and its slope.
CLOSED_FORMS = {
    squared: lambda eta, y: ((eta - y) ** 2 / 2, eta - y),
    huber: lambda eta, y: (special.huber(1.5, eta - y), np.clip(eta - y, -1.5, 1.5)),
    logistic: lambda eta, y: (
        -special.log_expit(np.where(y, eta, -eta)),
        np.where(y, -special.expit(-eta), special.expit(eta)),
    ),
    poisson: lambda eta, y: (special.kl_div(y, np.exp(eta)), np.exp(eta) - y),
    tweedie: lambda eta, y: (
        np.exp(0.75 * eta) / 0.75 + 4 * y * np.exp(-eta / 4) - y**0.75 * 16 / 3,
        np.exp(0.75 * eta) - y * np.exp(-eta / 4),
    ),
    binomial: lambda eta, y: (
        special.rel_entr(y, special.expit(eta)) + special.rel_entr(1 - y, special.expit(-eta)),
        (1 - y) * special.expit(eta) - y * special.expit(-eta),
    ),
}


def compiled(loss, eta, y, w=None):
    eta, y = np.array(eta, float), np.array(y, float)
    w = np.ones(len(y)) if w is None else np.array(w, float)
    return with_loss(slopes, loss)(eta, y, w, PARAMETERS.get(loss, np.inf)), eta


@pytest.mark.parametrize("reach", [3, 600])
@pytest.mark.parametrize("loss", CLOSED_FORMS, ids=lambda loss: loss.__name__)
def test_against_closed_forms(loss, reach):
    random = np.random.default_rng(0)
    eta, w = random.uniform(-reach, reach, 203), random.uniform(0, 2, 203)
    y = random.integers(0, 2 if loss == logistic else 9, 203) / (8 if loss == binomial else 1)
    losses, gradient = CLOSED_FORMS[loss](eta, y)
    total, found = compiled(loss, eta, y, w)
    assert_allclose(total, w @ losses, rtol=1e-12)
    assert_allclose(found, w * gradient, rtol=1e-12)


@pytest.mark.parametrize("loss", CLOSED_FORMS, ids=lambda loss: loss.__name__)
def test_nan_reaches_the_loss_and_its_own_slope(loss):
    eta = np.where(np.arange(37) == 5, np.nan, 0.5)
    total, found = compiled(loss, eta, np.ones(37))
    assert np.isnan(total)
    assert np.flatnonzero(np.isnan(found)).tolist() == [5]


def test_a_loss_near_zero_keeps_its_digits():
    assert_allclose(compiled(logistic, [50], [1])[0], np.exp(-50), rtol=1e-14)
    # For a large count y and a mean of y exp(d), half the deviance is close to y d² / 2.
    assert_allclose(compiled(poisson, [np.log(1e15) + 1e-7], [1e15])[0], 5, rtol=1e-6)
    assert_allclose(compiled(tweedie, [np.log(16) + 1e-7], [16])[0], 4e-14, rtol=1e-6)
    assert_allclose(compiled(binomial, [np.log(3) + 1e-7], [0.75])[0], 3e-14 / 32, rtol=1e-6)
    assert_allclose(compiled(binomial, [-50], [0])[0], np.exp(-50), rtol=1e-14)
    total = Softmax().slopes(np.array([[50.0, 0, 0]]), np.zeros(1), np.ones(1))
    assert_allclose(total, 2 * np.exp(-50), rtol=1e-14)


def test_a_weightless_row_cannot_overflow_the_poisson_loss():
    total, found = compiled(poisson, [0, 1e4], [0, 1e9], [1, 0])
    assert (total, found.tolist()) == (1, [1, 0])


@pytest.mark.parametrize("reach", [3, 3000])
def test_softmax_against_scipy(reach):
    random = np.random.default_rng(0)
    eta, w = random.uniform(-reach, reach, (50, 5)), random.uniform(0, 2, 50)
    y, found = random.integers(0, 5, 50), eta.copy()
    total = Softmax().slopes(found, y.astype(float), w)
    assert_allclose(total, -w @ special.log_softmax(eta, 1)[np.arange(50), y], rtol=1e-13)
    assert_allclose(found, w[:, None] * (special.softmax(eta, 1) - np.eye(5)[y]), atol=1e-14)
