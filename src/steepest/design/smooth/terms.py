"""Smooth terms: the columns of each, and the shapes of the penalties on them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ...base.arrays import Array, Index
from ...data.hats import Hats, Rotation
from ...data.matrix import Matrix
from ...kernels.hats import Layout
from ..features import Features
from ..formula.values import FactorValues
from ..schema import Schema
from .axes import Axis

# A wave that is this close to the line is the line.
_ROUNDING = 1e-9


class SmoothTerm(NamedTuple):
    """A curve or a pair.

    Attributes:
        numbers: Its places among the model's axes, of which `axes` may be coarser copies.
        basis: From its coefficients to its value in each slot, or each pair of slots.
        penalties: A row for each strength: what it adds to each coefficient's ridge.
    """

    name: str
    numbers: tuple[int, ...]
    axes: tuple[Axis, ...]
    basis: Array
    penalties: Array


def variance_over(axes: tuple[Axis, ...], values: Array) -> float:
    """That of an effect over the rows, as if a pair's axes were independent."""
    shares = axes[0].shares if len(axes) == 1 else np.kron(axes[0].shares, axes[1].shares)
    return float(shares @ (values.ravel() - shares @ values.ravel()) ** 2)


def _curve(name: str, number: int, axis: Axis) -> SmoothTerm:
    """The straight line, the waves less their lines, and the gap. Each can vanish by itself."""
    (waves, roughness), line = axis.waves, np.empty((axis.size + 1, 0))
    if len(roughness):
        line = axis.centred(axis.knots[:, None] / np.abs(axis.knots).max())
        line /= np.sqrt(axis.shares @ line**2)
        waves = waves - line * (axis.shares @ (line * waves))
    kept = np.abs(waves).max(axis=0) > _ROUNDING
    parts = line, waves[:, kept], axis.gap
    penalties = np.eye(3).repeat([part.shape[1] for part in parts], axis=1)
    penalties = np.vstack([penalties, penalties[1]])
    penalties[3, penalties[1] > 0] = roughness[kept]
    return SmoothTerm(name, (number,), (axis,), np.hstack(parts), penalties[penalties.any(axis=1)])


def _pair(name: str, numbers: tuple[int, ...], axes: tuple[Axis, ...]) -> SmoothTerm:
    """Products of centred columns, which leave each axis's own effect to its curve.

    They have a ridge on their mixed differences, and one more for the roughness in each direction.
    """
    first, second = (np.hstack([axis.waves[0], axis.gap]) for axis in axes)
    down, across = (np.append(axis.waves[1], np.zeros(axis.gap.shape[1])) for axis in axes)
    roughness = np.reshape(np.meshgrid(down, across, indexing="ij"), (2, -1))
    penalties = np.vstack([np.ones(roughness.shape[1]), roughness])
    basis = np.kron(first, second)
    return SmoothTerm(name, numbers, axes, basis, penalties[penalties.any(axis=1)])


@dataclass(frozen=True, eq=False)
class Smooths:
    """A model's smooth terms. A category's columns are its ordinary indicators.

    Attributes:
        pairs: Each has the numbers of two axes, and then the most knots or levels along each.
        is_automatic: Whether the model has no formula. Terms are then called `x`, and not `s(x)`.
    """

    axes: tuple[Axis, ...]
    pairs: tuple[tuple[int, int, int, int], ...]
    is_automatic: bool

    def name(self, *numbers: int) -> str:
        """What the term on some axes is called."""
        labels = [self.axes[number].label for number in numbers]
        return ":".join(labels) if self.is_automatic else f"s({', '.join(labels)})"

    def with_levels(self, schema: Schema) -> Self:
        """With the levels of each category, from a schema that has their indicators."""
        levels = (schema.text_columns.get(self.name(k)) for k in range(len(self.axes)))
        axes = (replace(axis, levels=named) for axis, named in zip(self.axes, levels, strict=True))
        return replace(self, axes=tuple(axes))

    def with_pairs(self, pairs: Iterable[tuple[int, int]], cells: int) -> Self:
        """With more pairs, each of about so many cells. A short axis leaves more to the other."""
        more = []
        for pair in pairs:
            sizes = [self.axes[number].size for number in pair]
            fewer = min(*sizes, round(cells**0.5))
            first, second = (min(size, cells // max(fewer, 2)) for size in sizes)
            more.append((*pair, first, second))
        return replace(self, pairs=(*self.pairs, *more))

    @cached_property
    def terms(self) -> list[SmoothTerm]:
        """The curves, and then the pairs. A constant column has none."""
        axes = self.axes
        numbers = (k for k, axis in enumerate(axes) if axis.levels is None and axis.varies)
        terms = [_curve(self.name(k), k, axes[k]) for k in numbers]
        for j, k, rows, columns in self.pairs:
            if axes[j].varies and axes[k].varies:
                coarse = axes[j].coarser(rows), axes[k].coarser(columns)
                terms.append(_pair(self.name(j, k), (j, k), coarse))
        return terms

    @cached_property
    def categories(self) -> dict[str, Axis]:
        return {self.name(k): axis for k, axis in enumerate(self.axes) if axis.levels is not None}

    def penalties(self, schema: Schema) -> dict[str, tuple[Index, Array]]:
        """By name, the matrix columns of every term, with the rows of its `penalties`."""
        shapes = {name: np.ones((1, axis.size)) for name, axis in self.categories.items()}
        shapes |= {term.name: term.penalties for term in self.terms}
        names = [self.name(k) for k in range(len(self.axes))]
        return {n: (schema.groups[n], shapes[n]) for n in (*names, *shapes) if n in shapes}

    @property
    def most_width(self) -> int:
        """A bound on the columns of the curves and pairs, which needs none of them to be made."""
        curves = (axis.size + 1 for axis in self.axes if axis.levels is None)
        return sum(curves) + sum(rows * columns for _, _, rows, columns in self.pairs)

    @property
    def values_in_a_row(self) -> int:
        return sum(2 ** len(term.axes) for term in self.terms)

    def schema(self, ordinary: Schema, dense_width: int) -> Schema:
        """The ordinary columns, with those of the curves and pairs after the dense ones."""
        numeric = (p for p in range(ordinary.count) if p not in ordinary.levels)
        at = [*numeric, ordinary.count][dense_width]
        names = [ordinary.name(position) for position in range(ordinary.count)]
        terms = [ordinary.term(position) for position in range(ordinary.count)]
        ours = [(term.name, k + 1) for term in self.terms for k in range(term.basis.shape[1])]
        names[at:at], terms[at:at] = (f"{n}[{k}]" for n, k in ours), (n for n, _ in ours)
        smooth = frozenset([*self.categories, *(term.name for term in self.terms)])
        schema = replace(ordinary, count=len(names), names=tuple(names), terms=tuple(terms))
        return replace(schema, smooth=smooth)

    @cached_property
    def _layout(self) -> tuple[Layout, Rotation]:
        curves, pairs, first = [], [], 0
        maps: list[float] = []
        for term in self.terms:
            if len(term.axes) == 1:
                curves.append([first, *term.numbers])
            else:
                pairs.append([first, term.axes[1].size + 1])
                for number, coarse in zip(term.numbers, term.axes, strict=True):
                    pairs[-1] += [number, len(maps)]
                    maps += coarse.places(self.axes[number].slots).tolist()
            first += len(term.basis)
        by_curve, by_pair = np.array(curves, np.int64), np.array(pairs, np.int64)
        layout = by_curve.reshape(-1, 2), by_pair.reshape(-1, 6), np.array(maps, np.float64)
        return layout, Rotation([term.basis for term in self.terms])

    def features(self, ordinary: Features, block: FactorValues) -> Features:
        """The columns that `schema` names."""
        places = np.empty((block.rows, len(self.axes)))
        for k, axis in enumerate(self.axes):
            places[:, k] = axis.places(axis.values(block))
        X = ordinary.numbers
        return replace(ordinary, numbers=Matrix(X.dense, Hats(places, *self._layout), *X.sparse))
