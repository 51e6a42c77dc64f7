"""Guesses at a parameter whose meaning is unknown, from the scales of the rows."""

import numpy as np

from ..base.arrays import Array
from .squares import Observations

_POWERS = [1, 1, 1, -1, -1, -1, -1, 2, -2, -2, 3, -3]  # A length, a rate, and their powers.
_NEGATIVE = 0.25  # People write formulas so that most parameters are positive.
_BEST_WAVES = 3


class Guesser:
    """Draws values of every kind that a parameter often has, in the units of these rows."""

    def __init__(self, observations: Observations, random: np.random.Generator) -> None:
        self.random, self.y = random, observations.y
        columns = [v for v in observations.curve.inputs().values() if 0 < np.ptp(v) < np.inf]
        self.columns = columns or [np.linspace(0, 1, self.y.size)]
        # Rows that stand out are where a peak or a step is.
        standing = (self.y - np.median(self.y)) ** 2
        standing = standing / standing.sum() if standing.any() else 0 * standing
        self.chances = (standing + 1 / self.y.size) / (standing.sum() + 1)
        self.waves = [_strongest_waves(x, self.y) for x in self.columns]

    def draw(self, count: int) -> Array:
        """Independent guesses."""
        each = -(-count // len(self.columns))
        drawn = [self._draw(each, x, w) for x, w in zip(self.columns, self.waves, strict=True)]
        return self.random.permutation(np.concatenate(drawn))[:count]

    def _draw(self, count: int, x: Array, waves: Array) -> Array:
        random, span = self.random, np.ptp(x)

        def spread(low: float, high: float) -> Array:
            return 10 ** random.uniform(low, high, count)

        def pick(options: list[int] | list[float] | Array) -> Array:
            return random.choice(options, count)

        place = random.choice(x, count, p=self.chances)
        height = pick(self.y)
        sign = np.where(random.random(count) < _NEGATIVE, -1, 1)
        wave = pick(waves)
        kinds = [
            (4, place + span * random.normal(0, 0.01, count)),
            (1, x.min() + span * random.uniform(-1, 2, count)),
            (6, sign * (span * spread(-2.2, 0.7)) ** pick(_POWERS)),
            (2, sign * (abs(pick(x)) * spread(-1, 1)) ** pick(_POWERS)),
            (4, sign * spread(-0.8, 1)),
            (0.5, pick([1, 1 / np.log(10)]) * np.log(abs(place))),
            (1.5, sign * height ** pick([-1, 1]) * (span * spread(-2, 0)) ** pick([-1, 0, 0, 1])),
            (
                1,
                np.choose(
                    random.integers(3, size=count), [wave, wave / 2 / np.pi, 2 * np.pi / wave]
                ),
            ),
        ]
        weights, values = map(np.array, zip(*kinds, strict=True))
        chosen = values[random.choice(len(kinds), count, p=weights / weights.sum()), range(count)]
        return np.where(np.isfinite(chosen), chosen, 1.0)


def _strongest_waves(x: Array, y: Array) -> Array:
    """The angular frequencies at the top of the periodogram, up to one cycle in two rows."""
    span = np.ptp(x)
    frequencies = np.arange(1, 2 * x.size) * np.pi / 2 / span
    power = abs(np.exp(1j * np.outer(frequencies, x - x.min())) @ (y - y.mean()))
    return np.asarray(frequencies[np.argsort(-power)[:_BEST_WAVES]])
