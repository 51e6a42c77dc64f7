"""Checks on settings."""

import math
from collections.abc import Iterable
from numbers import Integral, Real

from .options import setting


class Setting(str):
    """An option's name. If a check fails, its message spells it as the caller would."""

    def __format__(self, _: str) -> str:
        return setting(str(self))


def one_of(name: str, value: object, known: Iterable[str]) -> str:
    """Return `value` if it is one of the known names."""
    known = list(known)
    if not isinstance(value, str) or value not in known:
        raise ValueError(f"Unknown {name} {value!r}. Choose from: {', '.join(known)}.")
    return value


def whole_number(name: str, value: object, least: int = 1) -> int:
    """Return `value` if it is an integer of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, (int, Integral)) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def number(name: str, value: object, *, zero: bool = False, below: float = math.inf) -> float:
    """Return `value` if it is above 0 (or is 0, where allowed) and under `below`."""
    if isinstance(value, (float, Real)) and not isinstance(value, bool):
        real = float(value)
        if 0 < real < below or (zero and real == 0):
            return real
    limits = "of at least 0" if zero else "above 0"
    if below < math.inf:
        limits += f" and below {below:g}"
    raise ValueError(f"{name} must be a finite number {limits}, not {value!r}.")
