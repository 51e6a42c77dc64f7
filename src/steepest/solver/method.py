"""How to descend: which rows make a step, and by which rule."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np

from ..base.options import option, setting
from ..descent.rules import LBFGS, Plain, Rule, resolve
from ..descent.schedules import Rate
from ..descent.variants import batch_of
from ..objective.problem import Point


class GradientDescentVariant(StrEnum):
    """How many rows each step looks at: all, one, or a few."""

    BATCH = "batch"
    STOCHASTIC = "stochastic"
    MINI_BATCH = "mini_batch"


class Diverged(ValueError):
    """The steps blew up, so there is no model to keep."""

    def __str__(self) -> str:
        return f"The descent diverged, so no model was fitted. {self.args[0]}"


class Move(NamedTuple):
    """A new point, after some steps at some rate."""

    point: Point
    steps: int = 1
    rate: float | None = None


@dataclass(frozen=True)
class Method:
    """None stands for all rows, for the preconditioned method, and for a rate of our choice."""

    batch: int | None = None
    rule: Rule | LBFGS | None = None
    rate: Rate | None = None

    @classmethod
    def of(cls, variant: Any, batch_size: Any, method: Any, learning_rate: Any) -> Self:
        is_default = all(isinstance(one, str) and one == "auto" for one in (method, learning_rate))
        if is_default and batch_size is None and isinstance(variant, str) and variant == "batch":
            return cls()
        rule, rate = (None, None) if is_default else resolve(method, learning_rate)
        return cls(batch_of(variant, batch_size, rule), rule, rate)

    @property
    def is_default(self) -> bool:
        return self.batch is None and self.rule is None

    def check_batch(self, need: str) -> None:
        """`need` is what the user asked for, as the subject of a sentence."""
        if self.batch:
            raise ValueError(f"{need} needs {option('variant', 'batch')}.")

    def check_corners(self, need: str) -> None:
        """The same for what holds coefficients exactly at zero, or at a bound."""
        self.check_batch(need)
        if self.rule is not None and not isinstance(self.rule, Plain):
            raise ValueError(
                f"{need} needs {option('method', 'auto')} or 'gd': "
                f"{option('method', self.rule.name)} has no form that gives exact zeros or stops "
                "at a bound."
            )

    def rows_per_step(self, rows: int) -> int:
        return min(self.batch or rows, rows)


def random_source(seed: Any) -> Callable[[], np.random.RandomState]:
    """Gives one generator, made when first needed. NumPy's global state is never used."""
    if isinstance(seed, np.random.RandomState):
        return lambda: seed
    if isinstance(seed, np.random.Generator):
        seed = seed.bit_generator
    elif not (seed is None or (isinstance(seed, Integral) and 0 <= int(seed) < 2**32)):
        raise ValueError(
            f"{setting('random_state')} must be None, a generator or a whole number from 0 to "
            f"2**32 - 1, not {seed!r}."
        )
    made: list[np.random.RandomState] = []

    def generator() -> np.random.RandomState:
        if not made:
            made.append(np.random.RandomState(seed))
        return made[0]

    return generator
