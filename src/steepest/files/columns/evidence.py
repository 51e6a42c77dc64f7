"""What the blocks read so far show about one column."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ...base.arrays import Array
from ...base.messages import quote
from ..formats.blocks import CellBlock
from .cells import FALSE, TRUE, as_text, describe, in_hundredths
from .names import is_named_like_id

MAX_LEVELS = 100_000  # Keeps the levels of an identifier in a huge file from filling the memory.
_EXACT_WHOLE = 2**53
_NO_LEVELS = pl.DataFrame(schema={"cell": str, "count": int})
_CODE = re.compile(r"[+-]?([0-9]+\.?[0-9]*(e[+-]?[0-9]+)?|inf(inity)?)")  # Like --missing -999.
# A point that cannot be between thousands: not 1.234, but 1.5, 0.234 or 1234.567.
_DECIMAL_POINT = re.compile(r"\.(?:[0-9]{0,2}|[0-9]{4,})$|^[+-]?(?:0?|[0-9]{4,})\.|\..*[eE]")


@dataclass(frozen=True)
class Example:
    """A cell to show in a message."""

    place: str
    cell: str

    def __str__(self) -> str:
        return f"{quote(self.cell)} ({self.place})"


class Evidence:
    """Counts and examples, from which the column's kind is settled when all is read.

    Attributes:
        counts: Cells of each sort that `describe` knows, and "other" for unusable types.
        examples: The first cell of each sort, the first "infinite" one, and the first number
            that is "not flag", "not ." or "not ,".
        units: The first number with each unit; "" is a bare number.
        marks: By file, the first cell that proves "." or "," the decimal mark, and the first that
            depends on it, under "?." or "?," for the sign that it holds; and the first "whole"
            number of several digits.
        levels: Each distinct "cell" and its "count"; None past the limit.
        lost_text: Whether some cells were kept only as numbers, and so are not among `levels`.
        declared: The levels that the file's own type lists, if it makes the column a category.
    """

    def __init__(self, name: str, missing: list[str], decimal: str | None, keep: bool) -> None:
        """With `keep`, every cell is kept as it is written and counted as a level."""
        self.name, self.missing, self.decimal = name, missing, decimal
        self._keep = keep or is_named_like_id(name)
        self.counts: Counter[str] = Counter()
        self.examples: dict[str, Example] = {}
        self.units: dict[str, Example] = {}
        self.marks: dict[int, dict[str, Example]] = {}
        self.levels: pl.DataFrame | None = _NO_LEVELS
        self.lost_text = False
        self.declared: list[str] | None = None
        self.whole = {".": True, ",": True}
        self.dtype: pl.DataType = pl.String()
        self._plain = True
        self.missing_codes = [float(key) for key in missing if _CODE.fullmatch(key)]

    @property
    def keep(self) -> bool:
        """Whether every cell still counts as a level."""
        return self._keep and self.levels is not None

    def hint(self, file: int) -> type[pl.DataType] | None:
        """The type that the next block can be parsed as with nothing lost, if one is likely."""
        if self.keep or not self._plain or not self.counts["number"]:
            return None
        return pl.Float64 if self._proven(file) == "." else pl.Int64 if self.whole["."] else None

    def _proven(self, file: int) -> str | None:
        proofs = [mark for mark in ".," if mark in self.marks.get(file, ())]
        return self.decimal or (proofs[0] if len(proofs) == 1 else None)

    def add(self, column: pl.Series, block: CellBlock, file: int) -> pl.Series:
        """Take in a block's column. Return it as numbers if no later cell can change them."""
        if self.keep and column.dtype in (pl.Date, pl.Datetime, pl.Time):
            column = as_text(column)
        dtype = column.dtype
        if dtype.is_temporal() or dtype.is_nested() or dtype in (pl.Binary, pl.Object, pl.Null):
            self.dtype = dtype
            self.counts["missing"] += column.null_count()
            self.counts["date" if dtype.is_temporal() else "other"] += column.count()
            return column
        if isinstance(dtype, pl.Enum | pl.Categorical):
            listed = dtype.categories.to_list() if isinstance(dtype, pl.Enum) else []
            self.declared = list(dict.fromkeys([*(self.declared or []), *listed]))
            self._keep = True
        if dtype.is_numeric() and not self.keep:
            return self._add_numbers(column, block)
        if self.levels is None and self.counts["number"] < MAX_LEVELS / 2:
            # So many different texts are identifiers or times, whatever the rest are.
            self.counts[max(("word", "date", "link"), key=self.counts.__getitem__)] += (
                column.count()
            )
            self.counts["missing"] += column.null_count()
            return column
        text = as_text(column)
        if not self.keep and (numbers := self._plain_numbers(text, block, file)) is not None:
            return self._add_numbers(numbers, block)
        self._plain = False
        numbers = self._add_text(text, block, file, typed=dtype.is_numeric())
        return column if numbers is None else numbers

    def _plain_numbers(self, text: pl.Series, block: CellBlock, file: int) -> pl.Series | None:
        """The quick way for a column that holds nothing but bare numbers and gaps."""
        if self.counts["word"] or self.counts["date"]:
            return None
        mark, text = self._proven(file), text.str.strip_chars()
        written = text.str.replace(",", ".", literal=True) if mark == "," else text
        numbers = written.cast(pl.Float64, strict=False)
        if numbers.null_count() > text.null_count():
            self._plain = False  # The parser would refuse these cells.
            others = text.filter(numbers.is_null()).drop_nulls().unique()
            if not all(cell.lower() in self.missing for cell in others):
                return None
            text = text.filter(numbers.is_not_null()) if mark == "," else text
        if mark == "," and text.str.contains(".", literal=True).any():
            return None
        if mark is not None or "." not in text.str.join().item():
            return numbers
        for row, cell in enumerate(text):
            if cell and cell.lower() not in self.missing and _DECIMAL_POINT.search(cell):
                self.marks.setdefault(file, {}).setdefault(".", Example(block.place(row), cell))
                return numbers
        return None

    def _add_numbers(self, column: pl.Series, block: CellBlock) -> pl.Series:
        values = column.cast(pl.Float64)
        if self.missing_codes:
            values = values.replace(self.missing_codes, [None])
        # NumPy, because a wide table makes many small calls, and its calls cost the least.
        x = values.to_numpy()
        finite = np.isfinite(x)

        def note(what: str, found: NDArray[np.bool_]) -> None:
            if what not in self.examples and found.any():
                row = int(found.argmax())
                self.examples[what] = Example(block.place(row), str(x[row]).removesuffix(".0"))

        if not finite.all():
            values = values.fill_nan(None)
            note("infinite", np.isinf(x))
        self.counts["missing"] += values.null_count()
        self.counts["number"] += values.count()
        if finite.any():
            self.lost_text = True
            note("number", finite)
            self.units.setdefault("", self.examples["number"])
            if "not flag" not in self.examples:
                note("not flag", finite & (x != 0) & (x != 1))
            if any(self.whole.values()) and not _is_whole(x):
                self.whole = dict.fromkeys(self.whole, False)
        return values

    def _add_text(
        self, text: pl.Series, block: CellBlock, file: int, typed: bool
    ) -> pl.Series | None:
        distinct = (
            text.to_frame("cell")
            .with_row_index("row")
            .group_by("cell", maintain_order=True)
            .agg(row=pl.first("row"), count=pl.len().cast(pl.Int64))
        )
        cells = describe(distinct, self.missing, in_hundredths(self.name))
        if typed:
            cells = cells.with_columns(pl.col(".").alias(","))
        counts = Counter(dict(cells.group_by("sort").agg(pl.sum("count")).iter_rows()))
        self.counts += counts

        def first(found: pl.DataFrame, into: dict[str, Example], what: str) -> None:
            if found.height:
                into.setdefault(what, Example(block.place(found["row"][0]), found["cell"][0]))

        for sort in counts.keys() - {"missing"}:
            first(cells.filter(sort=sort), self.examples, sort)
        numbers = cells.filter(sort="number")
        point, comma = pl.col("."), pl.col(",")
        if numbers.height:
            marks = self.marks.setdefault(file, {})
            for mark, other in (".,", ",."):
                first(numbers.filter(pl.col(other).is_null()), marks, mark)
                first(numbers.filter(pl.col(mark).is_null()), self.examples, f"not {mark}")
                holds = pl.col("key").str.replace(r"kr\.", "").str.contains(mark, literal=True)
                first(numbers.filter(point != comma, holds), marks, f"?{mark}")
                self.whole[mark] &= _is_whole(numbers[mark].to_numpy())
            first(numbers.filter(point == comma, point.abs() >= 10), marks, "whole")
            first(numbers.filter(point.is_infinite()), self.examples, "infinite")
            first(numbers.filter(~pl.col("key").is_in(["0", "1"])), self.examples, "not flag")
            for unit in numbers["unit"].unique(maintain_order=True):
                first(numbers.filter(unit=unit), self.units, unit)

        words = counts.total() - counts["number"] - counts["missing"] - counts["nothing"]
        if self.keep or words or not counts["number"]:
            self._count_levels(cells)
            return None
        self.lost_text = True
        proven = self._proven(file)
        if proven is None and numbers.select(point.ne_missing(comma).any()).item():
            return None
        values = numbers[proven or "."]
        return text.replace_strict(numbers["cell"], values, default=None, return_dtype=pl.Float64)

    def _count_levels(self, cells: pl.DataFrame) -> None:
        if self.levels is not None:
            both = pl.concat([self.levels, cells.select("cell", "count").drop_nulls()])
            levels = both.group_by("cell", maintain_order=True).sum()
            self.levels = levels if levels.height <= MAX_LEVELS else None


def _is_whole(x: Array) -> bool:
    """NaN stands for a missing cell, and passes."""
    return not ((x > np.floor(x)) | (np.abs(x) > _EXACT_WHOLE)).any()


def truth(keys: pl.Expr) -> pl.Expr:
    """True, false or null for the key of a cell."""
    return pl.when(keys.is_in([*TRUE, "1"])).then(True).when(keys.is_in([*FALSE, "0"])).then(False)
