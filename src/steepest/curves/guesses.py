"""Guesses at a parameter whose meaning is unknown, from the scales of the rows."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ..base.arrays import Array
from .observations import Observations

_POWERS = [1, 1, 1, -1, -1, -1, -1, 2, -2, -2, 3, -3]  # A length, a rate, and their powers.
_SLOPES = [-1, 0, 0, 1]  # The powers of a length that go with a height.
_NEGATIVE = 0.25  # People write formulas so that most parameters are positive.
_TAME = (0.3, 100.0)  # The range of a tame rate, times that of x.
_WAVES = [0, 0, 0, 1, 1, 2]  # By their rank in the periodogram.
# The periodogram has this many cells to a row, and as many frequencies to a cycle over all rows.
_FINE, _MOST_CELLS = 4, 2**18
_STOCK = 2**15  # For speed, so many values are drawn at a time.


class WholeTable:
    """What a search needs of all rows. The searches of its samples share it."""

    def __init__(self, observations: Observations) -> None:
        self._observations = observations

    @cached_property
    def waves(self) -> list[Array]:
        """For each column that varies, the strongest frequencies of y along it."""
        return [_strongest_waves(x, self._observations.y) for x in _axes(self._observations)]

    @cached_property
    def places(self) -> Array:
        """The distinct values of x in order, for a curve that has only that one column."""
        (x,) = self._observations.curve.inputs().values()
        return np.unique(x)


class Guesser:
    """Draws values of every kind that a parameter often has, in the units of these rows."""

    def __init__(
        self, observations: Observations, whole: WholeTable, random: np.random.Generator
    ) -> None:
        self.random, self.y = random, observations.y
        self.columns = _axes(observations)
        self.times = [name.startswith(("tau", "τ")) for name in observations.curve.parameters]
        # Rows that stand out are where a peak or a step is.
        standing = (self.y - np.median(self.y)) ** 2
        standing = standing / standing.sum() if standing.any() else 0 * standing
        self.chances = (standing + 1 / self.y.size) / (standing.sum() + 1)
        self.whole, self._stock = whole, np.empty(0)

    def draw(self, count: int, lower: Array, upper: Array, tame: bool) -> Array:
        """Guesses inside the bounds, a row for each."""
        thetas = self._tame(count) if tame else self._take(count * lower.size).reshape(count, -1)
        if ((lower <= thetas) & (thetas <= upper)).all():
            return thetas
        # A guess outside its bounds is drawn between them, or its own size away from the only one.
        between = lower + (upper - lower) * self.random.random(thetas.shape)
        beside = np.where(np.isfinite(lower), lower + abs(thetas), upper - abs(thetas))
        inside = np.where(np.isfinite(between), between, beside)
        return np.where((lower <= thetas) & (thetas <= upper), thetas, inside)

    def _tame(self, count: int) -> Array:
        """Positive values that leave a differential equation easy to solve, if they are rates."""
        logs = self.random.uniform(np.log(_TAME[0]), np.log(_TAME[1]), (count, len(self.times)))
        rates = np.exp(logs) / float(np.ptp(self.columns[0]))
        return np.where(self.times, 1 / rates, rates)

    def pairs(self, count: int) -> Array:
        """Two values that together put a bend among the rows, as b and r do in `b*exp(-r*year)`.

        Far from x = 0, independent guesses at those would almost all give a level curve.
        """
        random = self.random
        x = self.columns[random.integers(len(self.columns))]
        place, power = random.choice(x, count), 10 ** random.uniform(-0.3, 1, count)
        rate = 10 ** random.uniform(0, 1.5, count) / np.ptp(x) * random.choice([-1, 1], count)
        sign, shift = random.choice([-1, 1], count), power * np.log(abs(place))
        kinds = [
            (rate, np.exp(sign * rate * place)),
            (rate, sign * rate * place),
            (1 / abs(rate), np.exp(sign * rate * place)),
            (np.exp(rate), np.exp(-rate * place)),
            (power, np.exp(sign * shift)),
            (power * np.sign(rate), sign * shift),
        ]
        pairs = np.array(kinds)[random.integers(len(kinds), size=count), :, range(count)]
        return np.where(np.isfinite(pairs), pairs, 1.0)

    def _take(self, count: int) -> Array:
        """The next values of the stock, which is renewed from all columns alike."""
        if self._stock.size < count:
            each = max(count, _STOCK) // len(self.columns) + 1
            axes = zip(self.columns, self.whole.waves, strict=True)
            drawn = [self._draw(each, x, waves) for x, waves in axes]
            self._stock = self.random.permutation(np.concatenate(drawn))
        taken, self._stock = self._stock[:count], self._stock[count:]
        return taken

    def _draw(self, count: int, x: Array, waves: Array) -> Array:
        """Values of each kind in turn, as many as its weight gives it by chance."""
        random, span = self.random, np.ptp(x)

        def spread(n: int, low: float, high: float) -> Array:
            return 10 ** random.uniform(low, high, n)

        def pick(n: int, options: list[int] | list[float] | Array) -> Array:
            return np.take(options, random.integers(len(options), size=n))

        def place(n: int) -> Array:
            return random.choice(x, n, p=self.chances)

        def sign(n: int) -> Array:
            return np.where(random.random(n) < _NEGATIVE, -1, 1)

        def height(n: int) -> Array:
            return pick(n, self.y) ** pick(n, [-1, 1])

        kinds: list[tuple[float, Callable[[int], Array]]] = [
            (4, lambda n: place(n) + span * random.normal(0, 0.01, n)),
            (1, lambda n: x.min() + span * random.uniform(-1, 2, n)),
            (6, lambda n: sign(n) * (span * spread(n, -2.2, 0.7)) ** pick(n, _POWERS)),
            (2, lambda n: sign(n) * (abs(pick(n, x)) * spread(n, -1, 1)) ** pick(n, _POWERS)),
            (4, lambda n: sign(n) * spread(n, -0.8, 1)),
            (0.5, lambda n: pick(n, [1, 1 / np.log(10)]) * np.log(abs(place(n)))),
            (1.5, lambda n: sign(n) * height(n) * (span * spread(n, -2, 0)) ** pick(n, _SLOPES)),
            (0.7, lambda n: np.exp(-sign(n) / (span * spread(n, -1.7, 0.5)))),  # A power's base.
            (0.5, lambda n: -np.log(span * spread(n, -1.7, 0.5))),  # The logarithm of a rate.
            (0.6, lambda n: pick(n, waves[_WAVES])),
            (0.6, lambda n: pick(n, waves[_WAVES]) / (2 * np.pi)),
            (0.6, lambda n: 2 * np.pi / pick(n, waves[_WAVES])),
        ]
        weights = np.array([weight for weight, _ in kinds])
        counts = random.multinomial(count, weights / weights.sum())
        values = np.concatenate([kind(n) for (_, kind), n in zip(kinds, counts, strict=True)])
        return np.where(np.isfinite(values), values, 1.0)


def _axes(observations: Observations) -> list[Array]:
    """The columns that vary, or else the order of the rows."""
    columns = [v for v in observations.curve.inputs().values() if 0 < np.ptp(v) < np.inf]
    return columns or [np.linspace(0, 1, observations.y.size)]


def _strongest_waves(x: Array, y: Array) -> Array:
    """The angular frequencies of the periodogram's top peaks, up to one cycle in two rows."""
    span, cells = np.ptp(x) or 1.0, min(_FINE * x.size, _MOST_CELLS)
    along = (x - x.mean()) / span
    level = y - y.mean() - along * (along @ y) / (along @ along or 1.0)
    binned = np.bincount(np.rint((x - x.min()) / span * cells).astype(int), level)
    power = abs(np.fft.rfft(binned, _FINE * cells))[1 : _FINE * x.size // 2]
    peaks = []
    for _ in range(max(_WAVES) + 1):
        peaks.append(top := int(power.argmax()))
        power[max(top - 2 * _FINE, 0) : top + 2 * _FINE] = 0  # The peak and its first side lobes.
    return np.asarray(2 * np.pi * (np.array(peaks) + 1) / _FINE / span)
