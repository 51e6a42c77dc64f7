"""Predictions and scores, for rows in memory, in files or on a cluster."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from ..data.dataset import Named, Reader, as_pieces, column_names, is_dask, over_pieces, parse_piece
from ..data.matrix import Matrix, Moments
from ..data.pieces import Pieces
from ..data.target import Labels
from ..data.threads import own_threads
from ..descent.result import warn
from ..kernels.dense import Values
from .coefficients import Predictor


def predict(predictor: Predictor, kind: str, X: Any, n_jobs: int | None) -> Any:
    if is_dask(X):
        from ..data.dask import map_rows

        blank = predictor.of_eta(kind, np.zeros((0, len(predictor.theta))))
        return map_rows(X, partial(_predict_and_warn, predictor, kind), blank)
    with own_threads(n_jobs) as threads:
        if not isinstance(X, Pieces):
            return _predict_and_warn(predictor, kind, X)
        parts = over_pieces(X, partial(predictor, kind), threads, lambda part: len(part.values))
    _warn(note for part in parts for note in part.notes)
    return np.concatenate([part.values for part in parts])


def _predict_and_warn(predictor: Predictor, kind: str, X: Any) -> Values:
    values, notes = predictor(kind, X)
    _warn(notes)
    return values


def _warn(notes: Iterable[str]) -> None:
    for note in dict.fromkeys(notes):
        warn(note)


def score(predictor: Predictor, X: Any, y: Any, weights: Any, n_jobs: int | None) -> float:
    """Accuracy or R², by scikit-learn's definitions."""
    reader = Reader(predictor.owner, predictor.classes is not None, layout=predictor.layout)
    task = partial(_errors, predictor, reader, column_names(X, y, weights))
    with own_threads(n_jobs) as threads:
        pieces = as_pieces(X, y, weights)
        parts = list(pieces.map(task, threads)) if pieces else [task(0, (X, y, weights))]
    _warn(note for _, notes in parts for note in notes)
    moments = sum((part for part, _ in parts), Moments.empty(2))
    if not moments.weight:
        raise ValueError("There are no rows with any weight to score.")
    error, variance = float(moments.mean[0]), float(moments.variance[1])
    if reader.classify:
        return 1 - error
    return 1 - error / variance if variance else float(error == 0)


def _errors(
    predictor: Predictor, reader: Reader, named: Named, _: int, piece: Any
) -> tuple[Moments, list[str]]:
    """The statistics of each row's error and of its target."""
    features, y, weights = parse_piece(reader, named, piece)
    guess, notes = predictor.of_features("predict", features)
    w = np.ones(len(guess)) if weights is None else weights
    if not w.any():
        return Moments.empty(2), notes
    if isinstance(y, Labels):
        pairs = np.column_stack([guess != y.classes.take(y.codes), 0 * w])
    else:
        pairs = np.column_stack([(guess - y) ** 2, y])
    return Matrix(pairs).moments(w), notes
