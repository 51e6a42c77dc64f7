"""The picture of a path shows the path's own numbers."""

import numpy as np
import pandas as pd
import pytest
from drawn import artists, assert_fits, points, title
from numpy.testing import assert_allclose
from oracle import table

import steepest as st


def test_it_marks_the_choice_and_names_the_largest():
    rng = np.random.default_rng(0)
    X = (
        pd.DataFrame(rng.normal(size=(100, 30)) * 7)
        .rename(columns=str)
        .rename(columns={"3": "_$a$"})
    )
    model = st.GDRegressor(alpha="cv", l1_ratio=1).fit(X, X["_$a$"] + rng.normal(size=100))
    figure, path = st.plot_path(model), model.path_
    upper, lower = figure.axes
    assert_fits(figure)
    assert_allclose(points(lower, "loss"), np.c_[path.alphas, path.loss])
    assert_allclose(points(lower, "chosen"), [[model.alpha_, path.loss.min()]])
    assert_allclose(artists(upper, "named")[0].get_ydata(), path.coef[:, 3] * X["_$a$"].std(ddof=0))
    assert upper.get_legend().get_texts()[0].get_text() == r"_\$a\$"
    assert f"{np.count_nonzero(model.coef_)} of 30 kept" in title(upper)


@pytest.mark.parametrize("alphas", [[1, 0.1, 0], [0.1]])
def test_classes_with_no_folds(alphas):
    figure = st.plot_path(st.penalty_path(st.GDClassifier(), *table("softmax"), alphas=alphas))
    (ax,) = figure.axes
    assert_fits(figure)
    assert len(artists(ax, "named")) + len(artists(ax, "rest")[0].get_paths()) == 12


def test_a_model_without_a_path_is_refused():
    with pytest.raises(ValueError, match="alpha='cv'"):
        st.plot_path(st.GDRegressor().fit(*table("squared")))
