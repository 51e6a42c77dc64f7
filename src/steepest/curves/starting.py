"""Where the descent on all rows begins, and what the search that found it has to report."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..base.arrays import Array
from ..base.messages import count, listed
from .equals import are_tied, distinct, in_order, rounding_of_sums
from .groups import GroupedCurve
from .guesses import Guesser, WholeTable
from .observations import Observations, least_positive
from .search import Show, search
from .squares import SumOfSquares, settled

# The search sees this many rows, and its best results are compared on that many.
_SEARCH_ROWS, _COMPARED_ROWS = 400, 10_000
_FINALISTS = 4
_SAME_SUM = 1e-4  # Lines whose sums agree to this share have found one fit.
# Another fit is nearly as good if its sum is within this many variances of the best.
_NEARLY = 6.0
# Groups are searched from the worst fitted, until so many in a row gain under the share _GAIN.
_PATIENCE, _GAIN, _MOST_ROUNDS = 6, 1e-3, 3
_MOST_REWEIGHTINGS = 8
# A loss's own parameter is estimated afresh until it changes by under this share.
_ESTIMATED, _MOST_ESTIMATES = 1e-7, 100
_OWN_STREAM = 0x5EA2C4


class Beginning(NamedTuple):
    """A start, with a note on how many guesses led to it, one on a rival, and equal starts."""

    theta: Array
    support: Sequence[str] = ()
    rival: Sequence[str] = ()
    equals: Sequence[Array] = ()


def begin(
    observations: Observations, given: Array, bounds: Array, seed: int, show: Show
) -> tuple[SumOfSquares, Beginning]:
    """The objective, started at the best beginning. `given` is NaN where there is no start."""
    best = Beginning(given)
    if np.isnan(given).any() or observations.y.size > _COMPARED_ROWS:
        with np.errstate(all="ignore"):
            best = _Starter(seed, show).best(observations, given, bounds)
    theta = best.theta
    for _ in range(_MOST_ESTIMATES if observations.loss.estimated else 0):
        last, observations = observations.loss.parameter, observations.estimated_at(theta)
        if not abs(last / observations.loss.parameter - 1) > _ESTIMATED:
            break
        theta = settled(observations, theta, bounds)[1]
    return SumOfSquares(observations, theta, bounds), best


class _Starter:
    def __init__(self, seed: int, show: Show) -> None:
        # The seed's own stream may have drawn x, and would then pick only the rows of least x.
        self.random, self.show = np.random.default_rng([seed, _OWN_STREAM]), show

    def best(self, observations: Observations, given: Array, bounds: Array) -> Beginning:
        first, *others = self._beginnings(observations, given, bounds)
        if not others:
            return first
        squares_at = observations.estimated_at(first.theta).squares_at
        return min(first, *others, key=lambda one: np.fmin(squares_at(one.theta).sum(), np.inf))

    def _beginnings(
        self, observations: Observations, given: Array, bounds: Array
    ) -> Iterator[Beginning]:
        """Search for whatever has no start. On a long table, descend on a sample first."""
        curve, even = observations.curve, np.broadcast_to(1.0, observations.y.size)
        if not np.isnan(given).any():
            yield Beginning(given)
            if not isinstance(curve, GroupedCurve):  # A sample may have too little of a group.
                sample = self._sample(observations, _COMPARED_ROWS, even)
                yield Beginning(settled(sample.estimated_at(given), given, bounds)[1])
        elif isinstance(curve, GroupedCurve):
            yield self._by_groups(observations, curve, given, bounds)
        else:
            rough = observations.rough()
            searched = partial(
                self._searched, observations, rough, WholeTable(rough), given, bounds
            )
            yield (first := searched(even))
            if observations.y.size > _SEARCH_ROWS:
                # A sample may lack the rows of a narrow peak, so the next favours what is missed.
                misses = observations.estimated_at(first.theta).squares_at(first.theta)
                misses = misses if np.isfinite(misses.sum()) else 1.0 - np.isfinite(misses)
                emphasis = (1 + misses / (misses.mean() or 1.0)) / 2
                yield searched(emphasis)

    def _searched(
        self,
        observations: Observations,
        rough: Observations,
        whole: WholeTable,
        given: Array,
        bounds: Array,
        emphasis: Array,
    ) -> Beginning:
        few = self._sample(rough, _SEARCH_ROWS, emphasis)
        ends = search(few, Guesser(few, whole, self.random), given, bounds, self.show)
        sample = self._sample(observations, _COMPARED_ROWS, emphasis).estimated_at(ends.thetas[0])
        rounding = rounding_of_sums(sample)
        firsts = np.flatnonzero(ends.sums[1:] > ends.sums[:-1] * (1 + _SAME_SUM) + rounding) + 1
        clusters = np.split(np.arange(ends.sums.size), firsts)[:_FINALISTS]
        finalists = [
            (*_settled_inside(sample, theta, bounds), number)
            for number, lines in enumerate(clusters)
            for theta in distinct(few, ends.thetas[lines])
        ]
        finalists.sort(key=lambda finalist: finalist[0])
        if math.isinf(lowest := finalists[0][0]):
            return Beginning(ends.thetas[0])
        tied = [one for one in finalists if are_tied(sample, one[0], lowest)]
        best, *equals = in_order(few, np.array([one[1] for one in tied]), given, bounds)
        agreeing = sum(ends.guessed[clusters[number]].sum() for number in {one[2] for one in tied})
        # A fit that only an exchange of parameters has found stems from the best guess.
        support = f"{agreeing or 1} of {ends.guesses} separate guesses led to this fit."
        rivals = finalists[len(tied) :] if sample.y is observations.y else []
        return Beginning(
            best,
            [f"{support} A better one may exist."] if ends.guesses > 1 else [],
            _rival(sample, best, lowest + rounding, rivals),
            equals,
        )

    def _sample(self, observations: Observations, rows: int, emphasis: Array) -> Observations:
        """Some rows, drawn in proportion to `emphasis` and weighted to stand for all of them."""
        if emphasis.size <= rows:
            return observations
        share = rows / emphasis.size
        chances = np.minimum(share * emphasis, 1)
        # A curve that is undefined anywhere is usually so at the end of a column.
        for values in observations.curve.inputs().values():
            chances[[values.argmin(), values.argmax()]] = 1
        chosen = np.flatnonzero(self.random.random(chances.size) < chances)
        some, factors = observations.take(chosen), np.sqrt(chances[chosen] / share)
        return some._replace(sigma=factors if some.sigma is None else factors * some.sigma)

    def _by_groups(
        self, observations: Observations, curve: GroupedCurve, given: Array, bounds: Array
    ) -> Beginning:
        """Start all groups from a fit of the pooled rows, or of one group, and mend the worst."""
        pooled, firsts = observations._replace(curve=curve.pooled), curve.firsts
        lower = np.fmin.reduceat(bounds[:, 0], firsts)
        upper = np.fmax.reduceat(bounds[:, 1], firsts)
        alike = np.minimum.reduceat(given, firsts) == np.maximum.reduceat(given, firsts)
        settings = np.where(alike, given[firsts], np.nan), np.c_[lower, upper]
        codes = curve.codes[max(curve.levels, key=lambda key: len(curve.levels[key]))]
        largest = np.flatnonzero(codes == np.bincount(codes).argmax())
        starts = [self.best(pooled, *settings)]
        if largest.size > firsts.size:
            starts.append(self.best(pooled.take(largest), *settings))

        def spread(theta: Array) -> Array:
            return np.where(np.isnan(given), theta[curve.origins], given).clip(*bounds.T)

        observations = observations.estimated_at(spread(starts[0].theta))
        fits = (_settled_inside(observations, spread(start.theta), bounds) for start in starts)
        lowest, theta = min(fits, key=lambda fit: fit[0])
        for _ in range(_MOST_ROUNDS if len(curve.codes) == 1 else 0):
            if not self._mend(observations, curve, theta, bounds):
                break
            lowest, theta = settled(observations, theta, bounds)
        equals = (settled(observations, spread(other), bounds) for other in starts[0].equals)
        groups = count(int(codes.max()) + 1, "group")
        note = (
            f"The start is from a search of the {groups}, pooled and apart. A better fit may exist."
        )
        return Beginning(
            theta, [note], (), [x for total, x in equals if total < lowest * (1 + _GAIN)]
        )

    def _mend(
        self, observations: Observations, curve: GroupedCurve, theta: Array, bounds: Array
    ) -> bool:
        """Search groups one by one, with the shared parameters held. Whether `theta` changed."""
        (codes,), before, idle = curve.codes.values(), theta.copy(), 0
        sizes, pooled = np.bincount(codes), observations._replace(curve=curve.pooled)
        sums = np.nan_to_num(np.bincount(codes, observations.squares_at(theta)), nan=np.inf)
        members = np.split(np.argsort(codes, kind="stable"), sizes.cumsum()[:-1])
        shared, rounding = np.array([key is None for key in curve.by]), rounding_of_sums(pooled)
        for group in np.argsort(-sums / sizes):
            rows, places = pooled.take(members[group]), curve.firsts + group * ~shared
            limits = np.where(shared[:, None], theta[places, None], bounds[places])
            given = np.where(limits[:, 0] < limits[:, 1], np.nan, theta[places])
            searched, idle = self.best(rows, given, limits).theta, idle + 1
            if rows.squares_at(searched).sum() < sums[group] * (1 - _GAIN) - rounding:
                theta[places], idle = searched, 0
            if idle == _PATIENCE:
                break
        return not np.array_equal(theta, before)


def _settled_inside(observations: Observations, theta: Array, bounds: Array) -> tuple[float, Array]:
    """Settle a fit whose curve may be negative where the loss forbids that.

    Such rows get ever more weight in a least squares, until the curve has risen above 0.
    """
    rough = observations.rough()
    for _ in range(_MOST_REWEIGHTINGS if observations.loss.link.multiplicative else 0):
        if not (negative := rough.curve.values(theta) < 0).any():
            break
        y = np.maximum(rough.y, negative * least_positive(observations.y) / 2)
        rough = rough._replace(y=y, sigma=np.where(negative, 0.3, 1) / rough.whiten(np.ones(1)))
        theta = settled(rough, theta, bounds)[1]
    return settled(observations, theta, bounds)


def described(names: Sequence[str], theta: Array) -> str:
    """Such as "a = 2, b = 0.3"."""
    return listed((f"{n} = {value:.4g}" for n, value in zip(names, theta, strict=True)), spell=str)


def _rival(
    observations: Observations, best: Array, lowest: float, others: list[tuple[float, Array, int]]
) -> list[str]:
    """A note on another fit that the rows can hardly tell from the best, if there is one."""
    curve = observations.curve
    variance = lowest / max(curve.rows - best.size, 1)
    for total, theta, _ in others:
        if total - lowest > _NEARLY * variance:
            break
        theirs, ours = (observations.residuals(curve.values(one))[0] for one in (theta, best))
        if np.sum((theirs - ours) ** 2) > variance:
            measure, values = observations.measure, described(curve.parameters, theta)
            return [f"A different fit is nearly as good, with {measure} {total:.4g}: {values}."]
    return []
