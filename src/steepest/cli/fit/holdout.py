"""A model's quality on rows that it did not see, beside that of the best constant."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import kl_div

from ...base.arrays import Array
from .rows import RowBatch, Training

# A class that the fit never saw has probability 0. This keeps the log loss finite.
_LEAST_PROBABILITY = 1e-15
_LABELS = {
    "r2": "R²",
    "rmse": "root mean squared error",
    "mae": "mean absolute error",
    "deviance": "mean deviance",
    "log_loss": "log loss",
    "accuracy": "accuracy",
}

BatchPredictor = Callable[[RowBatch], Array]


def score(model: Any, training: Training) -> dict[str, Any]:
    """Weighted means over the held-out rows, under "model" and "constant"."""
    predictors = {"model": predictor(model), "constant": _constant(model, training)}
    sums = {name: Counter[str]() for name in predictors}
    weight = first = second = 0.0
    origin = None
    for batch in training.batches(True):
        weight += batch.weights.sum()
        for name, predict in predictors.items():
            for key, values in _errors(model, batch.y, predict(batch)).items():
                sums[name][key] += batch.weights @ values
        if not training.classify:
            origin = float(batch.y[0]) if origin is None else origin  # Keeps the variance's digits.
            first += batch.weights @ (batch.y - origin)
            second += batch.weights @ (batch.y - origin) ** 2
    if not weight:
        raise ValueError("All held-out rows have weight 0. Give --holdout a larger share.")
    scores: dict[str, Any] = {"rows": training.facts["rows_held_out"]}
    variance = second / weight - (first / weight) ** 2
    for name, totals in sums.items():
        scores[name] = means = {key: float(total / weight) for key, total in totals.items()}
        if "rmse" in means:
            means["r2"] = float(1 - means["rmse"] / variance) if variance > 0 else np.nan
            means["rmse"] **= 0.5
    return scores


def table(scores: dict[str, Any]) -> list[list[str]]:
    """The scores as rows of text, under a heading."""
    rows = [
        [label, *(f"{scores[name][key]:.4g}" for name in ("model", "constant"))]
        for key, label in _LABELS.items()
        if key in scores["model"]
    ]
    return [[f"On {scores['rows']:,} held-out rows", "model", "constant"], *rows]


def predictor(model: Any) -> BatchPredictor:
    """A batch's predicted values, or its probability for each class."""
    predict = getattr(model, "predict_proba", model.predict)
    return lambda batch: np.asarray(predict(batch.X))


def indicators(model: Any, y: Array) -> Array:
    """For each row and class, whether the row is of that class."""
    return np.asarray(y[:, None] == model.classes_)


def _errors(model: Any, y: Array, predicted: Array) -> dict[str, Array]:
    if predicted.ndim == 2:
        is_class = indicators(model, y)
        given = np.maximum((predicted * is_class).sum(1), _LEAST_PROBABILITY)
        right = is_class[np.arange(len(y)), predicted.argmax(1)]
        return {"log_loss": -np.log(given), "accuracy": right}
    errors = {"rmse": (y - predicted) ** 2, "mae": np.abs(y - predicted)}
    if model.loss == "poisson":
        errors["deviance"] = 2 * kl_div(y, predicted)
    return errors


def _constant(model: Any, training: Training) -> BatchPredictor:
    """The fitted rows' class shares or mean. It gets the offset, as the model does."""
    poisson = getattr(model, "loss", None) == "poisson"
    total, weight = 0.0, 0.0
    for _, y, weights, offset in training.batches(False):
        if training.classify:
            total += weights @ indicators(model, y)
        else:
            total += weights @ (y if poisson else y - offset)
        weight += weights @ np.exp(offset) if poisson else weights.sum()
    mean = total / weight
    if training.classify:
        return lambda batch: np.tile(mean, (len(batch.y), 1))
    return lambda batch: mean * np.exp(batch.offset) if poisson else mean + batch.offset
