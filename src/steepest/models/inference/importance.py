"""How much each column moves a model's predictions, and whether chance could do as much."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from ...base.arrays import Array, Index
from .summary import Summary

_SIGNIFICANT = 0.05
# With fewer rows for each coefficient, a penalty decides too much for chi-squared to hold.
_ROWS_FOR_TEST = 5


class Importance(NamedTuple):
    """Of one of the model's columns.

    Attributes:
        terms: Its rows of the summary.
        size: The standard deviation of its part of the predictor, less what chance would give.
        stands_out: Whether it is beyond chance, even as the best of all the columns.
    """

    name: str
    terms: Index
    size: float
    stands_out: bool


def dispersion(summary: Summary) -> float:
    """Pearson's estimate, which a penalised fit has too."""
    fit, sums = summary.basis.fit, summary.basis.sums
    assert sums is not None
    if fit.loss.classifies:
        return sums.model.weight / sums.observations
    return summary.quality.get("dispersion", sums.pearson / sums.observations)


def _fitted(summary: Summary) -> int | None:
    """The number of effects, or None if there are too many to test."""
    basis = summary.basis
    assert basis.sums is not None
    effects = int(np.count_nonzero(summary.effect[basis.contrasts.places > 0]))
    return (
        effects if summary.errors or _ROWS_FOR_TEST * effects <= basis.sums.observations else None
    )


def may_be_chance(summary: Summary) -> bool:
    """Whether as many columns of noise could well gain as much over the best constant."""
    sums, effects = summary.basis.sums, _fitted(summary)
    assert sums is not None
    if effects is None:
        return False
    gain = sums.baseline.deviance - sums.model.deviance
    if summary.basis.fit.loss.robust:
        gain = sums.baseline.squares - sums.model.squares
        noise = sums.model.squares / sums.observations
    else:
        noise = dispersion(summary)
    return not effects or (noise > 0 and chdtrc(effects, max(gain, 0) / noise) > _SIGNIFICANT)


def importances(summary: Summary) -> list[Importance]:
    """The model's columns, the largest first."""
    basis, contrasts = summary.basis, summary.basis.contrasts
    schema, sums = basis.fit.schema, basis.sums
    assert sums is not None
    theta = basis.predictor.theta[:, 1:]
    theta = theta - theta.mean(axis=0) if len(theta) > 1 else theta
    # Each coefficient that is fitted to noise adds this much to the predictor's variance.
    noise = dispersion(summary) / sums.information if _fitted(summary) and sums.information else 0.0
    order = np.argsort(contrasts.places, kind="stable")
    order = order[contrasts.places[order] > 0]
    positions, starts = np.unique(schema.positions[contrasts.places[order] - 1], return_index=True)
    by_start = np.argsort(starts)
    runs = np.split(order, starts[by_start][1:])
    found = []
    for position, terms in zip(positions[by_start].tolist(), runs, strict=False):
        name = schema.name(position)
        variance = _variance(summary, theta, position, terms)
        effects = np.count_nonzero(summary.effect[terms])
        chance = _chance(summary, name, terms)
        if np.isnan(chance):
            chance = chdtrc(effects, variance / noise) if noise and effects else float(not variance)
        size = max(variance - effects * noise, 0) ** 0.5
        found.append(Importance(name, np.sort(terms), size, chance < _SIGNIFICANT / len(runs)))
    return sorted(found, key=lambda column: -column.size)


def _variance(summary: Summary, theta: Array, position: int, terms: Index) -> float:
    """Of one column's part of the predictors."""
    basis = summary.basis
    assert basis.spread is not None
    if span := basis.fit.schema.spans.get(position):
        shares, levels = basis.fit.shares[span], theta[:, span]
        return float(((levels - (levels @ shares)[:, None]) ** 2 @ shares).sum())
    column = basis.contrasts.places[terms[0]] - 1
    return float(((theta[:, column] * basis.spread[column]) ** 2).sum())


def _chance(summary: Summary, name: str, terms: Index) -> float:
    """A column's p-value, or NaN if it has none."""
    if name in summary.joint:
        return summary.joint[name].pvalue
    return np.nan if summary.pvalue is None else float(summary.pvalue[terms].min() * len(terms))
