"""What one cell means, alone and in a column that is read in bulk."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as some
from reading import read, values
from saved_forms import text

from steepest.data.cells import parse


@pytest.mark.parametrize(
    ("cell", "value", "unit"),
    [
        ("3.16K", 3160, ""),
        ("1.5M", 1_500_000, ""),
        ("$2.5bn", 2.5e9, "$"),
        ("€5m", 5e6, "€"),
        ("5m", 5, "m"),
        ("5mm", 5, "mm"),
        ("300 K", 300, "k"),
        ("7.3%", 0.073, "%"),
        ("2 hours", 2, "h"),
        ("1:02:03", 3723, "s"),
        ("36:15", 130_500, "h:mm"),
        ("3:45.2", 225.2, "s"),
        ("1h 30m", 5400, "s"),
        ("PT1H30M", 5400, "s"),
        ("1 day, 2:00:00", 93_600, "s"),
        ("-1 days +23:00:00", -3600, "s"),
    ],
)
def test_numbers(cell, value, unit):
    assert (parse(cell).value("."), parse(cell).unit) == (value, unit)


@pytest.mark.parametrize("cell", ["3A1", "1.2.3.4", "(5", "--5", "5 kk", "1:7", "x^2", "K"])
def test_words(cell):
    assert parse(cell).sort == "word"


@given(
    dress=some.sampled_from(["{}", " {}", "${}", "{} €", "{}%", "{}K", "{} kg", "{} min", "({})"]),
    marks=some.sampled_from([".,", ",.", ". ", ",'"]),
    seed=some.integers(0, 99),
)
def test_a_long_column_is_read_as_its_cells_are(dress, marks, seed):
    numbers = np.random.default_rng(seed).lognormal(5, 3, 1300).round(2)
    spelling = str.maketrans(".,", marks)
    cells = [dress.format(f"{number:,}".translate(spelling)) for number in numbers]
    found = values(text([["x"], *([cell] for cell in cells)], delimiter="\t"), separator="tab")
    assert found["x"] == [parse(cell).value(marks[0]) for cell in cells]


@pytest.mark.parametrize(
    ("cells", "dtype"),
    [
        (["1E2", "3A1", "2E5"], pl.String),
        (["110152", "A/5 21171", "PC 17599", "113803", "C.A. 2315", "347082"], pl.String),
        (["250.01", "V45", "428", "E878", "V58", "428"] * 3, pl.Enum),
        (["0", "1", "2", "3+"] * 3, pl.Enum),
        (["1G", "2L", "4S"] * 3, pl.Enum),
        ([str(10**18 + i) for i in range(4)], pl.String),
    ],
)
def test_a_column_of_codes_is_text(cells, dtype):
    column = read(text([["x", "y"], *([cell, 0.5] for cell in cells)]))["x"]
    assert (column.to_list(), column.dtype) == (cells, dtype)


@pytest.mark.parametrize("strays", [["7o"], ["unknown"] * 3, ["<5", "about 9", "12.5a", "3.1b"]])
def test_stray_words_are_no_codes(strays):
    cells = [*range(100, 120), *strays]
    with pytest.raises(ValueError, match=f"line 22: column 'x' holds numbers.*{strays[0]}"):
        read(text([["x", "y"], *([cell, 0.5] for cell in cells)]))
