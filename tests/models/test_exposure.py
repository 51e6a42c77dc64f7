"""The mean is proportional to an exposure, and one that is given as an offset is refused."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import steepest as st


def cohort(years, rate=0.3):
    random = np.random.default_rng(0)
    smokes = random.integers(2, size=len(years))
    cases = random.poisson(rate * years * 1.4**smokes)
    return pd.DataFrame({"years": years, "smokes": smokes, "cases": cases})


RANDOM = np.random.default_rng(1)
COHORT = cohort(RANDOM.uniform(0.1, 20, 500))


def rates(**settings):
    return st.GDRegressor(loss="poisson", **settings)


@pytest.mark.parametrize(
    ("form", "column"),
    [
        (pd.DataFrame, "years"),
        (lambda X: dd.from_pandas(X, npartitions=3), "years"),
        (np.ascontiguousarray, 0),
        (sparse.csr_array, -2),
    ],
)
def test_the_fit_is_that_of_statsmodels(form, column, tmp_path):
    X, y = form(COHORT[["years", "smokes"]]), COHORT["cases"]
    design = sm.add_constant(COHORT["smokes"])
    expected = sm.GLM(y, design, sm.families.Poisson(), exposure=COHORT["years"]).fit()
    model = rates(exposure_column=column).fit(X, y)
    assert_allclose(model.summary(X, y, errors="classical").stderr, expected.bse, rtol=1e-5)
    model.save(tmp_path / "model.json")
    predicted = st.load(tmp_path / "model.json").predict(X)
    assert_allclose(np.asarray(predicted), expected.fittedvalues, rtol=1e-5)


def test_a_row_without_exposure_tells_nothing_and_expects_nothing():
    idle = COHORT[:50].assign(years=0, cases=0)
    model = rates(exposure_column="years").fit(pd.concat([idle, COHORT]), "cases")
    assert_allclose(model.coef_, rates(exposure_column="years").fit(COHORT, "cases").coef_, 1e-5)
    assert_array_equal(model.predict(idle), 0)


@pytest.mark.parametrize(
    ("years", "fault"),
    [(-1, "negative in row 7 "), (0, "is 0 in row 7 "), (np.nan, "missing in row 7 ")],
)
def test_a_bad_exposure_is_given_its_row(years, fault):
    table = COHORT.copy()
    table.loc[7, ["years", "cases"]] = years, 2
    with pytest.raises(ValueError, match=fault):
        rates(exposure_column="years").fit(table, "cases")


def test_settings_that_do_not_go_with_it():
    with pytest.raises(ValueError, match="log link"):
        st.GDRegressor(exposure_column="years").fit(COHORT, "cases")
    with pytest.raises(ValueError, match="not both"):
        rates(exposure_column="years", offset_column="smokes").fit(COHORT, "cases")


@pytest.mark.parametrize(
    "table",
    [
        COHORT,
        cohort(RANDOM.uniform(1e3, 5e4, 10), 1e-3),
        cohort(RANDOM.exponential(3, 3000), 0.05),
        cohort(RANDOM.uniform(0.01, 1, 20_000), 0.2),
    ],
)
def test_an_exposure_is_refused_as_an_offset_and_its_logarithm_is_not(table):
    with pytest.raises(ValueError, match="exposure_column='years'"):
        rates(offset_column="years").fit(table, "cases")
    expected = rates(exposure_column="years").fit(table, "cases")
    logs = np.log(table["years"] / table["years"].min())  # These are never negative either.
    model = rates(offset_column="years").fit(table.assign(years=logs), "cases")
    assert_allclose(model.coef_, expected.coef_, atol=1e-4)


@pytest.mark.parametrize("slope", [0.5, 1.5, 4])
def test_an_offset_is_not_refused_where_another_column_follows_it(slope):
    rng = np.random.default_rng(0)
    offset = rng.uniform(size=100_000)
    X = np.column_stack([offset + rng.normal(0, 0.1, len(offset)), offset])
    model = rates(offset_column=1).fit(X, rng.poisson(np.exp(X @ [slope, 1])))
    assert_allclose(model.coef_, [slope], atol=0.03)
