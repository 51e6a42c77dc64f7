"""Starting values, found by variable projection (Golub and Pereyra, 1973).

The parameters in which the curve is linear are solved for exactly, so only the others are guessed.
The best of many guesses found separate lines of descent. Each is improved in turn by redrawing a
parameter or two and by Levenberg-Marquardt steps, all lines at once.
"""

import numpy as np

from ..base.arrays import EPSILON, Array, Mask
from .curve import Curve
from .guesses import Guesser
from .squares import Observations

_FIRST_GUESSES, _LINES = 1200, 24
# Each round is a generation of redrawn parameters for each unknown one, and then steps.
_OFFSPRING = 16
# The ridge on the linear parameters in each round. It keeps two like terms from settling on one
# place with huge and opposite heights, a trap that overlapping peaks fall into.
_RIDGES = (1e-1, 1e-2, 1e-3, 0.0)
_DAMPINGS = np.array([1 / 30, 1, 30])  # Each step tries these multiples of the last damping.
# The most steps in a round, and the share of gain at which a line rests: with a ridge and without.
_ROUGHLY, _CLOSELY = (8, 1e-3), (30, 1e-6)
_CONFIRMED = 1e-2  # A line within this share of the best sum is on its way to the same fit.
_DIFFERENCE = 1e-7  # A difference changes the curve by about this share of its size.
_TRIALS, _STRAIGHT = 100, 1e-9
_UNDERFLOWING = 1e-200  # A value this small may be a multiple of one that has lost its digits.
# A curve swings if it rises and falls this much more between the rows than on them.
_SWINGING, _HANDICAP = 1.3, 1e3
_AS_GOOD = 1.1  # Such a curve gives way to a calm one whose sum is within this factor.
_RIDGE = 1e-13  # Lets the normal equations be solved where two terms coincide.


def search(
    observations: Observations,
    whole: Observations,
    given: Array,
    lower: Array,
    upper: Array,
    random: np.random.Generator,
) -> tuple[Array, Array]:
    """Where each line of descent ended, best first, and its sum of squares.

    `observations` is `whole` or a sample of it. `given` is NaN where a parameter has no start.
    """
    with np.errstate(all="ignore"):
        searcher = _Searcher(observations, whole, given, lower, upper, random)
        thetas, sums = searcher.run()
        # A fit that one line alone has found suggests that a better one may have been missed.
        if searcher.unknown.size and np.sum(sums <= sums.min() * (1 + _CONFIRMED)) == 1:
            more, theirs = searcher.run()
            thetas, sums = np.vstack([thetas, more]), np.r_[sums, theirs]
    order = np.argsort(sums)[: np.isfinite(sums).sum()]
    if not order.size:
        # If a function has refused every guess, its own words say more than ours.
        observations.curve.values(np.nan_to_num(thetas[0]).clip(lower, upper))
        raise ValueError(
            "The curve is undefined on some row at every guess. Check it on the smallest and the "
            "largest x, or give a start."
        )
    return thetas[order], sums[order]


class _Searcher:
    def __init__(
        self,
        observations: Observations,
        whole: Observations,
        given: Array,
        lower: Array,
        upper: Array,
        random: np.random.Generator,
    ) -> None:
        self.observations, self.given, self.random = observations, given, random
        self.lower, self.upper = lower, upper
        self.ridge = 0.0
        self.guesser = Guesser(observations, whole, random)
        self.height = np.linalg.norm(observations.whiten(observations.y)) or 1.0
        # A linear parameter's column is the change from its base over its move, inside its bounds.
        self.base = np.clip(0, lower, upper)
        above, below = (upper - self.base) / 2, (self.base - lower) / 2
        reach = np.maximum(abs(self.base), abs(observations.y).max() or 1.0)
        self.moves = np.where(above >= below, np.minimum(reach, above), -np.minimum(reach, below))
        is_linear = self._find_linear()
        self.linear = np.flatnonzero(is_linear).tolist()
        self.nonlinear = np.flatnonzero(~is_linear & (lower < upper))
        self.unknown = self.nonlinear[np.isnan(given[self.nonlinear])]
        self.angles = [i for i in self.unknown.tolist() if self._is_angle(i)]
        one_axis = observations.curve.takes_one_array and self.unknown.size
        self.gaps = _Gaps(observations.curve, whole.curve, random) if one_axis else None

    def run(self) -> tuple[Array, Array]:
        self.ridge = _RIDGES[0]
        thetas, sums, _ = self._project(self._guess(_FIRST_GUESSES if self.unknown.size else 1))
        best = np.argsort(sums)[: _FIRST_GUESSES // 4]
        best = best[np.argsort(sums[best] * self._handicap(thetas[best]))[:_LINES]]
        thetas, sums = thetas[best], sums[best]
        for ridge in _RIDGES:
            self.ridge = ridge
            thetas, sums, _ = self._project(thetas)
            for _ in range(self.unknown.size):
                thetas, sums = self._redraw(thetas, sums)
            if self.nonlinear.size:
                thetas, sums = self._descend(thetas)
        # A step may leap to an alias, where the rounding of x lets it fit a little better.
        swinging = self._handicap(thetas) > 1
        if np.min(np.where(swinging, np.inf, sums)) < _AS_GOOD * sums.min():
            sums = np.where(swinging, np.inf, sums)
        return thetas, sums

    def _guess(self, count: int) -> Array:
        thetas = self.guesser.draw(count * self.given.size).reshape(count, -1)
        lower, upper = self.lower, self.upper
        # A guess outside its bounds is drawn between them, or its own size away from the only one.
        between = lower + (upper - lower) * self.random.random(thetas.shape)
        beside = np.where(np.isfinite(lower), lower + abs(thetas), upper - abs(thetas))
        inside = np.where(np.isfinite(between), between, beside)
        thetas = np.where((lower <= thetas) & (thetas <= upper), thetas, inside)
        return np.where(np.isnan(self.given), thetas, self.given)

    def _find_linear(self) -> Mask:
        """A set of parameters along which the curve is a straight line wherever it is tried."""
        starts, ends = np.split(self._guess(2 * _TRIALS), 2)
        linear = np.zeros(self.given.size, dtype=bool)
        a = self.observations.curve.many(starts)
        for i in np.flatnonzero(self.moves).tolist():
            # A parameter that has a start is the same in each guess, so it moves toward its base.
            way = np.where(np.isnan(self.given), ends, self.base + self.moves / 2) - starts
            move = way * (linear | (np.arange(linear.size) == i))
            places = (np.clip(starts + k * move, self.lower, self.upper) for k in (0.5, 1))
            b, c = map(self.observations.curve.many, places)
            bend, change = abs(a - 2 * b + c).max(axis=1), abs(c - a).max(axis=1)
            straight = bend <= _STRAIGHT * change + 100 * EPSILON * abs(a).max(axis=1)
            telling = np.isfinite(bend) & (change > _UNDERFLOWING)
            linear[i] = telling.any() and straight[telling].all()
        return linear

    def _is_angle(self, i: int) -> bool:
        """Whether a parameter has a period of 2π, and no bounds that would forbid wrapping it."""
        thetas, turn = self._guess(_TRIALS), np.arange(self.given.size) == i
        if np.isfinite([self.lower[i], self.upper[i]]).any():
            return False
        thetas[:, i] = 1
        a, b, c = (self.observations.curve.many(thetas + k * turn) for k in (0, 1, 2 * np.pi))
        change, mismatch = abs(b - a).max(axis=1), abs(c - a).max(axis=1)
        return bool(np.mean(mismatch < 1e-6 * change) > 0.3 > np.mean(mismatch > 0.1 * change))

    def _handicap(self, thetas: Array) -> Array:
        """A factor against curves that swing between the rows, as an alias or a pole does."""
        return np.where(self.gaps.swings(thetas), _HANDICAP, 1) if self.gaps else np.ones(1)

    def _project(self, thetas: Array) -> tuple[Array, Array, Array]:
        """Each guess with its best linear parameters, its sum of squares and its residuals."""
        observations, linear = self.observations, self.linear
        thetas = np.clip(thetas, self.lower, self.upper)
        thetas[:, linear] = self.base[linear]
        thetas[:, self.angles] -= 2 * np.pi * np.round(thetas[:, self.angles] / (2 * np.pi))
        parts = observations.whiten(observations.curve.affine(thetas, linear, self.moves))
        residuals, columns = parts[:, 0] - observations.whiten(observations.y), parts[:, 1:]
        if linear:
            peaks = abs(columns).max(axis=2).clip(1e-300)  # Their squares may be out of range.
            scaled = columns / peaks[..., None]
            gram = scaled @ scaled.swapaxes(1, 2)
            norms = np.sqrt(np.diagonal(gram, axis1=1, axis2=2))
            pull = -(scaled @ residuals[..., None])[..., 0]
            shares = _solve(gram, pull, norms, self.ridge) / peaks
            thetas[:, linear] += shares * self.moves[linear]
            thetas = np.clip(thetas, self.lower, self.upper)
            shares = (thetas - self.base)[:, linear] / self.moves[linear]
            residuals = residuals + (shares[:, None] @ columns)[:, 0]
            if self.ridge:
                residuals = np.hstack([residuals, self.ridge**0.5 * shares * peaks * norms])
        sums = np.einsum("ij,ij->i", residuals, residuals)
        return thetas, np.where(np.isnan(sums), np.inf, sums), residuals

    def _redraw(self, thetas: Array, sums: Array) -> tuple[Array, Array]:
        """The best of each line and its offspring, which differ in one or two parameters."""
        offspring = np.repeat(thetas, _OFFSPRING, axis=0)
        count, every = len(offspring), np.arange(len(offspring))
        fresh = self._guess(count)
        # Terms of one kind, such as two peaks, have like parameters.
        copied = offspring[every, self.random.choice(self.nonlinear, count)]
        copied *= 1 + self.random.normal(size=count) * 10 ** self.random.uniform(-3, 0, count)
        for share in (1, 0.5):
            chosen = self.random.choice(self.unknown, count)
            values = np.where(self.random.random(count) < 0.2, copied, fresh[every, chosen])
            changed = self.random.random(count) < share
            offspring[every[changed], chosen[changed]] = values[changed]
        offspring, theirs, _ = self._project(offspring)
        best = theirs.reshape(-1, _OFFSPRING).argmin(axis=1) + every[::_OFFSPRING]
        better = theirs[best] * self._handicap(offspring[best]) < sums * self._handicap(thetas)
        thetas = np.where(better[:, None], offspring[best], thetas)
        return thetas, np.where(better, theirs[best], sums)

    def _descend(self, thetas: Array) -> tuple[Array, Array]:
        """Levenberg-Marquardt steps on the projected residuals."""
        thetas, sums, residuals = self._project(thetas)
        nonlinear, damping = self.nonlinear, np.full(len(thetas), 1e-2)
        widths = 1e-8 * np.where(thetas, abs(thetas), 1)[:, nonlinear]
        active = np.flatnonzero(np.isfinite(sums))
        most_steps, settled = _ROUGHLY if self.ridge else _CLOSELY
        for _ in range(most_steps):
            if not active.size:
                break
            slopes = self._slopes(thetas[active], residuals[active], widths[active])
            gram = slopes @ slopes.swapaxes(1, 2)
            norms = np.sqrt(np.diagonal(gram, axis1=1, axis2=2))
            sizes = np.where(thetas, abs(thetas), 1)[active][:, nonlinear]
            widths[active] = np.clip(_DIFFERENCE * self.height / norms, 1e-14 * sizes, 1e-3 * sizes)
            pull = -(slopes @ residuals[active, :, None])[..., 0]
            dampings = np.outer(_DAMPINGS, damping[active])
            trials = np.tile(thetas[active], (len(_DAMPINGS), 1))
            steps = [_solve(gram, pull, norms, each[:, None, None]) for each in dampings]
            trials[:, nonlinear] += np.vstack(steps)
            trials, theirs, remainders = self._project(trials)
            best = theirs.reshape(dampings.shape).argmin(axis=0) * active.size + range(active.size)
            gain = 1 - theirs[best] / sums[active]
            moved, taken = active[gain > 0], best[gain > 0]
            thetas[moved], sums[moved], residuals[moved] = (
                values[taken] for values in (trials, theirs, remainders)
            )
            damping[active] = np.where(gain > 0, dampings.flat[best], 1e3 * damping[active])
            active = active[~(abs(gain) < settled)]
        return thetas, sums

    def _slopes(self, thetas: Array, residuals: Array, widths: Array) -> Array:
        """For each line, the difference of its residuals by each nonlinear parameter."""
        lines, count = widths.shape
        widths = (
            np.where(thetas[:, self.nonlinear] + widths > self.upper[self.nonlinear], -1, 1)
            * widths
        )
        moved = np.repeat(thetas[:, None], count, axis=1)
        moved[:, range(count), self.nonlinear] += widths
        changed = self._project(moved.reshape(lines * count, -1))[2].reshape(lines, count, -1)
        slopes = (changed - residuals[:, None]) / widths[..., None]
        return np.where(np.isfinite(slopes), slopes, 0)


class _Gaps:
    """The curve at each row of a sample, at the next row of the whole table, and between them."""

    def __init__(self, sample: Curve, whole: Curve, random: np.random.Generator) -> None:
        (x,), (every,) = (map(np.unique, curve.inputs().values()) for curve in (sample, whole))
        following = every[np.minimum(np.searchsorted(every, x) + 1, every.size - 1)]
        between = x + (following - x) * random.uniform(0.2, 0.8, x.size)
        places, self.order = np.unique(np.r_[x, between, following], return_inverse=True)
        self.curve = sample.at(places)

    def swings(self, thetas: Array) -> Mask:
        here, between, following = np.split(self.curve.many(thetas)[:, self.order], 3, axis=1)
        path = (abs(between - here) + abs(following - between)).sum(axis=1)
        return np.asarray(~(path <= _SWINGING * abs(following - here).sum(axis=1)))


def _solve(gram: Array, pull: Array, norms: Array, damping: float | Array) -> Array:
    """Solve many damped normal equations, each in the units of its `norms`."""
    norms = np.where((norms > 0) & np.isfinite(norms), norms, np.inf)
    scaled = np.nan_to_num(gram / norms[:, None] / norms[..., None], posinf=0, neginf=0)
    scaled += np.maximum(damping, _RIDGE) * np.eye(pull.shape[1])
    return np.asarray(np.linalg.solve(scaled, (pull / norms)[..., None])[..., 0] / norms)
