"""Costs, rates and shares on public tables, against statsmodels and glum."""

import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from glum import GeneralizedLinearRegressor, TweedieDistribution
from numpy.testing import assert_allclose

import steepest as st

LOG = sm.families.links.Log()
WEATHER = "temp + hum + I(windspeed ** 2) + C(season)*C(workingday)"
#: The settings, statsmodels' family, the formula and the column of weights.
CASES = {
    "gamma": ({"loss": "gamma"}, sm.families.Gamma(LOG), f"cnt ~ {WEATHER}", None),
    "weighted gamma": ({"loss": "gamma"}, sm.families.Gamma(LOG), f"cnt ~ {WEATHER}", "mnth"),
    "tweedie": ({"loss": "tweedie"}, sm.families.Tweedie(LOG, 1.5), f"casual ~ {WEATHER}", None),
    "tweedie near 2": (
        {"loss": "tweedie", "power": 1.9},
        sm.families.Tweedie(LOG, 1.9),
        f"casual ~ {WEATHER} + C(hr)",
        "mnth",
    ),
    "binomial": ({"loss": "binomial"}, sm.families.Binomial(), f"share ~ {WEATHER}", "cnt"),
    "poisson": ({"loss": "poisson"}, sm.families.Poisson(), f"casual ~ {WEATHER}", None),
}


@pytest.fixture(scope="module")
def bikes(reference):
    table = pd.read_csv(reference / "tables/bike-hour.csv")
    return table.assign(share=table.casual / table.cnt)


@pytest.mark.parametrize("case", CASES)
def test_estimates_are_those_of_statsmodels(bikes, case):
    settings, family, formula, weights = CASES[case]
    model = st.GDRegressor(formula=formula, **settings).fit(bikes, sample_weight=weights)
    summary = model.summary(bikes, sample_weight=weights, errors="classical")
    peer = smf.glm(formula, bikes, family=family, var_weights=bikes.get(weights))
    peer = peer.fit(tol=1e-12, tol_criterion="params")
    expected = peer.params.rename(lambda name: name.replace("[T.", "[").replace("Int", "int"))
    order = expected.index.get_indexer(summary.names)
    assert_allclose(summary.coef, expected[summary.names], rtol=1e-6, atol=1e-8)
    assert_allclose(summary.stderr, peer.bse.iloc[order], rtol=1e-6)
    assert_allclose(model.predict(bikes), peer.fittedvalues, rtol=1e-6)
    assert summary.quality["deviance"] == pytest.approx(peer.deviance)
    assert summary.quality["dispersion"] == pytest.approx(peer.pearson_chi2 / peer.df_resid)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize(
    ("loss", "family", "target"),
    [
        ("gamma", "gamma", "cnt"),
        ("tweedie", TweedieDistribution(1.5), "casual"),
        ("binomial", "binomial", "share"),
    ],
)
def test_penalised_fits_are_those_of_glum(bikes, loss, family, target, l1_ratio):
    X = bikes[["temp", "atemp", "hum", "windspeed", "hr", "holiday", "weekday"]].astype(float)
    penalty = {"alpha": 0.003, "l1_ratio": l1_ratio}
    model = st.GDRegressor(loss=loss, **penalty).fit(X, bikes[target], bikes.mnth)
    peer = GeneralizedLinearRegressor(family=family, gradient_tol=1e-10, **penalty)
    peer.fit(X, bikes[target], bikes.mnth)
    assert_allclose(model.coef_, peer.coef_, atol=1e-6)
    assert_allclose(model.intercept_, peer.intercept_, atol=1e-6)
