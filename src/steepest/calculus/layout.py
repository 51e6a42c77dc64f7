"""A point as the user writes it, and as one flat array."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from ..base.arrays import Array
from .names import position, variable_list

Shape = tuple[int, ...]


def real_array(what: str, value: Any) -> Array:
    """A float64 copy of `value`, which must hold real numbers."""
    try:
        array = np.asarray(value)
        if array.dtype.kind in "biufO" and value is not None:
            return array.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{what} must be a real number or an array of them, not {value!r:.60}.")


@dataclass(frozen=True)
class Layout:
    """The form of a point: a number, an array of some shape, or a mapping of those.

    Attributes:
        shapes: The shape under each key, or under None when the point is no mapping.
        variables: A formula's variables, which name the entries.
    """

    shapes: dict[Any, Shape]
    variables: tuple[str, ...] | None = None

    @classmethod
    def of(cls, point: Any, what: str, variables: Sequence[str] | None = None) -> "Layout":
        """The form of `point`, checked against a formula's variables if there are any."""
        parts = point if isinstance(point, Mapping) else {None: point}
        shapes = {key: real_array(what, part).shape for key, part in parts.items()}
        size = sum(map(prod, shapes.values()))
        if variables is None:
            if not size:
                raise ValueError(f"{what} is empty.")
            return cls(shapes)
        if None not in shapes:
            shapes = dict(sorted(shapes.items(), key=lambda item: position(item[0], variables)))
        if size != len(variables) or (None not in shapes and len(shapes) != size):
            raise ValueError(
                f"{what} has length {size}, but needs one value for each of the formula's "
                f"variables: {variable_list(variables)}."
            )
        return cls(shapes, tuple(variables))

    @cached_property
    def size(self) -> int:
        return sum(map(prod, self.shapes.values()))

    @cached_property
    def names(self) -> tuple[str, ...]:
        """A name for each entry of the flat array."""
        return self.variables or tuple(
            f"{'x' if key is None else key}{list(index) if shape else ''}"
            for key, shape in self.shapes.items()
            for index in np.ndindex(shape)
        )

    def entries(self, name: Any) -> slice:
        """The entries that a key, the name of one entry or its number stands for."""
        end = 0
        for key, shape in self.shapes.items():
            end += prod(shape)
            if key is not None and key == name:
                return slice(end - prod(shape), end)
        index = position(name, self.names)
        return slice(index, index + 1)

    def flatten(self, point: Any, what: str) -> Array:
        """A new flat array from a point, a gradient or a direction of this form."""
        if isinstance(point, Mapping):
            flat, given = np.zeros(self.size), np.zeros(self.size, dtype=bool)
            for key, part in point.items():
                entries, values = self.entries(key), real_array(what, part).ravel()
                if values.size != flat[entries].size:
                    raise ValueError(f"{what} has the wrong length for {key!r}.")
                flat[entries], given[entries] = values, True
            if not given.all():
                raise ValueError(f"{what} has no value for {self.names[given.argmin()]}.")
            return flat
        array, shape = real_array(what, point), self.shapes.get(None, ())
        if array.size != self.size:
            raise ValueError(
                f"{what} has length {array.size}, but there are {self.size} variables."
            )
        if array.squeeze().ndim > 1 and len(shape) > 1 and array.shape != shape:
            raise ValueError(f"{what} has shape {array.shape}, but the point has shape {shape}.")
        return array.ravel()

    def restore(self, flat: Array) -> Any:
        """A new point of this form, which its receiver may change."""
        parts: dict[Any, Any] = {}
        end = 0
        for key, shape in self.shapes.items():
            begin, end = end, end + prod(shape)
            parts[key] = flat[begin:end].reshape(shape).copy() if shape else float(flat[begin])
        return parts.get(None, parts)
