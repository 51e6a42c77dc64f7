"""One suite over every way that rows can be held: all solve the same problem."""

import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from cluster_fixture import cluster_client  # noqa: F401
from numpy.testing import assert_allclose
from oracle import LOSSES, model_for, table, theta_of, true_gap
from scipy import sparse

import steepest as st


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def unsorted_csr(X):
    """Each value is split between two entries, and the columns run backwards."""
    rows, width = X.shape
    values, columns = np.tile(X[:, ::-1] / 2, 2).ravel(), np.tile(np.arange(width)[::-1], 2 * rows)
    return sparse.csr_matrix((values, columns, np.arange(rows + 1) * 2 * width))


ARRAYS = {
    "float32": lambda X: X.astype(np.float32),
    "fortran float32": lambda X: np.asfortranarray(X, np.float32),
    "integer": lambda X: X.astype(np.int16),
    "big-endian": lambda X: X.astype(">f8"),
    "object": lambda X: X.astype(object),
    "list": np.ndarray.tolist,
    "fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "read-only": read_only,
    "csr": sparse.csr_array,
    "csc matrix": sparse.csc_matrix,
    "coo": sparse.coo_array,
    "lil": sparse.lil_array,
    "unsorted csr": unsorted_csr,
    "pandas": pd.DataFrame,
    "pandas view": lambda X: pd.DataFrame(X, copy=False),
    "nullable pandas": lambda X: pd.DataFrame(X).convert_dtypes(),
    "polars": pl.DataFrame,
    "arrow": lambda X: pl.DataFrame(X).to_arrow(),
}


@pytest.mark.parametrize("storage", ARRAYS)
@pytest.mark.parametrize("loss", LOSSES)
def test_arrays(loss, storage):
    X, y = table(loss, width=9, raw=False)
    X = np.round(2 * X) + np.eye(9)[0] * 2000
    model = model_for(loss, alpha=0.01).fit(ARRAYS[storage](X), y)
    assert true_gap(loss, model, X, y, l2=0.01) < 1e-10
    assert_allclose(
        model.predict(ARRAYS[storage](X)),
        model_for(loss, alpha=0.01).fit(X, y).predict(X),
        rtol=1e-6,
    )


def test_booleans():
    X, y = table("squared", raw=False)
    assert true_gap("squared", st.GDRegressor().fit(X > 0, y), (X > 0) * 1.0, y) < 1e-10


def files(suffix):
    def scan(frame, request):
        folder = request.getfixturevalue("tmp_path")
        for k, part in enumerate(pl.from_pandas(frame).iter_slices(len(frame) // 3 + 1)):
            getattr(part, f"write_{suffix}")(folder / f"part{k}.{suffix}")
        return st.scan(str(folder / f"*.{suffix}"))

    return scan


def on_cluster(frame, request):
    default = request.getfixturevalue("cluster_client").as_current()
    default.__enter__()
    request.addfinalizer(lambda: default.__exit__(None, None, None))
    return dd.from_pandas(frame, npartitions=4)


TABLES = {
    "pandas": lambda frame, _: frame,
    "pandas categories": lambda frame, _: frame.astype({"region": "category"}),
    "polars": lambda frame, _: pl.from_pandas(frame),
    "polars categories": lambda frame, _: pl.from_pandas(frame).cast({"region": pl.Categorical}),
    "polars enum": lambda frame, _: pl.from_pandas(frame).cast(
        {"region": pl.Enum(["a", "b", "c", "never", "z"])}
    ),
    "arrow": lambda frame, _: pa.table(frame),
    "parquet": files("parquet"),
    "csv": files("csv"),
    "cluster": on_cluster,
}


@pytest.mark.parametrize("storage", TABLES)
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("l1_ratio", [None, 0.5])
def test_tables_sorted_by_target_with_a_level_only_at_the_end(loss, storage, l1_ratio, request):
    rows, rng = 24_000, np.random.default_rng(0)
    X, y = table(loss, rows, width=2)
    region, w = rng.choice(["c", "a", "b"], rows), rng.uniform(0.5, 2, rows)
    order = np.argsort(y)
    region[order[::200]] = "z"
    order = order[np.argsort(region[order] == "z", kind="stable")]
    X, y, region = X[order], y[order], region[order]
    frame = pd.DataFrame({"u": X[:, 0], "region": region, "y": y, "v": X[:, 1], "w": w})
    levels = np.array(["b", "c", "z"] if l1_ratio is None else ["a", "b", "c", "z"])
    expanded = np.column_stack([X[:, 0], region[:, None] == levels, X[:, 1]])
    settings = {} if l1_ratio is None else {"alpha": 1e-3, "l1_ratio": l1_ratio}
    data, plain = TABLES[storage](frame, request), model_for(loss, **settings).fit(expanded, y, w)
    model = model_for(loss, **settings).fit(data, "y", "w")
    assert model.coef_names_ == ["u", *(f"region[{level}]" for level in levels), "v"]
    assert model.result_.loss == pytest.approx(plain.result_.loss, rel=2e-10)
    assert_allclose(
        model.coef_ * expanded.std(axis=0), plain.coef_ * expanded.std(axis=0), atol=1e-4
    )
    assert model.score(data, "y", "w") == pytest.approx(plain.score(expanded, y, w), abs=1e-4)


def test_dask_array():
    X, y = table("logistic", 30_000)
    model = st.GDClassifier().fit(da.from_array(X, (7000, 3)), da.from_array(y, 7000))
    assert_allclose(theta_of(model), theta_of(st.GDClassifier().fit(X, y)), rtol=1e-3)


def peak_of_fit(model, X, y):
    model.fit(X[:1000], y[:1000])
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize("storage", ["float32", "fortran", "read-only", "pandas", "pandas view"])
def test_floats_are_not_copied(storage):
    X, y = table("logistic", 300_000, 30)
    assert peak_of_fit(st.GDClassifier(), ARRAYS[storage](X), y) < X.nbytes / 4


def test_sparse_rows_and_categories_stay_sparse():
    rng = np.random.default_rng(0)
    codes, y = rng.integers(20_000, size=100_000), rng.integers(2, size=100_000)
    frame = pd.DataFrame({"c": pd.Categorical(codes % 400), "d": pd.Categorical(codes // 400 * 7)})
    assert peak_of_fit(st.GDClassifier(), frame, y) < 30e6
    assert peak_of_fit(st.GDClassifier(), sparse.eye_array(20_000).tocsr()[codes], y) < 30e6
