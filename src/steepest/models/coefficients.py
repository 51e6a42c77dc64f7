"""Which coefficients a user sees, in which order, and what they predict."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from ..data.features import Features
from ..data.layout import Layout, listed
from ..data.matrix import Index
from ..data.source import Block
from ..descent.result import Array
from ..kernels.dense import Values
from .losses import Loss
from .problem import Terms


@dataclass(frozen=True)
class Listing:
    """The matrix columns that have a coefficient: all but an offset and dropped levels."""

    layout: Layout
    columns: Index

    @classmethod
    def of(cls, layout: Layout, terms: Terms) -> Self:
        order = np.argsort(layout.positions, kind="stable")
        hidden = terms.dropped(layout) + ([] if terms.offset is None else [terms.offset])
        return cls(layout, order[~np.isin(order, hidden)] if hidden else order)

    @cached_property
    def shown(self) -> Index:
        """Their places in a row of theta, after the intercept's."""
        return np.append(0, 1 + self.columns)

    @cached_property
    def names(self) -> list[str]:
        return self.layout.labels(self.columns)

    def theta_names(self, classes: Values | None) -> list[str]:
        names = ["intercept", *self.names]
        if classes is None or len(classes) == 2:
            return names
        return [f"{label}: {name}" for label in classes for name in names]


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
    layout: Layout
    loss: Loss
    theta: Array
    shares: Array
    classes: Values | None

    def __call__(self, kind: str, X: Any) -> Prediction:
        return self.of_features(kind, self.layout.read(X, self.owner))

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
        X, unseen = self.layout.matrix(features)
        eta, origin = np.empty((len(X), len(self.theta))), np.zeros(X.width)
        for chunk in Block(X, eta[:, 0]).chunks(1 + X.dense_width):
            with np.errstate(all="ignore"):
                eta[chunk.start : chunk.start + len(chunk)] = own = chunk.X.quick_times(
                    self.theta, origin
                )
            if not np.isfinite(own).all():
                self.layout.refuse_not_finite(chunk.X, chunk.start)
        notes = []
        for position, rows, levels in unseen:
            span = self.layout.spans[position]
            eta[rows] += self.theta[:, 1:][:, span] @ self.shares[span]
            notes.append(
                f"Column {self.layout.name(position)!r} has levels that the fit did not see: "
                f"{listed(levels)}. They count as the average level."
            )
        return eta, notes
