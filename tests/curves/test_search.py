import numpy as np
import pytest

import steepest as st
from sweeps.curves import trial


@pytest.mark.parametrize("seed", range(9))
def test_a_slice_of_the_sweep(seed):
    kind, fit, found, _ = trial(seed)
    assert found, kind
    assert "separate guesses led to this fit. A better one may exist." in fit.notes[0]


def test_the_plainest_of_equal_fits_is_chosen():
    x = np.arange(60.0)
    y = 2 * np.exp(-((x / 40) ** 2)) * np.sin(0.5 * x + 1)
    fit = st.fit_curve("a*exp(-(x/s)^2)*sin(w*x + phi)", x, y)
    assert (fit.values["s"], abs(fit.values["w"])) == pytest.approx((40, 0.5))
    assert abs(fit.values["phi"]) <= np.pi


def test_a_rival_is_named():
    x = np.linspace(0, 10, 80)
    noise = 0.02 * np.random.default_rng(0).normal(size=40)
    y = np.exp(-4 * (x - 2) ** 2) + 1.001 * np.exp(-4 * (x - 8) ** 2) + np.r_[noise, noise[::-1]]
    fit = st.fit_curve("a*exp(-4(x - m)^2)", x, y)
    assert fit.values["m"] == pytest.approx(8, abs=0.02)
    (note,) = [note for note in fit.notes if "nearly as good" in note]
    assert float(note.split("m = ")[1][:-1]) == pytest.approx(2, abs=0.02)


def test_a_long_table_is_searched_on_a_sample_and_fitted_whole():
    random, lengths = np.random.default_rng(0), []
    x = random.uniform(0, 10, 50_000)
    y = 3 * np.exp(-x / 2) + random.normal(size=x.size)

    def decay(x, a, tau):
        lengths.append(x.size)
        return a * np.exp(-x / tau)

    for f in (decay, "a*exp(-x/tau)"):
        fit = st.fit_curve(f, x, y)
        shape = np.exp(-x / fit.values["tau"])
        assert np.array([shape, x * shape]) @ (y - fit.predict(x)) == pytest.approx(
            [0, 0], abs=1e-4
        )
    assert lengths.count(x.size) < 50
