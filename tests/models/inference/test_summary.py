"""The table of coefficients, and the model file."""

import pandas as pd
import pytest
from oracle import table

import steepest as st

X, y = table("squared", width=2)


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
