"""`fit_table` and `predict_table`: the commands' work, from Python, on paths and on frames."""

import io
import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn.base import clone

import steepest as st


@pytest.fixture
def sales(tmp_path, monkeypatch):
    """A table with an identifier, dates, a nearly empty column and gaps. It is also t.csv."""
    rng, rows = np.random.default_rng(0), 150
    table = pd.DataFrame(
        {
            "customer": [f"c{k:03}x" for k in range(rows)],
            "day": pd.date_range("2024-01-01", periods=rows),
            "area": rng.uniform(20, 90, rows).round(1),
            "region": rng.choice(["East", "North", "West"], rows),
            "member": rng.random(rows) < 0.5,
            "remark": np.where(np.arange(rows) < 9, 1.5, np.nan),
        }
    )
    table["price"] = (2 * table.area + 9 * table.member + rng.normal(size=rows)).round(2)
    table.loc[3, "price"] = np.nan
    monkeypatch.chdir(tmp_path)
    table.to_csv("t.csv", index=False)
    return table


FORMS = {
    "path": lambda table: "t.csv",
    "pandas": lambda table: table,
    "objects": lambda table: table.astype(object),
    "nullable": lambda table: table.convert_dtypes(),
    "polars": pl.from_pandas,
    "lazy": lambda table: pl.from_pandas(table).lazy(),
    "arrow": pa.table,
    "columns": lambda table: table.to_dict("list"),
    "records": lambda table: table.to_dict("records"),
    "two frames": lambda table: [table[:70], table[70:]],
}


@pytest.mark.parametrize("form", FORMS)
def test_one_table_gives_one_model_in_any_form(sales, command, form):
    sales.loc[5, "area"] = sales.loc[8, "region"] = None
    sales.to_csv("t.csv", index=False)
    options = ["--target", "price", "--holdout", 0.2, "--json"]
    printed = json.loads(command("fit", "t.csv", *options)[1])
    analysis = st.fit_table(FORMS[form](sales), "price", holdout=0.2)
    assert analysis.to_dict()["coefficients"] == pytest.approx(printed["coefficients"], 1e-9)
    assert analysis.holdout["model"] == pytest.approx(printed["holdout"]["model"], 1e-9)
    assert analysis.notes + analysis.summary.notes == printed["notes"]


def test_the_model_is_least_squares_on_the_usable_columns(sales):
    analysis = st.fit_table(sales, "price", reference={"region": "West"}, errors="classical")
    peer = smf.ols("price ~ area + C(region, Treatment('West')) + member", sales).fit()
    assert analysis.summary.names[1:] == ["area", "region[East]", "region[North]", "member"]
    assert_allclose(analysis.summary.stderr, peer.bse.iloc[[0, 4, 1, 2, 3]], rtol=1e-6)
    assert type(analysis.model) is st.GDRegressor
    assert analysis.holdout is None
    assert clone(analysis.model).get_params()["on_missing"] == "fill"
    for model in (analysis.model, pickle.loads(pickle.dumps(analysis)).model):
        assert_allclose(model.predict(sales), peer.predict(sales), rtol=1e-7)


def test_a_scan_keeps_its_options_and_stays_open(sales):
    (sales := pd.concat([sales] * 20)).to_csv("t.csv", index=False)
    drop = ["customer", "day", "member"]
    expected = st.fit_table("t.csv", "price", drop=drop).model.coef_
    with st.scan("t.csv", drop=drop, memory="200kB") as files:
        analysis = st.fit_table(files, "price")
        assert_allclose(analysis.model.coef_, expected, rtol=1e-7)
        assert any("not loaded" in note for note in analysis.notes)
        assert files.collect().height == len(sales)
        with pytest.raises(ValueError, match="as it was opened"):
            st.fit_table(files.drop_missing(), "price")


def test_the_intercept_alone_predicts_every_row(sales):
    analysis = st.fit_table("t.csv", formula="price ~ 1")
    table = st.predict_table(analysis, "t.csv", interval=0.9)
    assert_allclose(table["prediction"], np.full(len(sales), sales.price.mean()))


def test_a_declared_order_of_levels_and_numbered_columns_are_kept(sales):
    sales["region"] = pd.Categorical(sales.region, ["West", "North", "East"])
    assert st.fit_table(sales, "price").summary.names[2:4] == ["region[North]", "region[East]"]
    numbers = sales[["price", "area"]].dropna().to_numpy()
    assert st.fit_table(pd.DataFrame(numbers), 0).model.coef_names_ == ["1"]
    assert st.fit_table(numbers, 1).model.coef_names_ == ["column_2"]


def test_it_prints_displays_and_writes_as_the_command_does(sales, command, tmp_path):
    options = ["--drop", "price", "--alpha", 0, "--holdout", 0.2, "--save", "a.json"]
    _, out, err = command("fit", "t.csv", "--target", "region", *options, "--report", "a.html")
    analysis = st.fit_table("t.csv", "region", drop="price", alpha=0.0, holdout=0.2)
    assert type(analysis.model) is st.GDClassifier
    assert f"{analysis}\n" == f"{err}\n{out}"
    with pytest.raises(ValueError, match="one of the inputs"):
        analysis.report("t.csv")
    (tmp_path / "t.csv").unlink()
    analysis.report("b.html")
    analysis.save("b.json")
    for kind in ("html", "json"):
        assert (tmp_path / f"a.{kind}").read_bytes() == (tmp_path / f"b.{kind}").read_bytes()
    shown = st.fit_table(sales.rename(columns={"day": "<b>"}), "price", holdout=0.2)._repr_html_()
    assert "dates: &#x27;&lt;b&gt;" in shown
    assert "held-out rows</th>" in shown


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"target": None}, "with target=. the table has 'customer'"),
        ({"target": np.ones(150)}, "target takes a column's name"),
        ({"features": "area", "categorical": "region"}, "which features= leaves out"),
        ({"exposure": "area"}, "exposure needs a loss with a log link"),
        ({"l1_ratio": 1}, "l1_ratio needs a penalty. Give alpha='cv'"),
        ({"cv": 3}, "folds for alpha='cv'"),
        ({"class_weight": "balanced"}, "class_weight is for a target of classes"),
        ({"features": "day"}, "categorical= makes them levels"),
        ({"holdout": 1e-9}, "holdout=1e-09 of 149 rows"),
        ({"memory": "much"}, "memory takes a size"),
        ({"weight": "area"}, "no option 'weight'. Did you mean 'weights'"),
        ({"random_state": 1}, "Did you mean 'seed'"),
    ],
)
def test_messages_spell_options_as_python_does(sales, options, words):
    with pytest.raises((ValueError, TypeError), match=words) as refusal:
        st.fit_table(sales, **{"target": "price", **options})
    assert "--" not in str(refusal.value)


@pytest.mark.parametrize("memory", [None, "100kB"])
def test_a_holdout_keeps_clusters_whole(memory):
    """The features are noise, but they tell the shops apart, and a shop's rows are alike."""
    rng, shop = np.random.default_rng(0), np.arange(400) // 10
    table = pd.DataFrame(rng.normal(size=(40, 20))[shop]).add_prefix("x").assign(shop=shop)
    table["y"] = rng.normal(size=40)[shop] + rng.normal(0, 0.1, 400)
    options = {"cluster": "shop", "holdout": 0.25, "memory": memory}
    analysis = st.fit_table(table, "y", **options)
    assert analysis.holdout["rows"] == 100
    assert analysis.holdout["model"]["r2"] < 0
    shuffled = st.fit_table(table.sample(frac=1, random_state=0), "y", **options)
    assert shuffled.holdout["model"] == pytest.approx(analysis.holdout["model"], 1e-6)


def test_predictions_are_those_of_the_command(sales, command):
    analysis = st.fit_table(sales, "price", save="m.json")
    printed = pl.read_csv(io.StringIO(command("predict", "m.json", "t.csv", "--interval", 0.9)[1]))
    for model, source in [(analysis, sales), ("m.json", "t.csv")]:
        table = st.predict_table(model, source, interval=0.9)
        assert table.columns == printed.columns
        assert_allclose(table[:, 7:], printed[:, 7:], rtol=1e-9)
    sales["area"] = ["many", *sales.area[1:]]
    with pytest.warns(UserWarning, match="1 row empty|'many'"):
        assert st.predict_table(analysis.model, sales, out="new.parquet") is None
    assert pl.read_parquet("new.parquet")["prediction"].is_null().arg_true().to_list() == [0]


def test_the_command_does_not_import_scikit_learn(sales):
    code = (
        "import atexit, sys; atexit.register(lambda: print('sklearn' in sys.modules));"
        "from steepest.cli.app import main; main(['fit', 't.csv', '--target', 'price'])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("\nFalse\n")


@pytest.mark.parametrize("options", [{}, {"memory": "2MB"}, {"memory": "2MB", "holdout": 0.2}])
def test_a_curve_is_noticed_in_a_sorted_file_whose_first_rows_look_straight(tmp_path, options):
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 10, 50_000))
    table = pl.DataFrame({"x": x, "y": x + x**2 / 10 + rng.normal(0, 3, x.size)})
    table.write_csv(path := tmp_path / "sorted.csv")
    notes = " ".join(st.fit_table(path, "y", **options).notes)
    assert "a curve in 'x'" in notes
    assert ("not loaded" in notes) == bool(options)
