"""The table of coefficients, and the model file."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracle import table

import steepest as st

X, y = table("squared", width=2)


def test_whole_weights_count_rows():
    w = np.arange(len(y)) % 3
    model = st.GDRegressor().fit(X, y, w)
    assert_allclose(
        model.summary(X, y, w).stderr, model.summary(X.repeat(w, 0), y.repeat(w)).stderr
    )


@pytest.mark.parametrize(
    ("alpha", "data", "reason"),
    [(0.1, (X, y), "penalty"), (0, (), "need the rows"), (0, (X[:50], y[:50]), "not the optimum")],
)
def test_invalid_errors_are_left_out_with_the_reason(alpha, data, reason):
    summary = st.GDRegressor(alpha=alpha).fit(X, y).summary(*data)
    assert summary.stderr is summary.pvalue is summary.conf_int is None
    assert reason in summary.notes[-1]
    assert summary.names == ["intercept", "x0", "x1"]


def test_names_stay_text():
    frame = pd.DataFrame(X, columns=["<script>", "\x1b[2J"])
    summary = st.GDRegressor().fit(frame, y).summary(frame, y)
    assert "\x1b" not in str(summary)
    assert "&lt;script&gt;" in summary._repr_html_()


def test_class_weights_count_as_they_did_in_the_fit():
    X, y = table("logistic")
    by_class = st.GDClassifier(alpha=0, class_weight={1: 3}).fit(X, y).summary(X, y)
    by_row = st.GDClassifier(alpha=0).fit(X, y, 1 + 2 * y).summary(X, y, 1 + 2 * y)
    assert_allclose(by_class.stderr, by_row.stderr)
