"""How the columns that a model is fitted on are made from those that its user gives."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .features import BadRow, Features
from .filling import Filling
from .schema import Schema


@dataclass(frozen=True)
class Recipe:
    """It holds all that was learnt from the fitted rows, and works on a block at a time.

    Attributes:
        inputs: The user's columns.
        offset: The position among them of the column that is added to the predictor.
    """

    inputs: Schema
    filling: Filling
    offset: int | None = None

    @cached_property
    def schema(self) -> Schema:
        """The columns that it makes."""
        inputs = self.inputs
        if not self.filling.gaps.any():
            return replace(inputs, recipe=self)
        indicators = [f"{inputs.name(j)}[missing]" for j in self.filling.indicated]
        names = (*map(inputs.name, range(inputs.count)), *indicators)
        return Schema(len(names), names, inputs.levels, inputs.declared, recipe=self)

    def apply(self, features: Features) -> Features:
        if self.offset is not None and (gaps := np.isnan(features.column(self.offset))).any():
            raise BadRow(
                f"The offset is missing in ROW, column {self.inputs.name(self.offset)!r}. An "
                "offset is never filled: drop the row.",
                int(gaps.argmax()),
            )
        return self.filling.apply(features)
