"""A fitted model as JSON: no pickle and no rows. The format is described in docs/model-file.md."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..base.checks import number, whole_number
from ..data.schema import Schema
from ..descent import schedules
from ..descent.result import Status, without_path
from ..descent.rules import METHODS
from ..objective.losses import REGRESSION_LOSSES, for_classes
from ..objective.problem import Terms
from .fitted import Fit, Listing
from .settings import Settings

FORMAT = "steepest model"
VERSION = 1

_SCHEDULES = (schedules.InverseTime, schedules.Exponential, schedules.Cosine)
_OBJECTS: dict[str, Any] = {kind.__name__: kind for kind in (*METHODS.values(), *_SCHEDULES)}


def write(owner: str, parameters: dict[str, Any], fit: Fit, shown: Array) -> str:
    """`shown` has a row of intercept and coefficients for each output."""
    schema, result, terms = fit.schema, fit.result, fit.terms
    columns: list[dict[str, Any]] = [{"name": name} for name, _ in schema.columns]
    for position, span in schema.spans.items():
        columns[position] |= {
            "levels": schema.levels[position],
            "shares": fit.shares[span].tolist(),
        }
    document = {
        "format": FORMAT,
        "version": VERSION,
        "estimator": owner,
        "settings": {name: _plain(name, value) for name, value in parameters.items()},
        "objective": {
            "loss": fit.loss.name,
            "huber_delta": fit.loss.delta if fit.loss.delta < math.inf else None,
            "alpha": fit.alpha,
            "l1_ratio": terms.l1_ratio,
            "standardize": terms.standardize,
            "fit_intercept": terms.fit_intercept,
            "offset_column": None if terms.offset is None else int(schema.positions[terms.offset]),
            "class_weights": None if fit.factors is None else fit.factors.tolist(),
        },
        "target": fit.target,
        "classes": None if fit.classes is None else _labels(fit.classes),
        "named_columns": schema.names is not None,
        "columns": columns,
        "coefficient_names": fit.listing.names,
        "intercept": shown[:, 0].tolist(),
        "coefficients": shown[:, 1:].tolist(),
        "result": {
            "status": result.status,
            "message": result.message,
            "loss": result.loss,
            "gap": result.gap,
            "gap_is_bound": bool(result.gap_is_bound),
            "iterations": result.iterations,
            "passes": fit.passes,
            "learning_rate": result.learning_rate,
        },
    }
    return json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def _labels(classes: Any) -> dict[str, Any]:
    labels = classes.astype(str) if classes.dtype.kind in "mMS" else classes
    if not all(isinstance(label, str | int | float) for label in labels.tolist()):
        raise ValueError("Only classes that are text, numbers, dates or booleans can be saved.")
    return {
        "type": "str" if classes.dtype.kind in "UT" else classes.dtype.str[1:],
        "labels": labels.tolist(),
    }


def _plain(name: str, value: Any) -> Any:
    """A setting as JSON. What is code or a generator's state becomes the default."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping):
        return [[_plain(name, key), _plain(name, item)] for key, item in value.items()]
    if is_dataclass(value) and type(value) in _OBJECTS.values() and not isinstance(value, type):
        return {"type": type(value).__name__} | {k: _plain(k, v) for k, v in asdict(value).items()}
    if value is None or isinstance(value, str | int | float):
        return value
    return None if name == "random_state" else "auto"


def read(path: Any, names: dict[str, list[str]]) -> tuple[str, dict[str, Any], Fit]:
    """The estimator's name, its parameters and its fit. `names` lists each one's parameters."""
    try:
        document = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged, or is not a model file: {error}.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{path} is not a steepest model file.")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, from a newer steepest. "
            f"This one reads up to version {VERSION}: upgrade it."
        )
    try:
        whole_number("version", version)
        owner = document["estimator"]
        parameters = {name: _setting(document["settings"][name]) for name in names[owner]}
        fit = _fit(document)
        if (Settings.of(owner, parameters).loss is None) != fit.loss.classifies:
            raise ValueError("its estimator and its classes disagree")
    except KeyError as error:
        raise ValueError(f"The model file {path} is damaged: it lacks {error}.") from None
    except (ValueError, TypeError, IndexError, OverflowError) as error:
        raise ValueError(f"The model file {path} is damaged: {str(error).rstrip('.')}.") from None
    return owner, parameters, fit


def _setting(value: Any) -> Any:
    if isinstance(value, dict):
        return _OBJECTS[value["type"]](**{k: v for k, v in value.items() if k != "type"})
    return dict(value) if isinstance(value, list) else value


def _numbers(values: Any, shape: tuple[int, ...], name: str) -> Array:
    array = np.array(values)
    if array.shape != shape or array.dtype.kind not in "fi" or not np.isfinite(array).all():
        raise ValueError(f"{name} must be {' by '.join(map(str, shape))} finite numbers")
    return array.astype(np.float64)


def _texts(values: Any, name: str) -> tuple[str, ...]:
    if not (isinstance(values, list) and values and all(isinstance(v, str) for v in values)):
        raise ValueError(f"{name} must be a list of text")
    if len(set(values)) < len(values):
        raise ValueError(f"{name} has a repeated entry")
    return tuple(values)


def _fit(document: dict[str, Any]) -> Fit:
    columns, objective, ending = document["columns"], document["objective"], document["result"]
    names = _texts([column["name"] for column in columns], "columns")
    levels = {j: _texts(c["levels"], "levels") for j, c in enumerate(columns) if "levels" in c}
    schema = Schema(len(names), names if document["named_columns"] else None, levels)
    shares = np.zeros(schema.width)
    for position, span in schema.spans.items():
        shares[span] = _numbers(columns[position]["shares"], shares[span].shape, "shares")
    classes = factors = None
    if document["classes"] is None:
        delta = objective["huber_delta"]
        loss = REGRESSION_LOSSES[objective["loss"]](
            delta=math.inf if delta is None else number("huber_delta", delta)
        )
    else:
        classes = np.array(document["classes"]["labels"], document["classes"]["type"])
        if classes.ndim != 1 or len(set(classes.tolist())) < max(len(classes), 2):
            raise ValueError("classes must be two or more different labels")
        loss = for_classes(len(classes))
        if objective["class_weights"] is not None:
            factors = _numbers(objective["class_weights"], classes.shape, "class_weights")
    alpha, offset = number("alpha", objective["alpha"], zero=True), objective["offset_column"]
    terms = Terms(
        alpha,
        number("l1_ratio", objective["l1_ratio"], zero=True),
        bool(objective["standardize"]),
        bool(objective["fit_intercept"]),
        None if offset is None else schema.positions.tolist().index(offset),
    )
    listing = Listing.of(schema, terms)
    if listing.names != document["coefficient_names"]:
        raise ValueError("coefficient_names do not match the columns")
    intercept = _numbers(document["intercept"], (loss.outputs,), "intercept")
    coef = _numbers(document["coefficients"], (loss.outputs, len(listing.names)), "coefficients")
    theta, steps = (
        np.column_stack([intercept, coef]).ravel(),
        whole_number("iterations", ending["iterations"], 0),
    )
    gap, rate = (
        None if ending[key] is None else float(ending[key]) for key in ("gap", "learning_rate")
    )
    result = without_path(
        theta=theta,
        names=tuple(listing.theta_names(classes)),
        loss=float(ending["loss"]),
        status=Status(ending["status"]),
        message=str(ending["message"]),
        gap=gap,
        gap_is_bound=bool(ending["gap_is_bound"]),
        iterations=steps,
        learning_rate=rate,
    )
    target = None if document["target"] is None else str(document["target"])
    passes = whole_number("passes", ending["passes"])
    return Fit(listing, classes, factors, loss, terms, alpha, shares, result, passes, target)
