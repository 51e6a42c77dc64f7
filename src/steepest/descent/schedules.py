"""Learning rates that change with the step number, which counts from 0."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from ..base.checks import number, whole_number

Schedule = Callable[[int], float]
Rate = float | Schedule


@dataclass(frozen=True)
class InverseTime:
    """`rate / (1 + decay * step)`: the classic way to make stochastic descent settle."""

    rate: float
    decay: float = 0.01

    def __post_init__(self) -> None:
        number("rate", self.rate)
        number("decay", self.decay, zero=True)

    def __call__(self, step: int) -> float:
        return self.rate / (1 + self.decay * step)


@dataclass(frozen=True)
class Exponential:
    """`rate * decay ** step`."""

    rate: float
    decay: float = 0.999

    def __post_init__(self) -> None:
        number("rate", self.rate)
        number("decay", self.decay, below=1)

    def __call__(self, step: int) -> float:
        return self.rate * self.decay**step


@dataclass(frozen=True)
class Cosine:
    """Half a cosine wave from `rate` down to `final` over `steps` steps, then `final`."""

    rate: float
    steps: int = 1000
    final: float = 0.0

    def __post_init__(self) -> None:
        number("rate", self.rate)
        whole_number("steps", self.steps)
        number("final", self.final, zero=True, below=self.rate)

    def __call__(self, step: int) -> float:
        wave = (1 + math.cos(math.pi * min(step / self.steps, 1))) / 2
        return self.final + (self.rate - self.final) * wave


def rate_at(rate: Rate, step: int) -> float:
    """The rate for one step. A schedule may decay to zero."""
    if callable(rate):
        return number(
            f"The learning_rate that the schedule gave at step {step}", rate(step), zero=True
        )
    return rate
