"""Predictions and scores, for rows in memory, in files or on a cluster."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..base.arrays import Array, Values
from ..base.messages import listed, warn
from ..data.design import design_matrix
from ..data.encoding import (
    Encoder,
    Named,
    as_pieces,
    column_names,
    is_dask,
    over_pieces,
    parse_piece,
)
from ..data.features import Features
from ..data.matrix import Matrix
from ..data.moments import Moments
from ..data.pieces import Pieces
from ..data.schema import Schema
from ..data.source import Block
from ..data.target import Labels
from ..data.threads import own_threads
from ..objective.losses import Loss


class Prediction(NamedTuple):
    values: Values
    notes: list[str]


@dataclass(frozen=True)
class Predictor:
    """A fitted model as a picklable function of rows.

    Attributes:
        theta: In the user's units, with an entry for every matrix column.
        shares: Each level's share of the rows that the model was fitted on, by matrix column.
    """

    owner: str
    schema: Schema
    loss: Loss
    theta: Array
    shares: Array
    classes: Values | None

    def __call__(self, kind: str, X: Any) -> Prediction:
        return self.of_features(kind, self.schema.inputs.read(X, self.owner))

    def of_features(self, kind: str, features: Features) -> Prediction:
        eta, notes = self._linear(features)
        return Prediction(self.of_eta(kind, eta), notes)

    def of_eta(self, kind: str, eta: Array) -> Values:
        """`kind` is the name of an estimator's method."""
        if self.classes is None:
            return self.loss.mean(eta)[:, 0]
        if kind == "predict_proba":
            return self.loss.mean(eta)
        if kind == "decision_function":
            return eta[:, 0] if len(self.theta) == 1 else eta
        scores = np.hstack([np.zeros(eta.shape), eta]) if len(self.theta) == 1 else eta
        if kind == "predict_log_proba":
            return np.asarray(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))
        return np.asarray(self.classes.take(scores.argmax(axis=1)))

    def _linear(self, features: Features) -> tuple[Array, list[str]]:
        X, unseen = design_matrix(self.schema, features)
        eta, origin = np.empty((len(X), len(self.theta))), np.zeros(X.width)
        for chunk in Block(X, eta[:, 0]).chunks(1 + X.dense_width):
            with np.errstate(all="ignore"):
                eta[chunk.start : chunk.start + len(chunk)] = own = chunk.X.quick_times(
                    self.theta, origin
                )
            if not np.isfinite(own).all():
                self.schema.refuse_not_finite(chunk.X, chunk.start)
        notes = []
        for position, rows, levels in unseen:
            span = self.schema.spans[position]
            eta[rows] += self.theta[:, 1:][:, span] @ self.shares[span]
            notes.append(
                f"Column {self.schema.name(position)!r} has levels that the fit did not see: "
                f"{listed(levels)}. They count as the average level."
            )
        return eta, notes


def predict(predictor: Predictor, kind: str, X: Any, n_jobs: int | None) -> Any:
    if is_dask(X):
        from ..data.dask import map_rows

        blank = predictor.of_eta(kind, np.zeros((0, len(predictor.theta))))
        return map_rows(X, partial(_predict_and_warn, predictor, kind), blank, predictor.classes)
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
    encoder = Encoder(predictor.owner, predictor.classes is not None, schema=predictor.schema)
    task = partial(_errors, predictor, encoder, column_names(X, y, weights))
    with own_threads(n_jobs) as threads:
        pieces = as_pieces(X, y, weights)
        parts = list(pieces.map(task, threads)) if pieces else [task(0, (X, y, weights))]
    _warn(note for _, notes in parts for note in notes)
    moments = sum((part for part, _ in parts), Moments.empty(2))
    if not moments.weight:
        raise ValueError("There are no rows with any weight to score.")
    error, variance = float(moments.mean[0]), float(moments.variance[1])
    if encoder.classify:
        return 1 - error
    return 1 - error / variance if variance else float(error == 0)


def _errors(
    predictor: Predictor, encoder: Encoder, named: Named, _: int, piece: Any
) -> tuple[Moments, list[str]]:
    """The statistics of each row's error and of its target."""
    features, y, weights = parse_piece(encoder, named, piece)
    guess, notes = predictor.of_features("predict", features)
    w = np.ones(len(guess)) if weights is None else weights
    if not w.any():
        return Moments.empty(2), notes
    if isinstance(y, Labels):
        pairs = np.column_stack([guess != y.classes.take(y.codes), 0 * w])
    else:
        pairs = np.column_stack([(guess - y) ** 2, y])
    return Matrix(pairs).moments(w), notes
