"""`steepest predict`: every row comes back as it was, with its prediction."""

import csv
import gzip
import io
import json
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from saved_forms import workbook

import steepest as st

ROWS = [[x, town, 1 + 2 * x + 10 * (town == "Ely")] for x in range(4) for town in ("Ayr", "Ely")]


@pytest.fixture
def predict(command, tmp_path, monkeypatch):
    """Applies y = 1 + 2x + 10 [town is Ely], saved as m.json, to the content of a file."""
    monkeypatch.chdir(tmp_path)
    table = pl.DataFrame(ROWS, ["x", "town", "y"], orient="row")
    st.GDRegressor().fit(table, "y").save("m.json")

    def run(content, *options):
        Path("new").write_bytes(content.encode() if isinstance(content, str) else content)
        return command("predict", "m.json", "new", *options)

    return run


def split(out, delimiter=","):
    """The cells that were there, and the predictions."""
    header, *rows = csv.reader(io.StringIO(out), delimiter=delimiter)
    values = [round(float(row[-1].replace(",", ".")), 6) if row[-1] else None for row in rows]
    return [header, *(row[:-1] for row in rows)], values


def test_cells_come_back_as_they_were_and_gaps_are_counted(predict):
    rows = [
        ["007", " ELY", 'a "b",\nc', "1.50"],
        ["008", "Ayr", "", "NA"],
        ["009", "Ayr", " ", "two"],
        ["010", "", "-5", "1"],
        ["011", "Ayr", "x", "inf"],
        ["012", "Wick", "y", "$1,000.0"],
    ]
    csv.writer(stream := io.StringIO()).writerows([["", "Town ", "prediction", "X"], *rows])
    status, out, err = predict(stream.getvalue())
    assert status == 0
    header = ["", "Town ", "prediction", "X", "new_prediction"]
    assert split(out) == ([header, *rows], [14, None, None, None, None, 2006])
    assert all(part in err for part in ("Predicted 2 of 6", "Left 4 rows", "'NA'", "'Wick'"))


def test_the_separator_and_decimal_mark_are_kept(predict):
    out = predict("x;town\n0,25;Ayr\n")[1]
    assert split(out, ";") == ([["x", "town", "prediction"], ["0,25", "Ayr"]], [1.5])
    assert "." not in out


def test_a_file_with_no_usable_row(predict):
    assert predict("x,town\nNA,Ayr\n")[:2] == (0, "x,town,prediction\nNA,Ayr,\n")


def test_classes_come_with_their_probabilities(predict):
    table = pl.DataFrame({"x": [0.0, 1, 2, 3, 4, 5], "y": [*"aabbcc"]})
    (model := st.GDClassifier().fit(table, "y")).save("m.json")
    found = pl.read_csv(predict("x\n0\n5\n")[1].encode())
    assert found.columns == ["x", "prediction", *(f"probability[{c}]" for c in "abc")]
    assert found["prediction"].to_list() == ["a", "c"]
    np.testing.assert_array_equal(found[:, 2:], model.predict_proba(table[[0, 5], ["x"]]))


def test_a_model_of_an_array_takes_columns_in_order(predict):
    st.GDRegressor().fit([[0, 0], [1, 0], [0, 1]], [1, 3, 11]).save("m.json")
    _, out, err = predict("a,b\n2,1\n")
    assert split(out)[1] == [15]
    assert "by position" in err


def test_the_rule_of_the_fitted_table_carries_over(predict, command):
    Path("old").write_text("".join(f"{y},{x},{town},{y % 3}\n" for x, town, y in ROWS))
    options = [
        "--no-header",
        "--target",
        1,
        "--drop",
        4,
        "--missing",
        "-99",
        "--on-missing",
        "drop",
    ]
    assert command("fit", "old", *options, "--save", "m.json")[0] == 0
    for content in ("0,1,Ely,5\n0,-99.0,Ely,5\n", "1,Ely,5\n-99,Ely,5\n"):
        assert split(predict(content, "--no-header")[1])[1] == [13, None]
    assert "needs the 4 of the fit" in predict("1,Ely\n", "--no-header")[2]


def test_sparse_rows_may_have_fewer_or_more_features(predict):
    st.GDRegressor().fit([[0, 0, 0], [0, 1, 0], [0, 0, 1]], [1, 3, 11]).save("m.json")
    assert split(predict("0 1:2\n")[1]) == (
        [["label", "features", "prediction"], ["0", "1:2"]],
        [5],
    )
    assert split(predict("0 2:1 9:4\n0 1:nan\n")[1])[1] == [11, None]


FORMULAS = ["=1+1", "@SUM(A1)", "-2+cmd|' /C calc'!A0", "+A1", " =A1"]
RISKY = "=note,x,town\n" + "".join(f"{cell},-1,Ayr\n" for cell in [*FORMULAS, "-5%", "-"])


def test_no_cell_of_text_output_is_a_formula(predict):
    cells = [row[0] for row in split(predict(RISKY)[1])[0]]
    assert cells == [*(f"'{cell}" for cell in ["=note", *FORMULAS]), "-5%", "-"]


def test_a_workbook_holds_text_as_text_and_numbers_as_numbers(predict):
    assert predict(RISKY, "--out", "out.xlsx")[:2] == (0, "")
    notes, x, _, predictions = openpyxl.load_workbook("out.xlsx").active.columns
    assert [(cell.value, cell.data_type) for cell in notes[1:6]] == [(f, "s") for f in FORMULAS]
    assert (x[1].value, predictions[1].value) == (-1, pytest.approx(-1))


def test_a_workbook_goes_in(predict):
    out = predict(workbook([["x", "town"], [0.123456789012, "Ayr"], ["n/a", "Ely"]]))[1]
    assert split(out)[0][1:] == [["0.123456789012", "Ayr"], ["n/a", "Ely"]]


@pytest.mark.parametrize("name", ["out.csv", "out.tsv.gz", "out.parquet"])
def test_many_files_stream_out_in_order(predict, command, name):
    table = pl.DataFrame({"x": range(3000), "town": "Ely"})
    table[:2000].write_parquet("part1")
    table[2000:].select("town", "x").write_csv("part2")
    assert command("predict", "m.json", "part*", "--memory", "50kB", "--out", name)[0] == 0
    found = st.read_table(name)
    assert found["x"].to_list() == list(range(3000))
    np.testing.assert_allclose(found["prediction"], 11 + 2 * np.arange(3000))
    assert name != "out.tsv.gz" or gzip.decompress(Path(name).read_bytes()).startswith(b"x\ttown")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("x,twon\n1,Ayr\n", ["--out", "out.csv"], "no column 'town'. Did you mean 'twon'?"),
        ("x,town\n1,Ayr\n2\n", ["--out", "out.csv"], "line 3"),
        ('x,town\n"1,234",Ayr\n', ["--out", "out.csv"], "--decimal"),
        ("1 1:2\n", ["--out", "out.csv"], "LIBSVM"),
        ("x,town\n1,Ayr\n", ["--out", "new"], "one of the inputs"),
        ("x,town\n1,Ayr\n", ["--out", "out.xls"], ".xlsx"),
        ("x,town\n1,Ayr\n", ["--out", "out.csv", "--json"], "Choose one"),
    ],
)
def test_mistakes_leave_an_earlier_output(predict, tmp_path, content, options, message):
    Path("out.csv").write_text("earlier")
    status, out, err = predict(content, *options)
    assert (status, out) == (2, "")
    assert message in err
    assert (Path("out.csv").read_text(), Path("new").read_text()) == ("earlier", content)
    assert len(list(tmp_path.iterdir())) == 3


def test_a_damaged_model_file(predict):
    Path("m.json").write_text(json.dumps(json.loads(Path("m.json").read_text()))[:-30])
    status, _, err = predict("x,town\n1,Ayr\n")
    assert status == 2
    assert "m.json" in err
