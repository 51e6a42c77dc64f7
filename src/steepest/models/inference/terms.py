"""The rows of a summary, as contrasts of theta, and the joint test of a group of them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.linalg import null_space
from scipy.special import chdtrc, fdtrc

from ...base.arrays import Array, Index
from ...base.messages import listed, quote
from ...base.options import setting
from ...data.schema import Schema
from ...data.threads import interruptible
from ..fitted import Fit
from .covariance import NEGLIGIBLE, Covariance


class Group(NamedTuple):
    """The terms of one column, and the matrix columns of its levels if it is a category."""

    terms: Index
    levels: Index


@dataclass(frozen=True, eq=False)
class Contrasts:
    """Each matrix has a row for each term, and acts on the flattened theta.

    Attributes:
        places: Each term's place in a row of theta, where the intercept's is 0.
        coefficients: Gives the terms as they are listed.
        effects: Gives each against its category's first level, and against the first class.
        positive: Of two classes, the number of the one that is modelled.
    """

    schema: Schema
    names: list[str]
    places: Index
    coefficients: Any
    effects: Any
    positive: int

    @classmethod
    def of(cls, fit: Fit, positive: Any = None) -> Self:
        schema, outputs = fit.schema, fit.loss.outputs
        places = fit.listing.shown[0 if fit.terms.fit_intercept else 1 :]
        identity = sparse.eye_array(1 + schema.width, format="csr")
        references = np.zeros(1 + schema.width, np.intp)
        for span in schema.spans.values():
            references[1:][span] = 1 + span.start
        is_level = sparse.diags_array((references[places] > 0).astype(float))
        own = identity[places]
        against_first = own - is_level @ identity[references[places]]

        modelled = _class_number(fit, positive)
        classes = differences = np.eye(outputs) * (1 if modelled else -1)
        if outputs > 1:
            differences = classes - classes[0]
        # Without a penalty, only the differences between classes mean anything.
        skipped = int(outputs > 1 and not fit.alpha)
        if skipped:
            classes = differences = differences[1:]
        names = np.array(fit.result.names, object).reshape(outputs, -1)
        return cls(
            schema=schema,
            names=names[skipped:, names.shape[1] - len(places) :].ravel().tolist(),
            places=np.tile(places, len(classes)),
            coefficients=sparse.kron(classes, own, format="csr"),
            effects=sparse.kron(differences, against_first, format="csr"),
            positive=modelled,
        )

    @cached_property
    def groups(self) -> dict[str, Group]:
        """By name, the columns that have several terms."""
        groups = {}
        for position, span in self.schema.spans.items():
            columns = np.arange(span.start, span.stop)
            terms = np.flatnonzero(np.isin(self.places, 1 + columns))
            groups[self.schema.name(position)] = Group(terms, columns)
        return groups


def _class_number(fit: Fit, positive: Any) -> int:
    if positive is None:
        return 1
    labels = [] if fit.classes is None else fit.classes.tolist()
    if len(labels) != 2:
        raise ValueError(f"{setting('positive')} needs a target with exactly two classes.")
    if positive in labels:
        return int(labels.index(positive))
    spellings = [str(label).casefold() for label in labels]  # A command has only text to give.
    if spellings.count(str(positive).casefold()) != 1:
        raise ValueError(
            f"{setting('positive')} must be one of {listed(labels)}, not {quote(positive)}."
        )
    return spellings.index(str(positive).casefold())


class JointTest(NamedTuple):
    """Wald's test that a column has no effect at all.

    Attributes:
        statistic: F, which is chi-squared over `terms`.
        terms: The number of effects that are tested. Undetermined ones are left out.
        pvalue: NaN if there are too few rows or clusters for so many terms.
    """

    statistic: float
    terms: int
    pvalue: float


def joint_test(
    covariance: Covariance, effects: Any, theta: Array, rows_by_level: Array
) -> JointTest:
    """Test that some contrasts are all 0. `rows_by_level` counts each level's observations."""
    roots = covariance.roots_of(effects)
    size = np.linalg.norm(roots, axis=1)
    fitted = np.flatnonzero(size)
    effects = sparse.diags_array(1 / size[fitted]) @ effects[fitted]
    roots = roots[fitted] / size[fitted, None]
    values, drift = effects @ theta.ravel(), covariance.drift_of(effects)
    if drift.any():
        drift = drift[:, drift.any(axis=0)]
        determined = null_space((drift / np.abs(drift).max(axis=0)).T, NEGLIGIBLE).T
        roots, values = determined @ roots, determined @ values
    terms = len(values)
    if not terms:
        return JointTest(math.nan, 0, math.nan)
    variances, axes = interruptible(np.linalg.eigh, roots @ roots.T)
    if variances[0] <= NEGLIGIBLE**2 * variances[-1]:
        return JointTest(math.nan, terms, math.nan)
    statistic = float((values @ axes) ** 2 @ (1 / variances)) / terms
    pvalue = _tail(statistic, terms, covariance, rows_by_level)
    return JointTest(statistic, terms, float(np.maximum(pvalue, np.finfo(float).tiny)))


def _tail(statistic: float, terms: int, covariance: Covariance, rows_by_level: Array) -> float:
    """A sandwich is itself a noisy estimate, so its Wald statistic follows Hotelling's T².

    Read as F, it would find an effect in most categories that have many small levels.
    """
    freedom = covariance.freedom
    if covariance.errors != "classical":
        rows = rows_by_level[rows_by_level > 0]
        # A Wishart matrix with these degrees of freedom has the sandwich's total variance.
        noise = float(rows @ (1 / rows - 1 / rows.sum()) ** 2) * terms / max(len(rows) - 1, 1)
        wishart = min(freedom, terms * (terms + 1) / 2 / noise if noise else math.inf)
        freedom = wishart - terms + 1
        if freedom < 1:
            return math.nan
        statistic *= 1 - (terms - 1) / wishart
    if freedom == math.inf:
        return float(chdtrc(terms, terms * statistic))
    return float(fdtrc(terms, freedom, statistic))
