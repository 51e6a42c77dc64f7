"""Files in blocks: one set of types over all files, and nothing left behind."""

import errno
import gc
import os
import pickle
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import steepest as st
from steepest.files.formats import text
from steepest.runtime import memory

SMALL = "100kB"


@pytest.fixture
def table():
    """Sorted by the target, with a level, a fraction and a gap that only the last rows have."""
    random, rows = np.random.default_rng(0), 1500
    x, group = random.normal(50, 10, rows), random.choice(["a", "b"], rows)
    y = np.sort(random.poisson(np.exp(0.03 * x + 0.3 * (group == "b"))))
    x = np.sort(x) + random.normal(0, 5, rows)
    size = np.append(random.integers(1, 5, rows - 1), 2.5)
    group = [*group[:-30], *["c"] * 30]
    frame = pl.DataFrame({"x": x, "group": group, "size": size, "y": y})
    return frame.with_columns(pl.col("group").cast(pl.Enum(["a", "b", "c"])))


@pytest.fixture
def parts(table, tmp_path):
    """The table in three files of three makes."""
    table = table.with_columns(pl.col("group").cast(pl.String))
    table[:500].write_csv(tmp_path / "part1.csv")
    table[500:1000].select(pl.nth(3, 2, 1, 0)).write_parquet(tmp_path / "part2.parquet")
    shouted = table[1000:].rename(str.upper)
    shouted.write_csv(tmp_path / "part3.txt", separator=";", decimal_comma=True)
    return str(tmp_path / "part*")


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch[1]").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_blocks_hold_the_table_with_one_set_of_types(table, parts):
    with st.scan(parts, memory=SMALL) as scan:
        blocks = [pickle.loads(pickle.dumps(load))() for load in scan.loaders()]
        assert not scan.survey.in_memory
    assert len(blocks) > 6
    assert_frame_equal(pl.concat(blocks), table, check_exact=True)
    assert_frame_equal(st.read_table(parts), table, check_exact=True)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (lambda: st.GDRegressor(), "y"),
        (lambda: st.GDRegressor(loss="poisson", alpha=0.01, l1_ratio=0.5), "y"),
        (lambda: st.GDClassifier(), "group"),
    ],
)
def test_a_fit_on_files_is_the_fit_in_memory(table, parts, model, target):
    X = table.drop(target, "size")
    expected = model().fit(X, table[target].to_numpy(), sample_weight=table["size"].to_numpy())
    with st.scan(parts, memory=SMALL) as scan:
        found = model().fit(scan, target, sample_weight="size")
        assert len(found.predict(scan)) == table.height
    assert list(found.coef_names_) == list(expected.coef_names_)
    np.testing.assert_allclose(found.coef_, expected.coef_, rtol=1e-4, atol=1e-6)


def test_codes_that_look_like_numbers_at_first_keep_their_text(tmp_path):
    codes = ["07"] * 300 + ["7A", "7B"] * 400
    pl.DataFrame({"code": codes, "y": 1}).write_csv(path := tmp_path / "codes.csv")
    assert st.scan(path, memory="20kB").collect()["code"].to_list() == codes


def test_a_quoted_line_break_may_cross_blocks(tmp_path):
    frame = pl.DataFrame({"note": ["one\ntwo\nthree", "four"] * 400, "y": range(800)})
    frame.write_csv(path := tmp_path / "notes.csv")
    assert st.scan(path, memory="20kB").collect().rows() == frame.rows()


def test_dates_are_left_out_and_gaps_on_request(tmp_path):
    (path := tmp_path / "a.csv").write_text("day,x\n2024-01-01,1\n2024-01-02,\n2024-01-03,3\n")
    with pytest.warns(UserWarning, match="dates.*'day'"), st.scan(path) as scan:
        assert scan.drop_missing().collect().rows() == [(1,), (3,)]


def test_text_is_parsed_once_into_a_private_copy(parts, scratch, monkeypatch):
    scan = st.scan(parts, memory=SMALL)
    (folder,) = scratch.iterdir()
    assert os.name != "posix" or folder.stat().st_mode & 0o077 == 0
    monkeypatch.delattr(text.TextReader, "blocks")
    assert scan.collect().height == 1500
    del scan
    gc.collect()
    assert not folder.exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"x,group,size,y\n1.5,a,2,many\n", "part4, line 2.*'many'"),
        (b"x,group,width,y\n1,a,2,3\n", "part4 has other columns.*lacks 'size' and adds 'width'"),
        (b"PAR1\x15\x04 cut short", "part4 is truncated or damaged"),
    ],
)
def test_a_bad_file_is_named_and_no_copy_stays(parts, tmp_path, scratch, content, message):
    (tmp_path / "part4").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        st.scan(parts, memory=SMALL)
    assert not list(scratch.iterdir())


def test_a_file_that_changes_between_passes(table, parts, tmp_path):
    with st.scan(parts, memory=SMALL) as scan:
        table[:400].write_parquet(tmp_path / "part2.parquet")
        with pytest.raises(ValueError, match=r"part2\.parquet changed"):
            scan.collect()


def test_a_full_disk(parts, scratch, monkeypatch):
    opener = Path.open

    def open_on_full_disk(path, mode="r", *arguments, **settings):
        if mode == "wb" and path.name == "3":
            raise OSError(errno.ENOSPC, "No space left on device")
        return opener(path, mode, *arguments, **settings)

    monkeypatch.setattr(Path, "open", open_on_full_disk)
    with pytest.raises(OSError, match=r"No space left.*TMPDIR"):
        st.scan(parts, memory=SMALL)
    assert not list(scratch.iterdir())


def test_bad_sources_and_budgets(parts, tmp_path):
    for source, budget, message in [
        (str(tmp_path / "*.xlsx"), None, "No file matches"),
        (tmp_path / "absent.csv", None, "does not exist"),
        (tmp_path, None, "is a folder"),
        ([parts, tmp_path / "part1.csv"], None, "given twice"),
        (parts, "1kB", "too small for 4 columns"),
        (parts, "plenty", "a size like 500MB"),
    ]:
        with pytest.raises(ValueError, match=message):
            st.scan(source, memory=budget)


def test_a_closed_scan_says_so(parts):
    with st.scan(parts) as scan:
        pass
    with pytest.raises(ValueError, match="closed"):
        scan.collect()


def test_sizes():
    assert [memory.budget(size) for size in ("500MB", "1.5 GiB", 7)] == [500e6, 1.5 * 2**30, 7]


@pytest.mark.parametrize("limit", ["jobs/memory.max", "memory/jobs/memory.limit_in_bytes"])
def test_the_default_budget_respects_a_container(tmp_path, limit):
    for name, content in {
        "proc/self/cgroup": "0::/jobs/ours\n",
        "sys/fs/cgroup/jobs/ours/memory.max": "max\n",
        f"sys/fs/cgroup/{limit}": "123000000\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert memory.available(tmp_path) == 123_000_000


@pytest.mark.parametrize("weights", [None, "size"])
@pytest.mark.parametrize("dropping", [False, True])
def test_gaps_in_new_rows_are_filled_as_by_a_fit_in_memory(table, tmp_path, weights, dropping):
    table = table.with_columns(y=pl.when(pl.col("x") < 60).then("y") if dropping else "y")
    table.write_csv(path := tmp_path / "t.csv")
    rows = table.drop_nulls()
    mean = np.average(rows["x"], weights=rows[weights] if weights else None)
    with st.scan(path, memory=SMALL) as scan:
        scan = scan.drop_missing("y") if dropping else scan
        model = st.GDRegressor(on_missing="fill").fit(scan, "y", weights)
    in_memory = st.GDRegressor(on_missing="fill").fit(rows, "y", weights)
    blank = rows[:5].with_columns(x=np.nan)
    assert model.predict(blank) == pytest.approx(in_memory.predict(blank), rel=1e-6)
    assert model.design_.filling.means[rows.columns.index("x")] == pytest.approx(mean, rel=1e-12)


@pytest.mark.parametrize("weights", [None, "w"])
def test_a_table_without_gaps_teaches_its_fills_with_no_pass(tmp_path, monkeypatch, weights):
    random = np.random.default_rng(0)
    a, b, noise = np.sort(random.normal(size=(3, 150_000)))
    groups, w = random.choice(["u", "v"], len(a)), random.integers(0, 3, len(a))
    table = pl.DataFrame({"a": a, "b": b + random.normal(size=len(a)), "g": groups, "w": w})
    table = table.with_columns(y=a + noise, b=pl.col("b") + (groups == "v"))
    table.write_parquet(path := tmp_path / "t.parquet", row_group_size=20_000)
    in_memory = st.GDRegressor(on_missing="fill").fit(table, "y", weights)
    monkeypatch.delattr("steepest.design.table._drawn_from_piece")
    with st.scan(path, memory="10MB") as scan:
        assert not scan.survey.in_memory
        model = st.GDRegressor(on_missing="fill").fit(scan, "y", weights)
    blank = table[::10_000].with_columns(b=np.nan)
    assert model.predict(blank) == pytest.approx(in_memory.predict(blank), abs=1e-6)
