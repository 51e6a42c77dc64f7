"""Starting values, found by variable projection (Golub and Pereyra, 1973).

The parameters in which the curve is linear are solved for exactly, so only the others are guessed.
The best of many guesses, if their curves differ, each begin a line of descent. A line is improved
by redrawing a parameter or two and by Levenberg-Marquardt steps, all lines at once.
"""

from collections.abc import Callable
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from ..base.arrays import EPSILON, Array, Index, Mask
from .guesses import Guesser
from .observations import Observations
from .symptoms import Gaps, has_pattern, is_costly, powers_of_y


class _Effort(NamedTuple):
    """How widely a run searches.

    Attributes:
        offspring: For each line, in each of a round's generations of redrawn parameters.
        ridges: The ridge on the linear parameters in each round. It keeps two like terms from
            settling on one place with huge and opposite heights, as overlapping peaks would.
        trials: How many guesses test whether a parameter is linear, or an angle.
        contending: A line whose sum is within this factor of the best may yet win.
    """

    guesses: int
    lines: int
    offspring: int
    ridges: tuple[float, ...]
    trials: int
    contending: float


_WIDE = _Effort(1600, 24, 16, (1e-1, 1e-2, 1e-3, 0.0), 100, 10.0)
# A Python function may be slow, and may never return from a wild guess.
_TAME = _Effort(48, 6, 6, (0.0,), 3, 1.1)
_PLAIN_LINES = 12
_TAME_STEP, _WIDEST_STEP = 1.5, 30.0  # In the logarithm of a parameter.
_MILD = 300.0  # Two tame parameters trade places only if neither grows by more.
_MOST_RUNS, _MOST_TAME_ROUNDS, _MOST_EXCHANGES = 3, 4, 28
_APART = 1e-2  # Two guesses are separate if their curves differ by this share of a sum of squares.
_DAMPINGS = np.array([1 / 30, 1, 30])  # Each step tries these multiples of the last damping.
# The most steps in a round, and the share of gain at which a line rests: with a ridge and without.
_ROUGHLY, _CLOSELY = (8, 1e-3), (30, 1e-6)
_CONFIRMED = 1e-2  # A line within this share of the best sum is on its way to the same fit.
# Shares of y's variance that a fit leaves: too much to trust, and too little to improve on.
_POOR, _CLOSE, _PERFECT = 0.5, 1e-2, 1e-10
_DIFFERENCE = 1e-7  # A difference changes the curve by about this share of its size.
# A line is straight to this share of its change, which must be so many times the rounding.
_STRAIGHT, _TELLING = 1e-9, 100.0
_UNDERFLOWING = 1e-200  # A value this small may be a multiple of one that has lost its digits.
_SQUARABLE = 1e140  # A length beyond this, either way, is measured without squaring it.
_HANDICAP = 1e3  # On the sum of a curve that swings between the rows.
_AS_GOOD = 1.1  # Such a curve gives way to a calm one whose sum is within this factor.
_RIDGE = 1e-13  # Lets the normal equations be solved where two terms coincide.

#: What shows the progress of a search: a share and some words.
Show = Callable[[float, str], None] | None


class Ends(NamedTuple):
    """Where the contending lines of descent ended, best first.

    Attributes:
        guessed: Whether each began as a separate guess, of which there were `guesses`.
    """

    thetas: Array
    sums: Array
    guessed: Mask
    guesses: int


@np.errstate(all="ignore")
def search(
    observations: Observations, guesser: Guesser, given: Array, bounds: Array, show: Show
) -> Ends:
    """Search a least squares on some rows of a table. `given` is NaN where there is no start."""
    if not observations.curve.is_exact:
        searcher = _Searcher(observations, guesser, given, bounds, _TAME, show)
        if searcher.unknown.size and (tame := _tame_search(searcher)):
            return searcher.ends(tame)
    searcher = _Searcher(observations, guesser, given, bounds, _WIDE, show)
    lines = searcher.run()
    for _ in range(_MOST_RUNS - 1 if searcher.unknown.size else 0):
        # A better fit may have been missed if one line alone found this, or it leaves a pattern.
        agreeing, _, patterned = searcher.appraise(lines)
        if agreeing > 1 and not patterned:
            break
        lines = lines.joined(searcher.run())
    if not np.isfinite(lines.sums).any():
        # If a function has refused every guess, its own words say more than ours.
        observations.curve.values(np.nan_to_num(lines.thetas[0]).clip(*bounds.T))
        raise ValueError(
            "The curve is undefined on some row at every guess. Check it on the smallest and the "
            "largest x, or give a start."
        )
    return searcher.ends(lines)


def _tame_search(searcher: "_Searcher") -> "_Lines | None":
    """The lines from tame guesses, unless wild ones are worth their cost."""
    lines = searcher.run()
    for _ in range(_MOST_TAME_ROUNDS):
        agreeing, left, patterned = searcher.appraise(lines)
        most = agreeing > _TAME.lines / 2 and left < _CLOSE
        if most or (agreeing > 1 and left < _POOR and not patterned):
            return lines
        searcher.improve(lines)
    agreeing, left, patterned = searcher.appraise(lines)
    is_plausible = left < _POOR or (agreeing > 1 and left < 1 and not patterned)
    curve, guesses = searcher.observations.curve, searcher.guess(_TAME.guesses)
    return lines if is_plausible and is_costly(curve, guesses) else None


class _Lines(NamedTuple):
    """Some guesses, each with its best linear parameters.

    Attributes:
        columns: The slopes by those, of length 1, or 0 where a bound holds the parameter.
    """

    thetas: Array
    sums: Array
    residuals: Array
    columns: Array

    def take(self, chosen: Index) -> "_Lines":
        return _Lines(*(values[chosen] for values in self))

    def put(self, places: Index | Mask, others: "_Lines") -> None:
        for values, theirs in zip(self, others, strict=True):
            values[places] = theirs

    def joined(self, others: "_Lines") -> "_Lines":
        return _Lines(*map(np.concatenate, zip(self, others, strict=True)))


class _Searcher:
    def __init__(
        self,
        observations: Observations,
        guesser: Guesser,
        given: Array,
        bounds: Array,
        effort: _Effort,
        show: Show,
    ) -> None:
        self.observations, self.guesser, self.random = observations, guesser, guesser.random
        self.given, (self.lower, self.upper), self.effort = given, bounds.T, effort
        self.is_tame, self.show, self.tried, self.share = effort is _TAME, show, 0, 0.0
        self.ridge, self.height = 0.0, observations.height or 1.0
        # A linear parameter's column is the change from its base over its move, inside its bounds.
        self.base = np.clip(0, self.lower, self.upper)
        above, below = (self.upper - self.base) / 2, (self.base - self.lower) / 2
        unit = 1.0 if self.is_tame else abs(observations.y).max() or 1.0
        reach = np.maximum(abs(self.base), unit)
        self.moves = np.where(above >= below, np.minimum(reach, above), -np.minimum(reach, below))
        is_linear = self._find_linear()
        self.linear = np.flatnonzero(is_linear).tolist()
        self.nonlinear = np.flatnonzero(~is_linear & (self.lower < self.upper))
        self.unknown = self.nonlinear[np.isnan(given[self.nonlinear])]
        self.angles = [i for i in self.unknown.tolist() if self._is_angle(i)]
        one_axis = observations.curve.takes_one_array and self.unknown.size
        self.gaps = (
            Gaps(observations.curve, guesser.whole.places, self.random) if one_axis else None
        )

    def run(self) -> _Lines:
        """Follow separate guesses to their ends."""
        ridges = self.effort.ridges
        self.ridge, self.share = ridges[0], 0.0
        lines = self._separate(self._project(self._first_guesses()), self.effort.lines)
        for done, self.ridge in enumerate(ridges, 1):
            lines, self.share = self._project(lines.thetas), done / (len(ridges) + 1)
            self.improve(lines, redraw=not self.is_tame)
        if self.is_tame or not self.unknown.size:
            return lines
        # The ridge and the redrawing may lead every line to one basin, so some lines have neither.
        plain = self._separate(self._project(self._first_guesses()), _PLAIN_LINES)
        self._descend(plain)
        return lines.joined(plain)

    def improve(self, lines: _Lines, redraw: bool = True) -> None:
        """One round: a generation for each unknown parameter, and then steps."""
        for _ in range(self.unknown.size if redraw else 0):
            self._redraw(lines)
        self._descend(lines)

    def appraise(self, lines: _Lines) -> tuple[int, float, bool]:
        """Of the best fit: its lines, the share of y's variance left, and whether in a pattern."""
        lowest, residuals = lines.sums.min(), lines.residuals[lines.sums.argmin()]
        y = self.observations.y
        total = np.sum(self.observations.whiten(y - np.median(y)) ** 2)
        agreeing = np.sum(lines.sums < lowest * (1 + _CONFIRMED) + _PERFECT * total)
        patterned = lowest > _PERFECT * total and any(
            has_pattern(residuals, x) for x in self.guesser.columns
        )
        return int(agreeing), float(lowest / total), bool(patterned)

    def ends(self, lines: _Lines) -> Ends:
        """Add what the best line leads to if two parameters trade places, as two rates may."""
        count, best = len(lines.sums), lines.thetas[lines.sums.argmin()]
        if pairs := list(islice(combinations(self.nonlinear, 2), _MOST_EXCHANGES)):
            thetas, held = np.tile(best, (len(pairs), 1)), np.zeros((len(pairs), best.size), bool)
            for k, (i, j) in enumerate(pairs):
                thetas[k, [i, j]], held[k, [i, j]] = best[[j, i]], True
            # A capacity in the place of a rate would be no tame guess.
            mild = (abs(thetas) < _MILD * abs(best)).all(axis=1) | (not self.is_tame)
            if mild.any():
                self._descend(exchanged := self._project(thetas[mild]), held[mild])
                lines = lines.joined(exchanged)
        thetas, sums = lines[:2]
        # A step may leap to an alias, where the rounding of x lets it fit a little better.
        calm = np.where(self._handicap(thetas) > 1, np.inf, sums)
        sums = calm if calm.min() < _AS_GOOD * sums.min() else sums
        limit = self.effort.contending * sums.min() + _PERFECT * self.height**2
        order = np.argsort(sums)[: np.sum(sums <= limit)]
        return Ends(thetas[order], sums[order], order < count, count)

    def guess(self, count: int) -> Array:
        thetas = self.guesser.draw(count, self.lower, self.upper, self.is_tame)
        return np.where(np.isnan(self.given), thetas, self.given)

    def _first_guesses(self) -> Array:
        thetas = self.guess(self.effort.guesses if self.unknown.size else 1)
        if self.unknown.size > 1 and not self.is_tame:
            count = len(thetas) // 4
            places = self.random.permuted(np.tile(self.unknown, (count, 1)), axis=1)[:, :2]
            thetas[np.arange(count)[:, None], places] = self.guesser.pairs(count)
        if self.is_tame and self.unknown.size and not self.linear:
            curve = self.observations.curve
            powers = powers_of_y(curve, thetas[: self.effort.trials], self.unknown, self.upper)
            if powers.any():
                sizes = np.linalg.norm(self.observations.whiten(curve.many(thetas)), axis=1)
                thetas *= np.nan_to_num(self.height / sizes, nan=1, posinf=1)[:, None] ** powers
        return thetas

    def _separate(self, guesses: _Lines, count: int) -> _Lines:
        """The best guesses that differ. All those on one plateau have one curve, and count once."""
        order = np.argsort(guesses.sums)
        order = order[np.r_[True, np.diff(guesses.sums[order]) > 1e-9 * guesses.sums[order[1:]]]]
        best = guesses.take(order[: max(self.effort.guesses // 4, 4 * self.effort.lines)])
        waiting = np.argsort(best.sums * self._handicap(best.thetas))
        chosen: list[int] = []
        y = self.observations.whiten(self.observations.y)
        while waiting.size and len(chosen) < count:
            chosen.append(first := waiting[0])
            distances = np.sum((best.residuals[waiting] - best.residuals[first]) ** 2, axis=1)
            # A tame curve may be far smaller than y, and yet have its own shape.
            size = np.sum((best.residuals[first] + y) ** 2)
            waiting = waiting[distances > _APART * min(best.sums[first], size)]
        return best.take(np.array(chosen))

    def _find_linear(self) -> Mask:
        """A set of parameters along which the curve is a straight line wherever it is tried."""

        def curve_at(thetas: Array) -> Array:
            return self.observations.curve.many(np.clip(thetas, self.lower, self.upper))

        starts, ends = np.split(self.guess(2 * self.effort.trials), 2)
        linear = np.zeros(self.given.size, dtype=bool)
        a = without = self.observations.curve.many(starts)
        for i in np.flatnonzero(self.moves).tolist():
            # A parameter that has a start is the same in each guess, so it moves toward its base.
            way = np.where(np.isnan(self.given), ends, self.base + self.moves / 2) - starts
            others, own = way * linear, way * (np.arange(linear.size) == i)
            b, c = curve_at(starts + (others + own) / 2), curve_at(starts + (others + own))
            bend, change = abs(a - 2 * b + c).max(axis=1), abs(c - without).max(axis=1)
            if linear.any():  # A factor that starts near 0 would hide the bend of this one.
                alone = without - 2 * curve_at(starts + others + own / 2) + c
                bend = np.maximum(bend, abs(alone).max(axis=1))
            rounding = 100 * EPSILON * np.maximum(abs(a), abs(c)).max(axis=1)
            # On a plateau the parameter changes nothing, which shows no straight line.
            telling = np.isfinite(bend) & (change > np.maximum(_TELLING * rounding, _UNDERFLOWING))
            linear[i] = telling.any() and (bend <= _STRAIGHT * change + rounding)[telling].all()
            without = c if linear[i] else without
        return linear

    def _is_angle(self, i: int) -> bool:
        """Whether a parameter has a period of 2π, and no bounds that would forbid wrapping it."""
        thetas, turn = self.guess(self.effort.trials), np.arange(self.given.size) == i
        if self.is_tame or np.isfinite([self.lower[i], self.upper[i]]).any():
            return False
        thetas[:, i] = 1
        a, b, c = (self.observations.curve.many(thetas + k * turn) for k in (0, 1, 2 * np.pi))
        change, mismatch = abs(b - a).max(axis=1), abs(c - a).max(axis=1)
        shares = (mismatch / change)[change > 1e-8 * abs(a).max(axis=1)]  # Where it has an effect.
        return bool(np.sum(shares < 1e-6) > 0.3 * shares.size > np.sum(shares > 0.1))

    def _handicap(self, thetas: Array) -> Array:
        """A factor against curves that swing between the rows, as an alias or a pole does."""
        return np.where(self.gaps.swings(thetas), _HANDICAP, 1) if self.gaps else np.ones(1)

    def _project(self, thetas: Array) -> _Lines:
        """Solve for the linear parameters of each guess."""
        observations, linear = self.observations, self.linear
        thetas = np.clip(thetas, self.lower, self.upper)
        thetas[:, linear] = self.base[linear]
        thetas[:, self.angles] -= 2 * np.pi * np.round(thetas[:, self.angles] / (2 * np.pi))
        means, columns = observations.curve.jacobian(thetas, linear, self.moves[linear])
        residuals = observations.whiten(means - observations.y)
        columns, norms = _normalised(observations.whiten(columns))
        shares = -_solve(columns, residuals[:, None], self.ridge)[..., 0]
        wanted = self.base[linear] + shares / norms
        thetas[:, linear] = np.clip(wanted, self.lower[linear], self.upper[linear])
        shares = (thetas - self.base)[:, linear] * norms
        residuals += (shares[:, None] @ columns)[:, 0]
        sums = np.vecdot(residuals, residuals) + self.ridge * np.vecdot(shares, shares)
        columns[thetas[:, linear] != wanted] = 0
        self.tried += len(thetas)
        if self.show:
            self.show(self.share, f"Searching for a start: {self.tried:,} guesses")
        return _Lines(thetas, np.where(np.isnan(sums), np.inf, sums), residuals, columns)

    def _redraw(self, lines: _Lines) -> None:
        """Keep the best of each line and its offspring, which differ in one or two parameters."""
        each = self.effort.offspring
        thetas = np.repeat(lines.thetas, each, axis=0)
        count, every = len(thetas), np.arange(len(thetas))
        fresh = self.guess(count)
        # Terms of one kind, such as two peaks, have like parameters.
        copied = thetas[every, self.random.choice(self.nonlinear, count)]
        copied *= 1 + self.random.normal(size=count) * 10 ** self.random.uniform(-3, 0, count)
        for share in (1, 0.5):
            chosen = self.random.choice(self.unknown, count)
            copies = self.random.random(count) < (0 if self.is_tame else 0.2)
            values = np.where(copies, copied, fresh[every, chosen])
            changed = self.random.random(count) < share
            thetas[every[changed], chosen[changed]] = values[changed]
        offspring = self._project(thetas)
        best = offspring.take(offspring.sums.reshape(-1, each).argmin(axis=1) + every[::each])
        better = best.sums * self._handicap(best.thetas) < lines.sums * self._handicap(lines.thetas)
        lines.put(better, best.take(np.flatnonzero(better)))

    def _descend(self, lines: _Lines, held: Mask | None = None) -> None:
        """Levenberg-Marquardt steps on the projected residuals, with Kaufman's (1975) Jacobian.

        `held` has the parameters of each line that stay as they are.
        """
        nonlinear, damping = self.nonlinear, np.full(len(lines.sums), 1e-2)
        widths = 1e-8 * np.where(lines.thetas, abs(lines.thetas), 1)[:, nonlinear]
        active = np.flatnonzero(np.isfinite(lines.sums))
        most_steps, settled = _ROUGHLY if self.ridge else _CLOSELY
        for _ in range(most_steps if nonlinear.size else 0):
            if not active.size:
                break
            thetas, sums, residuals, columns = lines.take(active)
            places = thetas[:, nonlinear]
            inward = widths[active]
            inward[places + inward > self.upper[nonlinear]] *= -1
            slopes = self.observations.curve.jacobian(thetas, nonlinear.tolist(), inward)[1]
            slopes, effects = _normalised(self.observations.whiten(slopes))
            slopes = _or_zero(slopes)
            if held is not None:
                slopes[held[active][:, nonlinear]] = 0
            slopes, norms = _normalised(slopes - _solve(columns, slopes, 0.0).mT @ columns)
            sizes = np.where(places, abs(places), 1)
            widths[active] = np.clip(
                _DIFFERENCE * self.height / effects, 1e-14 * sizes, 1e-3 * sizes
            )
            dampings = np.outer(_DAMPINGS, damping[active])
            steps = -_solve(slopes, residuals[:, None], dampings[..., None, None])[..., 0]
            moved = self._moved(places, _or_zero(steps / norms / effects))
            thetas = np.tile(thetas, (len(moved), 1))
            thetas[:, nonlinear] = np.vstack([*moved])
            trials = self._project(thetas)
            winners = trials.sums.reshape(-1, active.size).argmin(axis=0)
            best = winners * active.size + np.arange(active.size)
            gain = 1 - trials.sums[best] / sums
            lines.put(active[gain > 0], trials.take(best[gain > 0]))
            damping[active] = np.where(
                gain > 0, dampings.flat[best % dampings.size], 1e3 * damping[active]
            )
            # A tame line that is losing rests early, before a rate has run off to where f is slow.
            losing = self.is_tame & (sums > self.effort.contending * lines.sums.min())
            active = active[~(abs(gain) < np.where(losing, _ROUGHLY[1], settled))]

    def _moved(self, places: Array, steps: Array) -> Array:
        """The places after some steps, which are also tried in the logarithm of a parameter.

        That straightens the valley of a factor such as b in `b*exp(-r*year)`. Tame lines take no
        other steps, so each parameter keeps its sign.
        """
        shares = _or_zero(steps / places)
        if self.is_tame:
            shares /= np.maximum(abs(shares).max(axis=-1, keepdims=True) / _TAME_STEP, 1)
            return np.asarray(places * np.exp(shares))
        largest = abs(shares) == abs(shares).max(axis=-1, keepdims=True)
        scaled = places * np.exp(shares.clip(-_WIDEST_STEP, _WIDEST_STEP))
        return np.concatenate([places + steps, np.where(largest, scaled, places + steps)])


def _or_zero(values: Array) -> Array:
    """Put 0 for what is not finite, in place."""
    values[~np.isfinite(values)] = 0
    return values


def _normalised(columns: Array) -> tuple[Array, Array]:
    """Scale vectors along the last axis to a length of 1, in place. Their lengths are never 0."""
    norms = np.sqrt(np.vecdot(columns, columns))
    if (extreme := ~((norms > 1 / _SQUARABLE) & (norms < _SQUARABLE))).any():
        peaks = abs(some := columns[extreme]).max(axis=-1).clip(1e-300)
        norms[extreme] = peaks * np.linalg.norm(some / peaks[:, None], axis=-1).clip(1)
    columns *= (1 / norms)[..., None]
    return columns, norms


def _solve(columns: Array, targets: Array, damping: float | Array) -> Array:
    """Many ridge regressions, each of some targets on some columns of length 1."""
    gram = _or_zero(columns @ columns.mT)
    gram = gram + np.maximum(damping, _RIDGE) * np.eye(columns.shape[1])
    return np.asarray(np.linalg.solve(gram, columns @ targets.mT))
