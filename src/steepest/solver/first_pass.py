"""A first pass that gathers more than the statistics, where that saves later passes.

For least squares on few columns, it sums the sufficient statistics. They give the exact step to the
optimum, and one more pass over the rows certifies that. Rows on disk or on a cluster cost more to
read than to sum, so the same reading also copies their sample.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..base.arrays import Array, Index
from ..data.matrix import Matrix
from ..data.source import Block, InMemory, Source, add_each, own_rows
from ..design.schema import Schema
from ..objective import many
from ..objective.losses import Loss
from ..objective.problem import ObjectiveSettings, Problem, QuadraticSummary
from ..objective.statistics import Statistics, checked, of_block
from ..objective.sums import Curvature
from . import sample
from .preconditioners.candidates import SMALL

# For speed: the most values in a row, and in a long table in memory, where passes are cheap and a
# sample gives the curvature.
_MOST_VALUES, _MOST_VALUES_IN_MEMORY = 128, 64


class _Measured(NamedTuple):
    """Some rows' statistics, with their summed loss about their own means if that was asked for.

    Two are joined about the pooled means, so that no digits cancel (Chan, Golub and LeVeque, 1983).
    """

    statistics: Statistics
    summary: QuadraticSummary | None

    def __add__(self, other: "_Measured") -> "_Measured":  # type: ignore[override]
        pooled = self.statistics + other.statistics
        one, two = (part.about(pooled) for part in (self, other))
        return _Measured(pooled, one + two if one and two else one or two)

    def about(self, statistics: Statistics) -> QuadraticSummary | None:
        """The summary about the means of more rows than these."""
        if self.summary is None:
            return None
        summary = self.summary.recentred(statistics.columns.mean - self.statistics.columns.mean)
        return summary._replace(point=summary.at(_constant(statistics)))


def _constant(statistics: Statistics) -> Array:
    theta = np.zeros((1, 1 + len(statistics.columns.mean)))
    theta[0, 0] = statistics.target.mean[0]
    return theta


@np.errstate(all="ignore")
def pose(
    source: Source,
    loss: Loss,
    settings: ObjectiveSettings,
    schema: Schema,
    rng: Callable[[], np.random.RandomState],
) -> Problem:
    """The problem, with a `summary` or a `sample` if either is worth its cost."""
    chosen, is_remote = None, source.table is None
    if is_remote and source.width < SMALL:
        chosen = sample.choose(source, loss.outputs * (1 + source.width), False, rng)
    is_copied = chosen is not None and len(chosen) == source.rows
    with_summary = loss.is_least_squares and not is_copied and _suits_summary(source)
    task = partial(_of_block, loss, schema, None if with_summary else chosen, with_summary)
    (statistics, summary), taken = source.map_reduce(task, add_each)
    if summary and not settings.fit_intercept:
        summary = summary.recentred(-statistics.columns.mean)
    problem = Problem.of(source, loss, settings, schema, checked(statistics, schema), None, summary)
    if taken:
        return replace(problem, sample=InMemory(Block.stack(taken), source.threads))
    has_lost_digits = not _densifies(source) and problem.is_off_centre
    return replace(problem, summary=None) if has_lost_digits else problem


def _suits_summary(source: Source) -> bool:
    """Whether the products of all rows cost less than the passes that they save."""
    if source.width >= min(SMALL, source.rows):
        return False
    if source.table is None:
        return source.stored <= _MOST_VALUES * source.rows
    most = _MOST_VALUES if source.rows <= sample.SHORT else _MOST_VALUES_IN_MEMORY
    return source.dense_width == source.width <= most


def _densifies(X: Source | Matrix) -> bool:
    return 2 * X.dense_width >= X.width


@np.errstate(all="ignore")
def _of_block(
    loss: Loss, schema: Schema, chosen: Index | None, with_summary: bool, block: Block
) -> tuple[_Measured, list[Block]]:
    statistics, summary = of_block(loss, schema, block), None
    if with_summary and statistics.weight:
        at = Curvature(loss, statistics.columns.mean, _constant(statistics), _densifies(block.X))
        summary = many.quadratic(at, block)
    return _Measured(statistics, summary), [] if chosen is None else [own_rows(chosen, block)]
