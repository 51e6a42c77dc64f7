"""`steepest fit` as a whole process: on a large CSV, on awkward shapes, on Parquet over budget."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import polars as pl

from .table import RUNS, duration, row

COLUMNS = 50
SCALES = np.logspace(-2, 3, COLUMNS)
SLOPES = np.random.default_rng(0).normal(size=COLUMNS) / SCALES
#: The label's log odds are the mean of y over this, less a constant.
TEMPERATURE = 8
FIT = [sys.executable, "-c", "from steepest.cli.app import main; main()", "fit", "--json"]
REGRESSION = """
import json, sys
import {library}
from sklearn.linear_model import LinearRegression
table = {library}.read_csv(sys.argv[1])
model = LinearRegression().fit(table[list(table.columns[:-1])], table["y"])
print(json.dumps(dict(coefficients=dict(zip(model.feature_names_in_, model.coef_)))))
"""
STREAMING_SUM = """
import sys
import polars
polars.scan_parquet(sys.argv[1:]).sum().collect(engine="streaming")
print("{}")
"""
# A child's peak memory starts at its parent's, so a small process in between does the measuring.
METER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Process(NamedTuple):
    seconds: float
    peak_bytes: int
    slopes: np.ndarray


def make_table(rows, seed):
    """Correlated columns in raw units, a quantity `y` and a `label`."""
    random = np.random.default_rng(seed)
    Z = random.normal(size=(rows, COLUMNS)) + random.normal(size=(rows, 1))
    X = (Z + 3) * SCALES
    label = random.logistic(size=rows) < Z * SCALES @ SLOPES / TEMPERATURE
    frame = pl.DataFrame(X, schema=[f"x{j}" for j in range(COLUMNS)], orient="row")
    return frame.with_columns(y=X @ SLOPES + random.normal(size=rows), label=label.astype(np.int8))


def measure(command):
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", METER, *command], capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode:
        raise RuntimeError(done.stderr)
    printed, _, peak = done.stdout.strip().rpartition("\n")
    slopes = np.array(list(json.loads(printed).get("coefficients", {}).values()))
    return Process(seconds, int(peak) * (1 if sys.platform == "darwin" else 1024), slopes)


def in_turns(commands, runs):
    """Each command's median. They take turns, so that a slow minute falls on all alike."""
    rounds = [list(map(measure, commands)) for _ in range(runs)]
    return [
        Process(median(p.seconds for p in own), max(p.peak_bytes for p in own), own[0].slopes)
        for own in zip(*rounds, strict=True)
    ]


def large_csv(folder, rows, runs):
    make_table(rows, 0).drop("label").write_csv(path := folder / "table.csv", float_precision=6)
    libraries = ("pandas", "Polars")
    scripts = [REGRESSION.format(library=library.lower()) for library in libraries]
    commands = [[*FIT, path, "--target", "y"], *([sys.executable, "-c", s, path] for s in scripts)]
    ours, *peers = in_turns(commands, runs)
    work = f"a {rows:,} x {COLUMNS} CSV of {path.stat().st_size / 1e6:.0f} MB"
    for library, peer in zip(libraries, peers, strict=True):
        np.testing.assert_allclose(ours.slopes, peer.slopes, rtol=1e-3)
        theirs = f"{library} and LinearRegression, {duration(peer.seconds)}"
        yield row(work, duration(ours.seconds), theirs, f"{peer.seconds / ours.seconds:.1f}x")


def awkward_shapes(folder, files, columns, runs):
    """Many small files, and one very wide table, against a tiny table."""
    random = np.random.default_rng(0)

    def write(name, width):
        names = [f"x{j}" for j in range(width - 2)] + ["y"]
        table = pl.DataFrame(random.normal(size=(30, width - 1)).round(4), names, orient="row")
        table.with_columns(group=random.choice(["a", "b", "c"], 30)).write_csv(folder / name)
        return folder / name

    shapes = {
        f"{files:,} CSV files of 30 x 5": [write(f"{number}.csv", 5) for number in range(files)],
        f"a 30 x {columns:,} CSV": [write("wide.csv", columns)],
    }
    tables = [[write("tiny.csv", 5)], *shapes.values()]
    tiny, *others = in_turns([[*FIT, *paths, "--target", "y"] for paths in tables], runs)
    for work, ours in zip(shapes, others, strict=True):
        against = f"one file of 30 x 5, {duration(tiny.seconds)}"
        ratio = f"{ours.seconds / tiny.seconds:.1f} of the time"
        yield row(work, duration(ours.seconds), against, ratio)


def parquet_over_budget(folder, rows, memory, runs):
    """Ten files, as Polars writes them by default."""
    paths = [folder / f"part{number}.parquet" for number in range(10)]
    for number, path in enumerate(paths):
        make_table(rows // len(paths), number).write_parquet(path)
    fit = [*FIT, *paths, "--memory", memory]
    commands = [
        [sys.executable, "-c", STREAMING_SUM, *paths],
        [*fit, "--target", "y", "--drop", "label"],
        [*fit, "--target", "label", "--drop", "y"],
    ]
    reading, squared, logistic = in_turns(commands, runs)
    work = f"{sum(map(os.path.getsize, paths)) / 1e9:.1f} GB of Parquet with --memory {memory}"
    for loss, ours, scale in (("squared", squared, 1), ("logistic", logistic, 1 / TEMPERATURE)):
        errors = (ours.slopes - scale * SLOPES) * SCALES
        np.testing.assert_allclose(errors, 0, atol=12 / np.sqrt(rows))
        yield row(
            f"{work}, {loss}",
            f"{duration(ours.seconds)}, peak {ours.peak_bytes / 1e6:.0f} MB",
            f"Polars' streaming sum, {duration(reading.seconds)}",
            f"{ours.seconds / reading.seconds:.1f} of the time",
        )


def run(quick=False):
    with TemporaryDirectory() as name:
        folder = Path(name)
        if quick:
            return [
                *large_csv(folder, 50_000, 1),
                *awkward_shapes(folder, 20, 200, 1),
                *parquet_over_budget(folder, 200_000, "100MB", 1),
            ]
        return [
            *large_csv(folder, 1_000_000, RUNS),
            *awkward_shapes(folder, 1000, 20_000, RUNS),
            *parquet_over_budget(folder, 5_200_000, "500MB", RUNS),
        ]
