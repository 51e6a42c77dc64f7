"""A fitted model: its coefficients, and which of them a user sees."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ..base.arrays import Array, Index, Values
from ..data.encoding import Encoder
from ..data.schema import Schema
from ..descent.result import GradientDescentResult
from ..objective.losses import Loss
from ..objective.problem import Terms
from ..solver.stream import Stream
from .inference.covariance import Covariance
from .path import PenaltyPath


@dataclass(frozen=True)
class Listing:
    """The matrix columns that have a coefficient: all but an offset and dropped levels."""

    schema: Schema
    columns: Index

    @classmethod
    def of(cls, schema: Schema, terms: Terms) -> Self:
        order = np.argsort(schema.positions, kind="stable")
        hidden = terms.dropped(schema) + ([] if terms.offset is None else [terms.offset])
        return cls(schema, order[~np.isin(order, hidden)] if hidden else order)

    @cached_property
    def shown(self) -> Index:
        """Their places in a row of theta, after the intercept's."""
        return np.append(0, 1 + self.columns)

    @cached_property
    def names(self) -> list[str]:
        return self.schema.labels(self.columns)

    def theta_names(self, classes: Values | None) -> list[str]:
        names = ["intercept", *self.names]
        if classes is None or len(classes) == 2:
            return names
        return [f"{label}: {name}" for label in classes for name in names]


@dataclass(frozen=True)
class Fit:
    """A fitted model.

    Attributes:
        shares: Each matrix column's mean, which for an indicator is its level's share of the rows.
        stream: What `partial_fit` goes on from. A model file does not hold it.
        covariance: That of a summary which was saved with the model.
        path: If alpha was chosen. A model file does not hold it.
    """

    listing: Listing
    classes: Values | None
    factors: Array | None  # Each class's weight.
    loss: Loss
    terms: Terms
    alpha: float
    shares: Array
    result: GradientDescentResult
    passes: int
    target: str | None
    stream: Stream | None = None
    covariance: Covariance | None = None
    path: PenaltyPath | None = None

    @property
    def schema(self) -> Schema:
        return self.listing.schema

    def theta(self, shown: Array) -> Array:
        """Spread the user's intercepts and coefficients over all the matrix columns."""
        theta = np.zeros((self.loss.outputs, 1 + self.schema.width))
        theta[:, self.listing.shown] = shown.reshape(len(theta), -1)
        if self.terms.offset is not None:
            theta[:, 1 + self.terms.offset] = 1
        return theta

    def encoder(self, owner: str) -> Encoder:
        """Reads later rows as the fit's were read."""
        return Encoder(
            owner, self.classes is not None, None, self.schema, self.classes, self.factors
        )
