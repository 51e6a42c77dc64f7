"""Totals are found by arithmetic, and ordinary rows are not mistaken for them."""

import numpy as np
import polars as pl
import pytest
from reading import parquet, read
from saved_forms import text, workbook

import steepest as st
from steepest.files import totals

NAMES = ["Land", "Nr", "Name", "Gemeinden", "Fläche"]


def districts(sizes):
    """The rows of some states' districts, and the same with each state's total and the nation's."""
    random, plain, summed = np.random.default_rng(0), [], []
    for state, size in enumerate(sizes):
        towns, areas = random.integers(10, 90, size), random.uniform(100, 900, size)
        rows = [
            [f"L{state}", len(plain) + i, "Kreis", int(towns[i]), round(areas[i], 1)]
            for i in range(size)
        ]
        plain += rows
        # The total is rounded by itself, so it is not quite the sum of what is shown.
        summed += [*rows, [f"L{state}", 900, "zusammen", int(towns.sum()), round(areas.sum(), 1)]]
    towns, area = (sum(row[column] for row in plain) for column in (3, 4))
    return plain, [*summed, ["Bund", "—", "insgesamt", towns, round(area, 1)]]


@pytest.mark.parametrize("save", [text, workbook])
@pytest.mark.parametrize("sizes", [[10, 10, 10, 10], [15, 1, 40, 2, 1, 7]])
def test_subtotals_and_their_total(save, sizes):
    plain, summed = districts(sizes)
    with pytest.warns(UserWarning, match=f"{len(sizes) + 1} rows of totals.*keep_totals=True"):
        table = read(save([NAMES, *summed]))
    assert table.rows() == list(map(tuple, plain))
    assert "Bund" not in table["Land"].dtype.categories
    assert read(save([NAMES, *summed]), keep_totals=True).height == len(summed)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x,y\n1,2\n2,3\n3,5\n4,1\n5,9\n15,20\n", [1, 2, 3, 4, 5]),
        (
            "x;y\n2021;1.200,5\n2022;870,25\n2023;3.000\n2024;41,5\nИтого;5.112,25\n",
            [2021, 2022, 2023, 2024],
        ),
        ("x,y\n1734,96.1\n412,30.5\n655,22.2\n371,18.4\n296,25.0\n", [412, 655, 371, 296]),
        ("n,x\na,1\nb,2\na,3\nTotal,6\nAverage,2\n", [1, 2, 3]),
    ],
    ids=["unlabelled", "labelled among numbers", "on top", "too few rows to tell by arithmetic"],
)
def test_one_total(content, expected):
    with pytest.warns(UserWarning, match="of totals"):
        assert read(content)["x"].to_list() == expected


@pytest.mark.parametrize(
    "statistics", [[np.mean], [np.sum, np.mean, np.std], [np.min, np.median, np.max]]
)
def test_statistics_under_the_table(statistics):
    x = np.random.default_rng(0).uniform(10, 90, (30, 3)).round(1)
    rows = [["Probe", *row] for row in x.tolist()]
    closing = [["Kennzahl", *statistic(x, axis=0).round(2).tolist()] for statistic in statistics]
    with pytest.warns(UserWarning, match=f"{len(closing)} rows? of totals"):
        assert read(text([[*"nabc"], *rows, *closing])).rows() == list(map(tuple, rows))


def test_totals_in_files_that_are_not_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr(totals, "WINDOW", 300)
    monkeypatch.setattr(totals, "_LONGEST_RUN", 100)
    plain, summed = districts([40] * 20)
    (tmp_path / "1.csv").write_bytes(text([NAMES, *summed]))
    closed = pl.DataFrame([*plain, ["Bund", None, *summed[-1][2:]]], NAMES, orient="row")
    (tmp_path / "2.parquet").write_bytes(parquet(closed))
    with pytest.warns(UserWarning, match="of totals"):
        table = st.scan(str(tmp_path / "*"), memory="100kB").collect()
    assert table.rows() == list(map(tuple, plain * 2))


def found(*columns):
    x = np.array(columns, dtype=float)
    return totals.find_totals([(x, np.arange(x.shape[1]) == 0)])


def test_series_are_no_totals():
    assert found(2.0 ** np.arange(20)) == []
    assert found([1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144, 233, 377]) == []
    assert found(np.arange(5000), 2 * np.arange(5000), np.arange(5000) ** 2) == []


def test_ordinary_tables_lose_no_rows():
    random = np.random.default_rng(0)
    kinds = [
        lambda rows: random.normal(size=rows).round(2),
        lambda rows: random.integers(0, 6, rows),
        lambda rows: random.lognormal(5, 2, rows).round(),
        lambda rows: random.choice([10, 20, 50, 100, 99.99], rows),
        lambda rows: random.poisson(3, rows) * (random.random(rows) < 0.1),
        lambda rows: np.sort(random.integers(1, 500, rows)),
    ]
    for rows in [5, 12, 40, 500] * 50:
        columns = [kinds[kind](rows) for kind in random.integers(len(kinds), size=3)]
        assert found(*columns, columns[0] + columns[1]) == []
