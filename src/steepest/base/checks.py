"""Checks on settings, and on what a file gives back."""

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

from .arrays import Array


def one_of(name: str, value: object, known: Iterable[str]) -> str:
    """Return `value` if it is one of the known names."""
    known = list(known)
    if not isinstance(value, str) or value not in known:
        raise ValueError(f"Unknown {name} {value!r}. Choose from: {', '.join(known)}.")
    return value


def whole_number(name: str, value: object, least: int = 1) -> int:
    """Return `value` if it is an integer of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def number(name: str, value: object, *, zero: bool = False, below: float = math.inf) -> float:
    """Return `value` if it is above 0 (or is 0, where allowed) and under `below`."""
    if isinstance(value, Real) and not isinstance(value, bool):
        real = float(value)
        if 0 < real < below or (zero and real == 0):
            return real
    limits = "of at least 0" if zero else "above 0"
    if below < math.inf:
        limits += f" and below {below:g}"
    raise ValueError(f"{name} must be a finite number {limits}, not {value!r}.")


def finite_numbers(values: Any, shape: tuple[int, ...], name: str) -> Array:
    """Return nested lists as an array, if they have this shape."""
    array = np.array(values)
    if array.shape != shape or array.dtype.kind not in "fi" or not np.isfinite(array).all():
        raise ValueError(f"{name} must be {' by '.join(map(str, shape))} finite numbers")
    return array.astype(np.float64)


def distinct_texts(values: Any, name: str) -> tuple[str, ...]:
    """Return a list as a tuple, if it holds text and none twice."""
    if not (isinstance(values, list) and values and all(isinstance(v, str) for v in values)):
        raise ValueError(f"{name} must be a list of text")
    if len(set(values)) < len(values):
        raise ValueError(f"{name} has a repeated entry")
    return tuple(values)
