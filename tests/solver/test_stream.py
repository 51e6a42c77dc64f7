"""`partial_fit`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracle import model_for, table, theta_of, true_gap
from scipy import sparse

import steepest as st


def stream(model, X, y, rows, **classes):
    for first in range(0, len(y), rows):
        model.partial_fit(X[first : first + rows], y[first : first + rows], **classes)
    return model


@pytest.mark.parametrize(("loss", "gap"), [("squared", 1e-12), ("logistic", 1e-5)])
def test_one_pass_over_a_million_raw_rows(loss, gap):
    X, y = table(loss, rows=10**6, width=8)
    order, classes = (
        (np.argsort(y), {}) if loss == "squared" else (slice(None), {"classes": [0, 1]})
    )
    model = stream(model_for(loss), X[order], y[order], 1000, **classes)
    assert true_gap(loss, model, X, y) < gap
    assert len(pickle.dumps(model)) < 10_000


def test_huber_finds_its_delta_on_the_way():
    X, y = table("huber", rows=20_000)
    y[::50] += 1000
    whole, model = (
        st.GDRegressor(loss="huber").fit(X, y),
        stream(st.GDRegressor(loss="huber"), X, y, 200),
    )
    assert model.huber_delta_ == pytest.approx(whole.huber_delta_, rel=0.03)
    assert np.std(model.predict(X) - whole.predict(X)) < 0.01


@pytest.mark.parametrize("settings", [{}, {"alpha": 0.1}, {"alpha": 0.1, "l1_ratio": 0.5}])
def test_levels_may_arrive_late(settings):
    X, y = table("squared", rows=300, width=1, raw=False)
    frame = pd.DataFrame({"x": X[:, 0], "c": np.repeat(["m", "z", "a"], 100)})
    y[100:200] += 2
    model, whole = (
        stream(st.GDRegressor(**settings), frame, y, 30),
        st.GDRegressor(**settings).fit(frame, y),
    )
    assert model.coef_names_ == whole.coef_names_
    assert_allclose(theta_of(model), theta_of(whole), atol=1e-6)


def test_wide_sparse_chunks():
    rng = np.random.default_rng(0)
    X = sparse.random_array((30_000, 3000), density=0.005, rng=rng, format="csr")
    y = X @ rng.normal(0, 2, 3000) + rng.logistic(size=30_000) > 0
    whole = st.GDClassifier().fit(X[:25_000], y[:25_000])
    model = stream(st.GDClassifier(), X[:25_000], y[:25_000], 1000, classes=[False, True])
    assert model.score(X[25_000:], y[25_000:]) > whole.score(X[25_000:], y[25_000:]) - 0.02


def test_a_named_rule_carries_its_state_through_a_pickle():
    X, y = table("squared", raw=False)
    settings = {"method": "adam", "learning_rate": st.InverseTime(0.01), "variant": "mini_batch"}
    model = pickle.loads(pickle.dumps(st.GDRegressor(**settings).partial_fit(X, y)))
    with pytest.warns(st.ConvergenceWarning):
        whole = st.GDRegressor(max_iter=2, **settings).fit(X, y)
    assert_allclose(theta_of(model.partial_fit(X, y)), theta_of(whole))


def test_a_chunk_without_weight_is_skipped():
    X, y = table("squared")
    model = st.GDRegressor().partial_fit(X, y, np.zeros(len(y))).partial_fit(X, y)
    before = pickle.dumps(model)
    assert pickle.dumps(model.partial_fit(X, -y, np.zeros(len(y)))) == before


@pytest.mark.parametrize(
    ("chunk", "cause"),
    [
        (lambda X, y: (X.drop(columns="a"), y), r"lacks.*'a'"),
        (lambda X, y: (X.assign(e=1), y), r"'e'"),
        (lambda X, y: (X, y + 1), r"not among the model's classes: 2"),
        (lambda X, y: (X.assign(b=np.nan), y), "NaN"),
        (lambda X, y: (X, y, None, [0, 1, 2]), "classes differs"),
    ],
)
def test_a_refused_chunk_changes_nothing(chunk, cause):
    X, y = table("logistic")
    X = pd.DataFrame(X, columns=list("abcd"))
    model = st.GDClassifier().partial_fit(X, y, classes=[0, 1])
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=cause):
        model.partial_fit(*chunk(X, y))
    assert pickle.dumps(model) == before


def test_the_first_chunk_needs_classes():
    with pytest.raises(ValueError, match="needs classes"):
        st.GDClassifier().partial_fit(*table("logistic"))


def test_a_stream_sorted_by_class_is_pointed_out():
    X, y = table("logistic")
    order = np.argsort(y)
    with pytest.warns(UserWarning, match="sorted by class"):
        stream(st.GDClassifier(), X[order], y[order], 50, classes=[0, 1])
