import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import odeint
from scipy.optimize import curve_fit

import steepest as st
from steepest.curves.function import PythonCurve
from steepest.curves.guesses import Guesser, WholeTable
from steepest.curves.search import _WIDE, _Searcher
from sweeps.curves import trial


# The last have a base near 1, a faint phase, and a base that looks linear beside a factor near 0.
@pytest.mark.parametrize("seed", [*range(26), 1165, 20443, 72899])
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
        assert np.array([shape, x * shape]) @ fit.residuals == pytest.approx([0, 0], abs=1e-4)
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


ORAL = "conc = Dose*ka/(V*(ka - ke))*(exp(-ke*Time) - exp(-ka*Time))"
GOMPERTZ = "circumference = A*exp(-b2*b3^age)"


@pytest.mark.parametrize("seed", range(2))
def test_a_gompertz_curve_on_ages_in_days(reference, seed):
    """The sum of squares is that of R's `nls` with `SSgompertz`."""
    fit = st.fit_curve(GOMPERTZ, pd.read_csv(reference / "r/Orange.csv"), random_state=seed)
    assert fit.result.loss == pytest.approx(17660.79, rel=1e-6)


@pytest.mark.parametrize("unit", [1, 2, 3, 5, 10, 24, 60, 100])
def test_a_plateau_is_not_accepted(reference, unit):
    """The unit of age changes the guesses that must show a place off the plateau."""
    trees = pd.read_csv(reference / "r/Orange.csv")
    trees["age"] *= unit
    with pytest.warns(st.ConvergenceWarning, match="plateau"):
        fit = st.fit_curve(
            GOMPERTZ, trees, start={"A": 130, "b2": 2.6e243, "b3": 0.0088 ** (1 / unit)}
        )
    assert np.isnan(fit.stderr["A"])


@pytest.mark.parametrize(
    "f", ["a*exp(-(x - m)^2) + c", lambda x, a, c, m: a * np.exp(-((x - m) ** 2)) + c]
)
def test_a_peak_that_starts_far_from_the_rows_is_on_a_plateau(f):
    x = np.linspace(0, 10, 40)
    with pytest.warns(st.ConvergenceWarning):
        st.fit_curve(f, x, np.exp(-((x - 4) ** 2)) + 0.1, {"a": 1, "c": 0, "m": -100})


@np.errstate(all="ignore")
def test_guesses_on_one_plateau_count_once():
    """Each threshold between two rows gives the same curve, so at most 9 can be told apart."""
    x, y = np.arange(8.0), np.array([0.1, -0.1, 0, 0.05, 1, 1.1, 0.9, 1])
    observations = st.fit_curve("a*x", x, y).observations
    curve = PythonCurve(lambda x, k: 1.0 * (x > k), x, x.size, ["k"])
    observations, free = observations._replace(curve=curve), np.array([[-np.inf, np.inf]])
    searcher = _Searcher(
        observations,
        Guesser(observations, WholeTable(observations), np.random.default_rng(0)),
        np.array([np.nan]),
        free,
        _WIDE,
        None,
    )
    assert len(searcher.run().sums) <= 2 * 9  # It makes two sets of guesses.


@pytest.mark.parametrize("subject", [1, 5, 9])
def test_the_twin_of_an_oral_dose_is_named(reference, subject):
    """If the rates trade places and V shrinks by ke / ka, the curve is the same."""
    doses = pd.read_csv(reference / "r/Theoph.csv")
    fit = st.fit_curve(ORAL, doses[doses.Subject == subject])
    (twin,) = fit.others
    ka, ke, volume = fit.values.values()
    assert ka > ke
    assert twin.values == pytest.approx({"ka": ke, "ke": ka, "V": volume * ke / ka}, rel=1e-4)
    assert twin.stderr["ka"] == pytest.approx(fit.stderr["ke"], rel=1e-3)
    assert f"An equally good fit has ka = {ke:.4g}" in repr(fit)


def test_a_partial_start_chooses_among_equal_fits(reference):
    doses = pd.read_csv(reference / "r/Theoph.csv").query("Subject == 1")
    assert st.fit_curve(ORAL, doses, start={"ka": 0.05}).values["ka"] < 0.1


@pytest.mark.parametrize("f", ["a*exp(-(x - m)^2/s^2)", "a*b*exp(-(x - m)^2)"])
def test_a_sign_or_a_product_makes_no_other_fit(f):
    x = np.linspace(0, 10, 40)
    y = np.exp(-((x - 4) ** 2)) + np.random.default_rng(0).normal(0, 0.02, x.size)
    assert st.fit_curve(f, x, y).others == []


@pytest.mark.parametrize("seed", [0, 10, 89, 101])  # In most, the solver's noise must be measured.
def test_a_differential_equation_gets_only_tame_guesses(seed):
    t, rates = np.geomspace(0.25, 24, 14), []

    def dosed(t, ka, ke, volume):
        rates.extend([ka, ke])
        return (
            odeint(lambda u, _: [-ka * u[0], ka * u[0] - ke * u[1]], [300, 0], np.r_[0, t])[1:, 1]
            / volume
        )

    y = st.Formula("300*a/(30*(a - b))*(exp(-b*x) - exp(-a*x))")(1.5, 0.1, t)
    fit = st.fit_curve(dosed, t, y + np.random.default_rng(seed).normal(0, 0.1, t.size))
    assert fit.values == pytest.approx({"ka": 1.5, "ke": 0.1, "volume": 30}, rel=0.1)
    assert fit.result.converged
    assert len(fit.others) == 1
    assert 0 < min(rates) < max(rates) < 300
    assert len(rates) < 2 * 2500


@pytest.mark.parametrize("is_solved", [False, True])
def test_the_work_of_a_function_and_not_the_clock_ends_a_search(monkeypatch, is_solved):
    """The wave is a pattern that no decay can fit, so wild guesses are worth a cheap try."""
    t, rates = np.linspace(0, 10, 40), []

    def decay(t, a, k):
        rates.append(k)
        return a * (odeint(lambda u, _: -k * u, 1, t)[:, 0] if is_solved else np.exp(-k * t))

    monkeypatch.setattr("time.process_time", itertools.count().__next__)
    assert st.fit_curve(decay, t, np.exp(-t / 3) + 0.15 * np.sin(2 * t)).result.converged
    assert (min(rates) > 0) == is_solved


def test_a_long_search_shows_its_progress(monkeypatch, capsys):
    monkeypatch.setattr("steepest.functions.progress._QUIET_SECONDS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    st.fit_curve("a*exp(-k*x)", [0, 1, 2, 3], [8, 4.1, 2, 1])
    assert "Searching for a start" in capsys.readouterr().err


def test_a_capacity_far_from_any_rate_is_found_by_tame_guesses():
    t, rates = np.linspace(1, 48, 30), []

    def colony(t, r, capacity, first):
        rates.append(r)
        return capacity / (1 + (capacity / first - 1) * np.exp(-r * t))

    y = colony(t, 0.4, 1e9, 1e6) + np.random.default_rng(0).normal(0, 1e7, t.size)
    assert st.fit_curve(colony, t, y).values["capacity"] == pytest.approx(1e9, rel=0.01)
    assert 0 < min(rates) < max(rates) < 100


def test_a_basin_that_the_ridge_favours_does_not_take_every_guess(reference):
    """With p < 0 there is a worse minimum, at 0.412, whose linear terms do not cancel."""
    wells = pd.read_csv(reference / "r/DNase.csv")
    peer = curve_fit(
        lambda x, A, d, p, r: A - d * np.exp(-np.exp(r) * x**p),
        wells.conc,
        wells.density,
        [2, 2, 1, -1],
    )[0]
    fit = st.fit_curve("density = A - d*exp(-exp(r)*conc^p)", wells)
    assert list(fit.values.values()) == pytest.approx(peer, rel=1e-4)
    assert 1 < int(fit.notes[0].split()[0]) < 30
