"""What a new process waits for."""

import os
import subprocess
import sys
from functools import partial
from tempfile import TemporaryDirectory

from .table import duration, fastest, row

FIRST_FIT = ["-c", "from steepest.cli.app import main; main(['fit', '--example', 'breast-cancer'])"]


def python(arguments, **environment):
    done = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=True,
    )
    return done.stderr


def run(quick=False):
    ours, numpy = (
        fastest(partial(python, ["-c", f"import {name}"]), 1) for name in ("steepest", "numpy")
    )
    with TemporaryDirectory() as cache:
        said = []
        first, second = (
            fastest(lambda: said.append(python(FIRST_FIT, NUMBA_CACHE_DIR=cache)), 0, 1)
            for _ in range(2)
        )
    announced = ["compiling" in text for text in said] == [True, False]
    return [
        row(
            "import steepest",
            duration(ours),
            f"import numpy, {duration(numpy)}",
            f"{ours / numpy:.2f} of the time",
            "at most 1.5",
            ours <= 1.5 * numpy,
        ),
        row(
            "the first `steepest fit`, compiling",
            duration(first),
            f"the second, {duration(second)}",
            "",
            "under 10 s",
            first < 10 and announced,
        ),
    ]
