import numpy as np
import pytest

import steepest as st
from sweeps.curves import trial


@pytest.mark.parametrize("seed", [*range(9), 142, 304])  # The last two are waves with aliases.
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


@pytest.mark.parametrize("seed", range(4))
def test_of_two_mirrored_fits_the_one_with_positive_parameters_is_chosen(seed):
    dose = np.logspace(-3, 2, 30)
    y = 1 + 3 / (1 + (dose / 0.2) ** 1.5) + 0.02 * np.random.default_rng(seed).normal(size=30)
    fit = st.fit_curve("c + a/(1 + (x/k)^h)", dose, y, random_state=seed)
    assert fit.values == pytest.approx({"a": 3, "c": 1, "h": 1.5, "k": 0.2}, rel=0.05)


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


@pytest.mark.parametrize("seed", range(2))
def test_overlapping_peaks_do_not_settle_on_one_place(seed):
    """The curve of NIST's Gauss3."""
    text = "a*exp(-b*x) + c*exp(-(x - d)^2/f^2) + g*exp(-(x - h)^2/i^2)"
    x, noise = np.arange(1.0, 251), 2.3 * np.random.default_rng(seed).normal(size=250)
    y = st.Formula(text)(98.9, 0.0109, 100.7, 111.6, 23.3, 73.7, 147.8, 19.7, x) + noise
    assert st.fit_curve(text, x, y, random_state=seed).result.loss < noise @ noise


@pytest.mark.parametrize("rate", [0.1, 0.2, 0.3])
def test_growth_by_year_has_the_rate_and_the_interval_of_growth_since_2000(rate):
    year = np.arange(1990.0, 2021)
    y = np.exp(rate * (year - 2000)) * (1 + 0.05 * np.random.default_rng(0).normal(size=year.size))
    raw, centred = (st.fit_curve("a*exp(r*x)", x, y) for x in (year, year - 2000))
    assert raw.stderr["r"] == pytest.approx(centred.stderr["r"], rel=1e-4)
    rates = np.log(raw.conf_int["a"])[::-1] / -2000
    assert rates == pytest.approx(centred.conf_int["r"], rel=0.01)


def test_a_wave_against_unix_time():
    x = 1.7e9 + np.linspace(0, 864_000, 300)
    y = 5 * np.sin(2 * np.pi * x / 86_400) + np.random.default_rng(0).normal(size=x.size)
    fit = st.fit_curve("a*sin(2*pi*x/period + phi)", x, y)
    assert abs(fit.values["period"] - 86_400) < 3 * fit.stderr["period"] < 300


@pytest.mark.parametrize("seed", range(1, 5))
def test_a_decay_that_can_only_chase_one_row_has_no_best_fit(seed):
    x, y = np.linspace(0, 10, 25), np.random.default_rng(seed).normal(size=25) + 2 * np.eye(25)[0]
    with pytest.warns(st.ConvergenceWarning, match="plateau|limit of floats"):
        assert st.fit_curve("a*exp(-x/tau) + c", x, y).result.evaluations < 30_000


def test_a_long_table_takes_few_passes_even_if_the_same_seed_drew_it():
    random = np.random.default_rng(0)
    x = random.uniform(0, 10, 200_000)
    y = 3 * np.exp(-((x - 4) ** 2)) + random.normal(0, 0.3, x.size)
    result = st.fit_curve("a*exp(-(x - m)^2/s^2)", x, y, [2, 4.5, 1.5]).result
    assert result.iterations <= 3
    assert result.evaluations <= 12
