"""NIST's nonlinear regression sets, from the folder in `STEEPEST_REFERENCE_DATA`."""

import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import steepest as st


class Curve(NamedTuple):
    """`model` takes the parameters alone, and `least` is the certified sum of squares."""

    formula: str
    model: Callable
    columns: dict
    y: np.ndarray
    starts: list
    certified: list
    least: float


def curves():
    """Each set, or none if the data are not there."""
    if "STEEPEST_REFERENCE_DATA" not in os.environ:
        return
    folder = Path(os.environ["STEEPEST_REFERENCE_DATA"]) / "nist"
    for name, case in json.loads((folder / "nonlinear_certified.json").read_text()).items():
        table = np.genfromtxt(folder / f"{name}.csv", delimiter=",", names=True)
        columns = {column: table[column] for column in case["columns"]}
        parameters = [f"b{i}" for i, _ in enumerate(case["params"], 1)]
        model = partial(st.Formula(case["model"], [*parameters, *columns]), **columns)
        y = np.log(table["y"]) if name == "Nelson" else table["y"]
        starts = [case["start1"], case["start2"]]
        yield Curve(case["model"], model, columns, y, starts, case["params"], case["rss"])
