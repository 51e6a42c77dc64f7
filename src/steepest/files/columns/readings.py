"""Settling what each column is, and turning its cells into values."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import polars as pl

from ...base.messages import listed, quote
from .cells import as_text, describe, in_hundredths, is_currency, key, level_key, tidy
from .evidence import MAX_LEVELS, Evidence, truth
from .names import is_named_like_date, is_named_like_id

Kind = Literal["number", "flag", "category", "date", "identifier", "empty", "other"]

# Up to this many different texts are a category, unless no two rows share one.
_FEW_LEVELS = 20
_ALMOST_ALL = 0.9
# A spreadsheet's count of days (45301, for the years 1954 to 2064), or 20240110.
_NUMBERED_DATE = re.compile(r"([2-5][0-9]{4}|(19|20)[0-9]{2}[01][0-9][0-3][0-9])\b")


@dataclass(frozen=True, eq=False)
class Reading:
    """How one column is read.

    Attributes:
        missing: How many of its cells are missing.
        levels: A category's levels in order; for a flag, its spellings of false and true.
        spellings: The level that each distinct "cell" of a category stands for.
        marks: The decimal mark in each file.
        spelt: Whether a flag's values are its levels, and not True and False.
        whole: Whether all of its numbers are whole.
        remark: Something done to its cells that the user should hear of.
    """

    name: str
    kind: Kind
    missing: int = 0
    levels: tuple[str, ...] = ()
    spellings: pl.DataFrame | None = None
    marks: dict[int, str] = field(default_factory=dict)
    spelt: bool = False
    whole: bool = False
    remark: str = ""
    missing_keys: tuple[str, ...] = ()
    missing_codes: tuple[float, ...] = ()

    @cached_property
    def _enum(self) -> pl.Enum:
        return pl.Enum(self.levels)

    def convert(self, column: pl.Series, file: int) -> pl.Series:
        """The values of a block's cells. What cannot be read is null."""
        if self.kind == "number":
            numbers = self._numbers(column, file)
            return numbers.cast(pl.Int64) if self.whole else numbers
        if self.kind == "flag":
            meaning = truth(level_key(pl.col("cell")))
            if self.spelt:
                meaning = meaning.replace_strict(
                    [False, True], self.levels, return_dtype=self._enum
                )
            return by_cell(as_text(column), lambda cells: cells.select(meaning))
        if self.spellings is not None:
            cells, levels = self.spellings["cell"], self.spellings["level"]
            return as_text(column).replace_strict(
                cells, levels, default=None, return_dtype=self._enum
            )
        if column.dtype.is_temporal() or self.kind == "other":
            return column
        cell = pl.col("cell")
        written = pl.when(~key(cell).is_in(self.missing_keys)).then(tidy(cell))
        return by_cell(as_text(column), lambda cells: cells.select(written))

    def _numbers(self, column: pl.Series, file: int) -> pl.Series:
        if column.dtype.is_numeric():
            numbers = column.cast(pl.Float64)
            if self.missing_codes:
                numbers = numbers.replace(self.missing_codes, [None])
            return numbers.fill_nan(None) if self.missing else numbers
        mark, text = self.marks.get(file, "."), as_text(column)
        if mark == "." and not self.missing_codes:
            numbers = text.cast(pl.Float64, strict=False)
            if numbers.null_count() == text.null_count():
                return numbers.fill_nan(None)

        def values(cells: pl.DataFrame) -> pl.DataFrame:
            cells = describe(cells, list(self.missing_keys), in_hundredths(self.name))
            return cells.select(pl.when(pl.col("sort") == "number").then(pl.col(mark)))

        return by_cell(text, values)


def by_cell(text: pl.Series, read: Callable[[pl.DataFrame], pl.DataFrame]) -> pl.Series:
    """Read each distinct cell once."""
    cells = text.unique().drop_nulls()
    values = read(cells.to_frame("cell")).to_series()
    return text.replace_strict(cells, values, default=None, return_dtype=values.dtype)


def present(evidence: Evidence) -> int:
    """How many of a column's cells hold something."""
    return evidence.counts.total() - evidence.counts["missing"]


def is_numeric(evidence: Evidence) -> bool:
    """Whether at least half of a column's values are numbers."""
    counts = evidence.counts
    return bool(counts["number"]) and 2 * counts["number"] >= present(evidence) - counts["nothing"]


def needs_text(evidence: Evidence) -> bool:
    """Whether cells that were kept only as numbers turned out to be among words."""
    counts = evidence.counts
    return evidence.lost_text and not is_numeric(evidence) and counts["word"] + counts["link"] > 0


def kind_of(evidence: Evidence) -> Kind:
    """What a column is when nobody says."""
    counts, values = evidence.counts, present(evidence)
    if counts["other"]:
        return "other"
    if not values:
        return "empty"
    if counts["flag"] and counts["flag"] + counts["number"] == values and _is_flag(evidence):
        return "flag"
    if evidence.declared is not None:
        return "category"
    if 2 * counts["date"] > values or _is_numbered_date(evidence):
        return "date"
    if is_numeric(evidence) and not (is_named_like_id(evidence.name) and evidence.whole["."]):
        return "number"
    levels = None if evidence.levels is None else _described_levels(evidence)
    distinct = values if levels is None else levels["level_key"].n_unique()
    if is_numeric(evidence):
        return "identifier" if distinct > max(2, _ALMOST_ALL * values) else "number"
    if levels is None or 2 * counts["link"] > values:
        return "identifier"
    numbers = levels.filter(sort="number").height
    if numbers > 2 * (levels.height - numbers) + 1:
        return "number"  # Many different numbers, and a few words that stand for none.
    many = distinct > _FEW_LEVELS or distinct == values > 2
    return "identifier" if many and 2 * distinct > values else "category"


def _is_numbered_date(evidence: Evidence) -> bool:
    first = evidence.examples.get("number")
    named = is_numeric(evidence) and is_named_like_date(evidence.name)
    return bool(named and first and _NUMBERED_DATE.match(first.cell))


def _is_flag(evidence: Evidence) -> bool:
    if "not flag" in evidence.examples or evidence.levels is None:
        return False
    keys = set(_described_levels(evidence).filter(sort="flag")["key"])
    letters = {spelt for spelt in keys if len(spelt) == 1}
    # A lone F is more often a sex, and T beside N a code.
    return letters != keys or letters in ({"y", "n"}, {"t", "f"})


def _described_levels(evidence: Evidence) -> pl.DataFrame:
    assert evidence.levels is not None
    missing = evidence.missing
    if "+" in evidence.levels["cell"]:
        missing = [spelt for spelt in missing if spelt != "-"]
    levels = describe(evidence.levels, missing, hundredths=False).filter(
        pl.col("sort") != "missing"
    )
    return levels.with_columns(level_key=level_key(pl.col("cell")), spelt=tidy(pl.col("cell")))


def _commonest(levels: pl.DataFrame, group: str) -> pl.DataFrame:
    """Name each group by its commonest spelling, in the column "level"."""
    times = pl.sum("count").over("spelt")
    levels = levels.sort(times, "spelt", descending=[True, False])
    level = pl.first("spelt").over(group).str.replace(r"^(-?[0-9]+)\.0$", "$1")
    return levels.with_columns(level=level)


def category(evidence: Evidence) -> Reading:
    """Read a column as a category, with its levels in declared, numerical or alphabetical order."""
    name = evidence.name
    if evidence.counts["other"]:
        raise ValueError(f"Column {quote(name)} is of type {evidence.dtype}, which cannot be used.")
    if evidence.levels is None:
        raise ValueError(
            f"Column {quote(name)} has more than {MAX_LEVELS:,} different values, the limit for a"
            " category."
        )
    cells = _commonest(_described_levels(evidence), "level_key")
    declared = evidence.declared or []
    rank = pl.col("cell").replace_strict(declared, range(len(declared)), default=len(declared))
    size = pl.coalesce(".", ",").filter(pl.col("unit") == "").min().over("level_key")
    ordered = cells.sort(rank, size, "level_key", nulls_last=True)
    merged = cells.filter(pl.col("spelt").str.strip_suffix(".0") != pl.col("level"))
    remark = ""
    if merged.height:
        remark = f"In {quote(name)}, {listed(merged['spelt'].unique(maintain_order=True), 3)}"
        remark += f" counted as {listed(merged['level'].unique(maintain_order=True), 3)}."
    return Reading(
        name,
        "category",
        missing=evidence.counts.total() - int(cells["count"].sum()),
        levels=tuple(ordered["level"].unique(maintain_order=True)),
        spellings=cells.select("cell", "level"),
        remark=remark,
    )


def flag(evidence: Evidence) -> Reading:
    """Read a column as true and false."""
    cells = _described_levels(evidence).with_columns(truth=truth(pl.col("key")))
    spelt = dict(_commonest(cells, "truth").select("truth", "level").iter_rows())
    levels = (spelt.get(False, "0"), spelt.get(True, "1"))
    return Reading(evidence.name, "flag", evidence.counts["missing"], levels)


def check_numbers(evidence: Evidence) -> None:
    """Refuse a column of numbers that holds anything else."""
    for sort in ("word", "date", "link", "flag"):
        if stray := evidence.examples.get(sort):
            strays = present(evidence) - evidence.counts["number"] - evidence.counts["nothing"]
            others = f", the first of {strays:,} such cells" if strays > 1 else ""
            raise ValueError(
                f"{stray.place}: column {quote(evidence.name)} holds numbers, but this cell is"
                f" {quote(stray.cell)}{others}. Correct it, or use --missing if it means no value,"
                " --categorical if the column holds codes, --drop to leave the column out, or"
                " --header-row if the names stand lower."
            )
    if infinite := evidence.examples.get("infinite"):
        raise ValueError(
            f"{infinite.place}: column {quote(evidence.name)} holds {quote(infinite.cell)}, which"
            " is not a finite number. Correct it, or use --missing if it means no value."
        )


def number(evidence: Evidence, marks: dict[int, str], whole: bool = True) -> Reading:
    """Read a column as numbers, given the decimal mark in each file."""
    name, units = evidence.name, dict(evidence.units)
    if any(map(is_currency, units)) or ("%" in units and not in_hundredths(name)):
        units.pop("", None)
    if len(units) > 1:
        one, other, *_ = units.values()
        raise ValueError(f"Column {quote(name)} mixes units: {one} and {other}. Use one.")
    remark = ""
    if unit := next(iter(units), ""):
        scale = "as hundredths" if unit == "%" and in_hundredths(name) else "without their unit"
        remark = f"In {quote(name)}, cells like {quote(units[unit].cell)} were read {scale}."
    return Reading(
        name,
        "number",
        missing=evidence.counts["missing"] + evidence.counts["nothing"],
        marks=marks,
        whole=whole and all(evidence.whole[mark] for mark in marks.values() or "."),
        remark=remark,
        missing_keys=tuple(evidence.missing),
        missing_codes=tuple(evidence.missing_codes),
    )
