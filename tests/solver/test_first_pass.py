"""A table in pieces is read as seldom as its loss allows, and fitted as exactly as in memory."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as some
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso, Ridge

import steepest as st
from steepest.data.pieces import Pieces

ROWS = 30_000


class Counted(Pieces):
    """Its budget allows a sample of a few hundred rows."""

    memory = 100_000

    def __init__(self, frame):
        self.frame, self.passes = frame, 0

    def map(self, task, threads=1):
        self.passes += 1
        for number, first in enumerate(range(0, len(self.frame), 7000)):
            yield task(number, self.frame[first : first + 7000])


def table(seed=0):
    """Sorted by a column with a large mean, with a constant, a category and weightless rows."""
    random = np.random.default_rng(seed)
    a, b, noise = random.normal(size=(3, ROWS))
    group = random.choice(["u", "v", "w"], ROWS)
    frame = pd.DataFrame({"a": 2000 + 5 * np.sort(a), "b": 1e-3 * (a + b), "c": 0.1, "g": group})
    y = 3 * np.sort(a) + b + (group == "v") + noise
    return frame.assign(y=y, w=random.uniform(1, 9, ROWS) * (np.arange(ROWS) > 8000))


@given(
    seed=some.integers(0, 100),
    settings=some.sampled_from(
        [
            {},
            {"alpha": 0.1},
            {"alpha": 0.05, "l1_ratio": 0.5, "standardize": True},
            {"fit_intercept": False, "offset_column": "c"},
            {"offset_column": "b"},
            {"bounds": {"a": (None, 0.5)}},
        ]
    ),
)
def test_least_squares_takes_one_pass_and_one_to_confirm(seed, settings):
    pieces = Counted(frame := table(seed))
    model = st.GDRegressor(**settings).fit(pieces, "y", "w")
    expected = st.GDRegressor(**settings).fit(frame, "y", "w")
    assert model.result_.converged
    assert pieces.passes == 3  # The first finds the levels.
    assert model.result_.loss == pytest.approx(expected.result_.loss, rel=1e-10)
    assert_allclose(model.predict(frame), expected.predict(frame), atol=1e-4)


@pytest.mark.parametrize("difference", [0, 1e-10, 1e-8, 1e-6, 1e-3])
def test_a_difference_that_covariances_would_round_away_is_fitted_on_the_rows(difference):
    x, signal, noise = np.random.default_rng(0).normal(size=(3, ROWS))
    frame = pd.DataFrame({"a": x, "b": x + difference * signal, "y": x + signal + noise})
    design = np.column_stack([np.ones(ROWS), x, *([frame.b - x] if difference else [])])
    design /= np.abs(design).max(axis=0)
    residuals = frame.y - design @ np.linalg.lstsq(design, frame.y)[0]
    model = st.GDRegressor(tol=1e-6).fit(Counted(frame), "y")
    assert model.result_.loss == pytest.approx(np.mean(residuals**2) / 2, rel=1e-5)


def test_the_sample_costs_no_pass_of_its_own():
    pieces = Counted(table().assign(y=lambda frame: frame.y > 0).drop(columns=["w", "g"]))
    pieces.memory = 500_000
    model = st.GDClassifier().fit(pieces, "y")
    assert model.result_.converged
    assert pieces.passes == 3 + model.n_iter_  # For levels, for statistics, and at the start.


@pytest.mark.parametrize(("alpha", "passes"), [(0, 3), (0.1, 2)])
def test_a_summary_takes_one_pass_and_one_more_for_errors(alpha, passes):
    pieces = Counted(frame := table().drop(columns="w"))
    model = st.GDRegressor(alpha=alpha, l1_ratio=1).fit(pieces, "y")  # A lasso has no errors.
    pieces.passes = 0
    summary = model.summary(pieces, "y", errors="robust")
    assert pieces.passes == passes  # The first counts the rows.
    assert summary.quality["rmse"] == pytest.approx(np.std(frame.y - model.predict(frame)))


@pytest.mark.parametrize(("outlier", "passes"), [(0, 2), (1e4, 3)])
def test_classical_errors_take_one_pass_unless_a_row_has_leverage(outlier, passes):
    frame = table().drop(columns=["w", "g"])
    frame.loc[0, "a"] += outlier
    model = st.GDRegressor().fit(pieces := Counted(frame), "y")
    pieces.passes = 0
    summary = model.summary(pieces, "y", errors="classical")
    assert pieces.passes == passes  # The first counts the rows.
    assert summary.contradicted == bool(outlier)
    assert summary.quality == pytest.approx(model.summary(frame, "y", errors="robust").quality)


@pytest.mark.parametrize("settings", [{}, {"alpha": 0.3}, {"alpha": 0.3, "l1_ratio": 1}])
def test_least_squares_in_memory_takes_one_step_and_one_pass(settings):
    random = np.random.default_rng(0)
    X = random.normal(size=(ROWS, 40)) + random.normal(size=(ROWS, 1)) + 50
    y = X[:, :5].sum(axis=1) + random.normal(size=ROWS)
    model = st.GDRegressor(**settings).fit(X, y)
    assert (model.result_.iterations, model.n_iter_, model.result_.gap_is_bound) == (1, 1, True)
    if "l1_ratio" in settings:
        peer = Lasso(0.3, tol=1e-14, max_iter=10**5, precompute=True)
    else:
        peer = Ridge(ROWS * settings.get("alpha", 0))
    assert_allclose(model.coef_, peer.fit(X, y).coef_, atol=1e-9)
