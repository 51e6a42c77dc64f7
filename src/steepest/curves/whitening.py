"""Which directions the rows determine, and the inverse of `JᵀJ` on those."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..base.arrays import Array, Index, Mask
from .groups import GroupedCurve
from .guesses import Guesser, WholeTable
from .squares import SumOfSquares
from .starting import begin
from .steps import lengths

#: A parameter with this share of a level direction is not determined.
INVOLVED = 1e-3
#: A smaller singular value of exact or differenced slopes, each of length 1, is rounding.
SINGULAR_EXACT, SINGULAR_DIFFERENCED = 1e-11, 1e-7
_CLEAR = 1e-5  # A singular value above this is no error of a difference.
_TAME_GUESSES, _WIDE_GUESSES = 8, 60


class JacobianWhitening(NamedTuple):
    """A matrix W with `WᵀW = (JᵀJ)⁻¹`, as in `Covariance`: dense `roots` and sparse `levels`."""

    roots: Array
    levels: Any
    rank: int
    unknown: Mask


def whitening(
    slopes: Any, units: Array, singular: float, blocks: Index | None
) -> JacobianWhitening:
    """Invert the slopes, each times its entry of `units`. A parameter with a unit of 0 is held.

    Each of the `blocks` is inverted alone, and the other columns are taken less their regression on
    the blocks: that is the Schur complement.
    """
    dense, levels, unknown, rank = units > 0, None, np.zeros(units.size, dtype=bool), 0
    if blocks is None:
        columns, directions = (slopes * units)[:, dense], np.eye(units.size)[dense]
    else:
        slopes, dense[blocks] = slopes @ sparse.diags_array(units), False
        i, j = np.broadcast_arrays(blocks[:, :, None], blocks[:, None, :])
        gram = (slopes.T @ slopes).tocsr()[i.ravel(), j.ravel()].reshape(i.shape)
        squares, axes = np.linalg.eigh(gram)
        kept = squares > max(singular, SINGULAR_DIFFERENCED) ** 2
        unknown[blocks], rank = np.sum(axes**2 * ~kept[:, None], axis=2) > INVOLVED**2, kept.sum()
        roots = axes.mT[kept] / np.sqrt(squares[kept, None])
        parts = roots.ravel(), j[kept].ravel(), np.arange(rank + 1) * blocks.shape[1]
        levels = sparse.csr_array(parts, (rank, units.size))
        basis, columns = slopes @ levels.T, slopes[:, np.flatnonzero(dense)].toarray()
        directions = -(levels.T @ (regression := basis.T @ columns)).T
        directions[:, dense] = np.eye(dense.sum())
        columns, levels = columns - basis @ regression, levels @ sparse.diags_array(units)
    _, values, axes = np.linalg.svd(columns, full_matrices=False)
    kept, axes = values > singular, axes @ directions
    if not kept.all():
        unknown |= lengths(axes[~kept] / lengths(axes[~kept].T)[:, None]) > INVOLVED
    roots = axes[kept] / values[kept, None] * units
    return JacobianWhitening(roots, levels, int(rank + kept.sum()), unknown & (units > 0))


@np.errstate(all="ignore")
def is_on_plateau(objective: SumOfSquares, theta: Array) -> bool:
    """Whether the rows determine fewer parameters all around `theta` than they do elsewhere.

    If only a product such as `a*b` matters, the Jacobian's rank is low everywhere. Where two like
    terms coincide, it is low only just there. A curve that has saturated is level over a region.
    """
    random, curve = np.random.default_rng(0), objective.observations.curve
    nudge = objective.size(theta) * objective.roomy_side(theta, random)
    nudge *= random.uniform(0.5, 1, theta.size)
    singular = 100 * SINGULAR_EXACT if curve.is_exact else SINGULAR_DIFFERENCED
    rank = max(_rank(objective, theta + share * nudge, singular) for share in (0, 1e-3, 0.1))
    if rank == np.sum(objective.lower < objective.upper):
        return False
    return any(
        _rank(objective, guess, _CLEAR) > rank for guess in _guesses(objective, theta, random)
    )


def _rank(objective: SumOfSquares, theta: Array, singular: float) -> int:
    """The rank of the slopes, of which any that hardly move the curve count as 0."""
    bounds, theta = np.c_[objective.lower, objective.upper], objective.clip(theta)
    there = SumOfSquares(objective.observations.rough(), theta, bounds)
    with there.probing():
        if np.isnan(there.value(theta)):
            return 0
        residuals, slopes = there.factor(theta)
    height = max(there.height, float(np.linalg.norm(residuals)))
    units = (bounds[:, 0] < bounds[:, 1]) / np.maximum(lengths(slopes), height / there.size(theta))
    if not np.isfinite(lengths(slopes) * units).all():
        return 0
    return whitening(slopes, units, singular, there.observations.curve.blocks).rank


def _guesses(objective: SumOfSquares, theta: Array, random: np.random.Generator) -> Iterator[Array]:
    """A Python function gets wild guesses only if a parameter has no effect at all."""
    observations, curve = objective.observations, objective.observations.curve
    origins, lower, upper = np.arange(theta.size), objective.lower, objective.upper
    if isinstance(curve, GroupedCurve):
        observations, origins = observations._replace(curve=curve.pooled), curve.origins
        lower, upper = lower[curve.firsts], upper[curve.firsts]
    guesser = Guesser(observations, WholeTable(observations), random)
    yield from guesser.draw(_TAME_GUESSES, lower, upper, tame=True)[:, origins]
    effects = lengths(objective.factor(theta).slopes) * objective.size(theta)
    least = effects[(lower < upper)[origins]].min()
    if curve.is_exact or least < SINGULAR_DIFFERENCED * objective.height:
        yield from guesser.draw(_WIDE_GUESSES, lower, upper, tame=False)[:, origins]
        # Few guesses leave the plateau of a curve such as `exp(-b*c^x)`, but a search does.
        given, bounds = np.where(lower < upper, np.nan, lower), np.c_[lower, upper]
        with suppress(ValueError):  # The curve may be undefined at every guess.
            yield begin(observations.rough(), given, bounds, 0, None)[1].theta[origins]
