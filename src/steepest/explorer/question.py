"""What the page asks, checked and held to the limits on one request's work."""

import time
from functools import lru_cache
from typing import Any

import numpy as np
from flask import g

from ..base.arrays import Array
from ..base.checks import number, one_of, whole_number
from ..calculus.formula import Formula
from ..calculus.names import variable_list
from ..descent.result import Step
from ..descent.rules import METHODS, Method
from ..plots.view import check_ranges

MOST_CHARACTERS = 300
MOST_STEPS = 1000
_MOST_SECONDS = 5.0  # Of the processor's time, so that a busy machine gives the same answers.
_FURTHEST = 1e100  # Squares of coordinates must not overflow.


def check_time(_: Step) -> None:
    """End the request if its descents have taken too long. This serves as their callback."""
    if time.thread_time() - g.setdefault("began", time.thread_time()) > _MOST_SECONDS:
        raise ValueError("This takes too long. Try a simpler formula, or fewer rules or steps.")


class Question:
    """The fields of one request. Each is checked when it is read."""

    def __init__(self, fields: Any) -> None:
        if not isinstance(fields, dict):
            raise ValueError("A question is a JSON object.")
        self._fields = fields

    @property
    def text(self) -> str:
        text = self._fields.get("f")
        if not isinstance(text, str) or len(text) > MOST_CHARACTERS:
            raise ValueError(f"A formula here is text of at most {MOST_CHARACTERS} characters.")
        return text

    @property
    def formula(self) -> Formula:
        return _read(self.text)

    @property
    def rate(self) -> float:
        return number("The rate", self._fields.get("rate"))

    @property
    def steps(self) -> int:
        steps = whole_number("The number of steps", self._fields.get("steps"))
        if steps > MOST_STEPS:
            raise ValueError(f"The explorer takes at most {MOST_STEPS:,} steps.")
        return steps

    @property
    def batch_size(self) -> int:
        return whole_number("The batch size", self._fields.get("batch"))

    @property
    def rules(self) -> dict[str, Method]:
        """The rules in the race, by name."""
        names = self._fields.get("rules")
        if not isinstance(names, list) or not names:
            raise ValueError("Choose at least one rule.")
        momentum = number("The momentum", self._fields.get("momentum"), zero=True, below=1)
        kinds: dict[str, Any] = {one_of("rule", name, METHODS): METHODS[name] for name in names}
        return {
            name: kind(beta=momentum) if name in ("momentum", "nesterov") else kind()
            for name, kind in kinds.items()
        }

    def start(self, variables: int) -> Array:
        return self._numbers("start", variables)

    def ranges(self, variables: int) -> Array:
        return check_ranges(self._numbers("box", 2 * variables).reshape(-1, 2).tolist(), variables)

    def _numbers(self, name: str, size: int) -> Array:
        values: Any = self._fields.get(name)
        fit = isinstance(values, list) and len(values) == size
        if not fit or not all(isinstance(v, int | float) and abs(v) < _FURTHEST for v in values):
            raise ValueError(
                f"The {name} must be {size} number(s), each under {_FURTHEST:g} in size."
            )
        return np.array(values, dtype=float)


@lru_cache(maxsize=32)
def _read(text: str) -> Formula:
    formula = Formula(text)
    if not 1 <= len(formula.variables) <= 2:
        raise ValueError(f"Use one or two variables. This has: {variable_list(formula.variables)}.")
    if "polygamma(" in str(formula):
        # SciPy's takes minutes far below zero, in one call that no deadline can interrupt.
        raise ValueError("The explorer does not offer polygamma.")
    return formula
