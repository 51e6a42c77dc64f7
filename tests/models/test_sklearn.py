"""The estimators in scikit-learn's world, and among threads and processes."""

import multiprocessing
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import table, theta_of
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import ElasticNet
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_info

import steepest as st

ESTIMATORS = [
    st.GDRegressor(),
    st.GDRegressor(loss="huber"),
    st.GDRegressor(loss="poisson"),
    st.GDRegressor(alpha=0.01, l1_ratio=0.5),
    st.GDClassifier(),
    st.GDClassifier(on_missing="fill"),
]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_check_estimator(estimator):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results = check_estimator(estimator, on_fail=None)
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert sum(result["status"] == "passed" for result in results) > 45


def test_grid_search_in_two_processes():
    X, y = table("logistic")
    pipeline = make_pipeline(PolynomialFeatures(1), st.GDClassifier(standardize=True))
    search = GridSearchCV(
        pipeline, {"gdclassifier__alpha": [1e-3, 1e3]}, scoring="neg_log_loss", n_jobs=2
    )
    assert search.fit(X, y).best_params_ == {"gdclassifier__alpha": 1e-3}


def large_fit(_=None):
    return theta_of(st.GDClassifier(n_jobs=2).fit(*table("logistic", rows=90_000)))


def test_fits_in_several_threads_leave_blas_as_it_was():
    alone, before = large_fit(), threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(theta, alone) for theta in pool.map(large_fit, range(8)))
    assert threadpool_info() == before


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("start", {"fork"} & set(multiprocessing.get_all_start_methods()))
def test_fit_after_a_fork(start):
    alone, context = large_fit(), multiprocessing.get_context(start)
    answers = context.Queue()
    child = context.Process(target=lambda: answers.put(large_fit()))
    child.start()
    assert np.array_equal(answers.get(timeout=60), alone)
    child.join()


@pytest.mark.parametrize(
    ("loss", "model", "metric"),
    [
        ("poisson", st.GDRegressor(loss="poisson"), r2_score),
        ("softmax", st.GDClassifier(), accuracy_score),
    ],
)
def test_score_is_the_usual_metric(loss, model, metric):
    X, y = table(loss)
    w = np.random.default_rng(0).random(len(y))
    usual = metric(y, model.fit(X, y).predict(X), sample_weight=w)
    assert model.score(X, y, w) == pytest.approx(usual)


@pytest.mark.parametrize("l1_ratio", [0.5, 1.0])
def test_select_from_model_keeps_what_it_keeps_of_an_elastic_net(l1_ratio):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 5))
    y = X @ [0, 2, 0, 30, 400] + rng.normal(size=100)
    ours, theirs = (
        SelectFromModel(kind(alpha=0.5, l1_ratio=l1_ratio)).fit(X, y).get_support(indices=True)
        for kind in (st.GDRegressor, ElasticNet)
    )
    assert ours.tolist() == theirs.tolist()
