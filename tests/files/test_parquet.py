"""Parquet is read as pandas and Polars read it."""

import os
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reading import parquet, read, values

import steepest as st

SALES = pd.DataFrame(
    {"x": [1.5, 2, 4], "region": ["A/B", "South", None], "year": [2023, 2024, 2024]}
)


@pytest.mark.parametrize("source", ["", "/", "/**/*.parquet", "/*/*/*"])
def test_folder_names_are_columns(tmp_path, source):
    folder = tmp_path / "run=7" / "sales"
    SALES.to_parquet(folder, partition_cols=["region", "year"])
    (folder / "_SUCCESS").touch()
    expected = pl.read_parquet(folder / "**/*.parquet", hive_partitioning=True).drop(
        "run", strict=False
    )
    assert st.read_table(f"{folder}{source}").rows() == expected.rows()
    assert st.read_table(sorted(folder.rglob("*.parquet"))).rows() == expected.rows()


def test_a_stored_index_is_read_only_on_request():
    content = SALES.set_index(["year", "region"]).to_parquet()
    assert values(content) == {"x": [1.5, 2, 4]}
    assert read(content, columns="year,x").columns == ["year", "x"]


def test_declared_levels_and_odd_types():
    frame = pl.DataFrame(
        {
            "size": pl.Series(["S", "L"], dtype=pl.Enum(["S", "M", "L"])),
            "cost": [Decimal("1.5"), None],
            "tags": [[1], []],
            "took": [timedelta(minutes=1.5), timedelta(days=1)],
            "key": [2**62 + 1, 2**62 + 2],
        }
    )
    table = read(parquet(frame))
    assert table.dtypes[:3] == [pl.Enum(["S", "L"]), pl.Float64, pl.List(pl.Int64)]
    assert table.rows() == [("S", 1.5, [1], 90, 2**62 + 1), ("L", None, [], 86400, 2**62 + 2)]


def test_single_precision_stays_single(tmp_path):
    x = np.array([0.1, -999.9, 2], np.float32)
    pl.DataFrame({"x": x}).write_parquet(path := tmp_path / "t.parquet")
    column = st.scan(path, missing="-999.9").collect()["x"]
    assert (column.dtype, column.to_list()) == (pl.Float32, [x[0], None, 2])


@pytest.mark.parametrize("frequency", ["Y", "Q", "M", "D", "h"])
def test_periods_are_dates(frequency):
    periods = pd.period_range("2020-01", periods=3, freq=frequency)
    assert values(pd.DataFrame({"when": periods}).to_parquet())["when"] == list(periods.start_time)


@pytest.mark.parametrize("zone", ["+05:30", "dateutil/Asia/Kolkata"])
def test_any_time_zone(tmp_path, zone):
    when = pa.array([0, 60], pa.timestamp("s", zone))
    pq.write_table(pa.table({"when": when, "x": [1, 2]}), path := tmp_path / "t.parquet")
    before = dict(os.environ)
    assert st.read_table(path).row(1) == (datetime(1970, 1, 1, 0, 1, tzinfo=UTC), 2)
    assert dict(os.environ) == before


@pytest.mark.parametrize(
    ("group", "expected"),
    [(700, [700, 700, 700, 300]), (100, [300] * 8), (1500, [750, 750, 900]), (2400, [800] * 3)],
)
def test_blocks_are_whole_row_groups_or_equal_parts_of_one(tmp_path, group, expected):
    """The budget allows blocks of 1,000 rows."""
    table = pa.table({"x": np.arange(2400.0), "y": np.arange(2400.0) % 7})
    pq.write_table(table, path := tmp_path / "t.parquet", row_group_size=group)
    with st.scan(path, memory=128_000) as scan:
        assert [len(frame) for frame in scan.frames()] == expected
        assert scan.collect()["x"].to_list() == list(range(2400))
