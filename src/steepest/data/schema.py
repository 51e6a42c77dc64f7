"""Which columns a model has, and where each lies in its matrix.

The matrix holds the numeric columns in order, and then an indicator for every level of each
category. The user sees each category's indicators in the place of its column.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from ..base.arrays import Index
from ..base.messages import listed
from .features import Features, as_frame, not_finite, read_array, read_frame
from .matrix import Matrix

MOST_LEVELS = 1_000_000
# A text column is an identifier if this share of its rows differ, in a table long enough to tell.
_IDENTIFIER_SHARE = 0.9
_IDENTIFIER_ROWS = 20


class Column(NamedTuple):
    name: str
    levels: tuple[str, ...] | None


@dataclass(frozen=True)
class Schema:
    count: int
    names: tuple[str, ...] | None = None
    levels: dict[int, tuple[str, ...]] = field(default_factory=dict)
    #: For a category whose order the user declared, that order, with levels that have no rows.
    declared: dict[int, tuple[str, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, features: Features) -> Self:
        levels, declared = {}, {}
        for position, coded in features.categories.items():
            present = np.flatnonzero(np.bincount(coded.codes))
            found = dict.fromkeys(coded.levels[code] for code in present)
            levels[position] = tuple(found if coded.declared else sorted(found))
            if coded.declared:
                declared[position] = tuple(coded.levels)
        return cls(features.count, features.names, levels, declared)

    def __add__(self, other: "Schema") -> "Schema":
        """The schema of two pieces of one table."""
        if (self.count, self.names, *self.levels) != (other.count, other.names, *other.levels):
            raise ValueError("The pieces of X differ in their columns, or in which hold text.")
        levels, declared = {}, {}
        for position, own in self.levels.items():
            found = {*own, *other.levels[position]}
            if len(found) > MOST_LEVELS:
                raise ValueError(f"Column {self.name(position)!r} has over {MOST_LEVELS:,} levels.")
            order = self.declared.get(position, ())
            if found.issubset(order):
                levels[position], declared[position] = tuple(v for v in order if v in found), order
            else:
                levels[position] = tuple(sorted(found))
        return replace(self, levels=levels, declared=declared)

    def refuse_identifiers(self, rows: int) -> None:
        for position, levels in self.levels.items():
            if rows >= _IDENTIFIER_ROWS and len(levels) > _IDENTIFIER_SHARE * rows:
                raise ValueError(
                    f"Column {self.name(position)!r} is an identifier: it has {len(levels):,} "
                    f"different values in {rows:,} rows, so it cannot predict a new row. Drop it."
                )

    def refuse_not_finite(self, X: Matrix, start: int) -> None:
        """Name the first NaN or infinity among rows that begin at `start`, if there is one."""
        if bad := X.first_not_finite():
            row, column, value = bad
            raise not_finite(start + row, self.name(int(self.positions[column])), value)

    def name(self, position: int) -> str:
        return self.names[position] if self.names else f"x{position}"

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(Column(self.name(j), self.levels.get(j)) for j in range(self.count))

    @cached_property
    def spans(self) -> dict[int, slice]:
        """The matrix columns of each category."""
        spans, first = {}, self.count - len(self.levels)
        for position, levels in self.levels.items():
            spans[position] = slice(first, first := first + len(levels))
        return spans

    @cached_property
    def positions(self) -> Index:
        """For each matrix column, the user's column that it comes from."""
        coded = np.array(list(self.levels), dtype=np.int64)
        sizes = [len(levels) for levels in self.levels.values()]
        if not sizes:
            return np.arange(self.count)
        return np.concatenate([np.delete(np.arange(self.count), coded), np.repeat(coded, sizes)])

    @property
    def width(self) -> int:
        return len(self.positions)

    def places_of(self, narrower: "Schema") -> Index:
        """The matrix columns of a schema that has fewer levels."""
        places = list(range(self.count - len(self.levels)))
        for position, levels in self.levels.items():
            known = {level: j for j, level in enumerate(levels, self.spans[position].start)}
            places += [known[level] for level in narrower.levels[position]]
        return np.array(places)

    def labels(self, columns: Index) -> list[str]:
        """Names for some matrix columns, such as `region[North]`."""
        if not (self.names or self.levels):
            return [f"x{j}" for j in columns.tolist()]
        return [
            f"{self.name(p)}[{self.levels[p][j - self.spans[p].start]}]"
            if p in self.levels
            else self.name(p)
            for j, p in zip(columns.tolist(), self.positions[columns].tolist(), strict=True)
        ]

    def read(self, X: Any, owner: str, exact: bool = False) -> Features:
        """Read later data as these columns: by name where both have names, or else by position."""
        frame = as_frame(X)
        if frame is None:
            if self.levels:
                raise ValueError(
                    f"{owner} was fitted with text columns, so X must be a data frame."
                )
            features = read_array(X)
        else:
            columns = frame.columns
            if self.names and any(isinstance(name, str) for name in columns):
                if missing := list(Counter(self.names) - Counter(columns)):
                    raise ValueError(
                        f"X lacks columns that the model was fitted with: {listed(missing)}."
                    )
                if exact and (extra := list(Counter(columns) - Counter(self.names))):
                    raise ValueError(f"X has columns that earlier rows did not: {listed(extra)}.")
                columns = list(self.names)
            features = read_frame(frame, columns, set(self.levels))
        if features.count != self.count:
            raise ValueError(
                f"X has {features.count} features, but {owner} is expecting {self.count} features "
                "as input."
            )
        if text := [self.name(j) for j in features.categories if j not in self.levels]:
            raise ValueError(f"Column {text[0]!r} holds text, but held numbers in the fit.")
        return replace(features, names=self.names)
