"""The estimators in scikit-learn's world, and among threads and processes."""

import multiprocessing
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import sklearn
from oracle import table, theta_of
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.linear_model import ElasticNet
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold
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
    st.GDRegressor(loss="quantile", on_missing="drop"),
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


def test_a_smooth_classifier_says_that_it_takes_two_classes():
    """With the tag, scikit-learn's checks give it two classes and expect a refusal of three."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results = check_estimator(st.GDClassifier(smooth=True), on_fail=None)
    failed = {result["check_name"] for result in results if result["status"] == "failed"}
    assert failed == {"check_sample_weight_equivalence_on_dense_data"}  # Weights are precisions.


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


BY_COLUMN = {"importance_getter": "feature_importances_"}


@pytest.mark.parametrize("formula", [None, "~ g + x + noise"])
def test_importances_go_by_input_column_and_have_no_unit(formula, tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"g": rng.choice([*"abc"], 90), "x": rng.normal(size=90) * 1e4})
    X["noise"] = rng.normal(size=90)
    parts = 3.0 * (X["g"] == "b"), X["x"] / 1e4, 0 * X["noise"]
    model = st.GDRegressor(formula=formula).fit(X, sum(parts))
    model.save(tmp_path / "model.json")
    for one in (model, st.load(tmp_path / "model.json")):
        assert one.feature_importances_ == pytest.approx(np.std(parts, axis=1), abs=1e-6)
    assert SelectFromModel(model, **BY_COLUMN).fit(X, sum(parts)).get_support().tolist() == [
        1,
        1,
        0,
    ]


def test_rfe_keeps_the_offset_and_the_column_that_matters_even_if_only_by_its_gaps():
    X = np.random.default_rng(0).normal(size=(200, 4))
    X[:50, 2] = np.nan
    y = X[:, 0] + 5 * np.isnan(X[:, 2]) + 0.1 * X[:, 3]
    model = st.GDRegressor(offset_column=0, on_missing="fill")
    assert RFE(model, n_features_to_select=2, **BY_COLUMN).fit(X, y).support_.tolist() == [
        1,
        0,
        1,
        0,
    ]


def test_groups_go_to_the_outer_folds_under_metadata_routing():
    X, y = table("squared")
    search = GridSearchCV(st.GDRegressor(), {"alpha": [0, 1e6]}, cv=GroupKFold(3))
    with sklearn.config_context(enable_metadata_routing=True):
        assert search.fit(X, y, groups=np.arange(len(y)) // 6).best_params_ == {"alpha": 0}


@pytest.mark.parametrize("setting", [{"alpha": -1}, {"loss": "logistic"}, {"tol": np.inf}])
def test_save_never_replaces_a_good_file_with_one_that_would_not_load(tmp_path, setting):
    X, y = table("squared")
    model = st.GDRegressor().fit(X, y)
    model.save(path := tmp_path / "model.json")
    with pytest.raises(ValueError, match=next(iter(setting))):
        model.set_params(**setting).save(path)
    assert np.array_equal(st.load(path).predict(X), model.predict(X))
