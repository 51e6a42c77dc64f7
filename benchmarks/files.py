"""`steepest fit`: on a large CSV, on awkward shapes, and on Parquet over budget."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

COLUMNS = 50
SCALES = np.logspace(-2, 3, COLUMNS)
SLOPES = np.random.default_rng(0).normal(size=COLUMNS) / SCALES
FIT = [sys.executable, "-c", "from steepest.cli.app import main; main()", "fit", "--json"]
PANDAS = """
import json, sys
import pandas as pd
from sklearn.linear_model import LinearRegression
table = pd.read_csv(sys.argv[1])
model = LinearRegression().fit(table.drop(columns="y"), table["y"])
print(json.dumps({"coefficients": dict(zip(model.feature_names_in_, model.coef_))}))
"""


def make_table(rows: int, seed: int) -> pl.DataFrame:
    """Correlated columns in raw units."""
    random = np.random.default_rng(seed)
    X = (random.normal(size=(rows, COLUMNS)) + random.normal(size=(rows, 1)) + 3) * SCALES
    frame = pl.DataFrame(X, schema=[f"x{j}" for j in range(COLUMNS)], orient="row")
    return frame.with_columns(y=X @ SLOPES + random.normal(size=rows))


def measure(command: list[str]) -> tuple[float, float, np.ndarray]:
    """A process's seconds, peak bytes and coefficients."""
    # A child's peak starts at its parent's, so a small process in between does the measuring.
    meter = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", meter, *command], capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode:
        raise RuntimeError(done.stderr)
    printed, _, peak = done.stdout.strip().rpartition("\n")
    slopes = np.array(list(json.loads(printed)["coefficients"].values()))
    return seconds, int(peak) * (1 if sys.platform == "darwin" else 1024), slopes


def csv_row(folder: Path, rows: int, repeats: int) -> dict:
    make_table(rows, 0).write_csv(path := folder / "table.csv", float_precision=6)
    commands = [*FIT, str(path), "--target", "y"], [sys.executable, "-c", PANDAS, str(path)]
    runs = [list(map(measure, commands)) for _ in range(repeats)]
    np.testing.assert_allclose(runs[0][0][2], runs[0][1][2], rtol=1e-3)
    ours, peer = (min(run[side][0] for run in runs) for side in (0, 1))
    return {
        "work": f"the command on a {rows:,} x {COLUMNS} CSV of {path.stat().st_size / 1e6:.0f} MB",
        "ours": f"{ours:.1f} s",
        "peer": f"pandas and LinearRegression {peer:.1f} s",
        "ratio": f"{peer / ours:.2f}x",
        "target": "2x",
        "met": peer / ours >= 2,
    }


def shape_rows(folder: Path, files: int, columns: int) -> list[dict]:
    """Many small files, and one very wide table, against a tiny table."""
    random = np.random.default_rng(0)

    def write(name: str, width: int) -> str:
        names = [f"x{j}" for j in range(width - 2)] + ["y"]
        table = pl.DataFrame(random.normal(size=(30, width - 1)).round(4), names, orient="row")
        table.with_columns(group=random.choice(["a", "b", "c"], 30)).write_csv(folder / name)
        return str(folder / name)

    def seconds(paths: list[str]) -> float:
        return min(measure([*FIT, *paths, "--target", "y"])[0] for _ in range(2))

    tiny = seconds([write("tiny.csv", 5)])
    shapes = {
        f"{files:,} CSV files of 30 x 5": [write(f"{number}.csv", 5) for number in range(files)],
        f"a 30 x {columns:,} CSV": [write("wide.csv", columns)],
    }
    times = {work: seconds(paths) for work, paths in shapes.items()}
    return [
        {
            "work": f"the command on {work}",
            "ours": f"{ours:.1f} s",
            "peer": f"one file of 30 x 5, {tiny:.1f} s",
            "ratio": f"{ours / tiny:.1f}x",
            "target": "at most 4x",
            "met": ours <= 4 * tiny,
        }
        for work, ours in times.items()
    ]


def parquet_rows(folder: Path, rows: int) -> list[dict]:
    """Ten files of `rows` rows each, against the first alone."""
    paths = [str(folder / f"part{number}.parquet") for number in range(10)]
    for number, path in enumerate(paths):
        make_table(rows, number).write_parquet(path)
    size = sum(map(os.path.getsize, paths))
    options = ["--target", "y", "--memory", "500MB"]
    tenth, whole = (measure([*FIT, *files, *options]) for files in (paths[:1], paths))
    np.testing.assert_allclose(whole[2] * SCALES, SLOPES * SCALES, atol=5 / np.sqrt(10 * rows))
    work = f"{size / 1e9:.1f} GB of Parquet with --memory 500MB"
    return [
        {
            "work": f"{work}: peak memory",
            "ours": f"{whole[1] / 1e6:.0f} MB",
            "peer": "",
            "ratio": "",
            "target": "under 1000 MB",
            "met": whole[1] < 1e9,
        },
        {
            "work": f"{work}: peak memory against a tenth of the rows",
            "ours": f"{whole[1] / 1e6:.0f} MB",
            "peer": f"{tenth[1] / 1e6:.0f} MB",
            "ratio": f"{whole[1] / tenth[1]:.2f}x",
            "target": "no more",
            "met": whole[1] <= tenth[1],
        },
        {
            "work": f"{work}: time against a tenth of the rows",
            "ours": f"{whole[0]:.1f} s",
            "peer": f"{tenth[0]:.1f} s",
            "ratio": f"{whole[0] / tenth[0]:.1f}x",
            "target": "at most 12x",
            "met": whole[0] <= 12 * tenth[0],
        },
    ]


def run(quick: bool = False) -> list[dict]:
    with TemporaryDirectory() as folder:
        first = csv_row(Path(folder), 50_000 if quick else 1_000_000, 1 if quick else 3)
        shapes = shape_rows(Path(folder), *((20, 200) if quick else (1000, 20_000)))
        rows = [first, *shapes, *parquet_rows(Path(folder), 20_000 if quick else 1_040_000)]
    return [{**row, "met": None} for row in rows] if quick else rows
