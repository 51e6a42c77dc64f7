"""New rows for a saved model: the values that it needs, beside the cells as they were written."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ...base.messages import count
from ...files.columns import readings
from ...files.columns.cells import as_text, level_key, tidy
from ...files.columns.names import Names, placeholder
from ...files.formats.blocks import CellBlock
from ...files.formats.libsvm import SparseTable
from ...files.survey import Survey

Column = tuple[str, tuple[str, ...] | None]  # A name, and the levels of a category.


class Rows(NamedTuple):
    """Some rows as they were written, and the features of those that are `usable`."""

    cells: pl.DataFrame
    X: Any
    usable: pl.Series


@dataclass
class Scoring:
    """Rows to predict, and how their file was written.

    Attributes:
        gaps: By column, the first cell that kept a row from being predicted. Reading fills it.
    """

    rows: Iterator[Rows]
    size: int
    header: list[str]
    separator: str = ","
    decimal: str = "."
    has_mark: bool = False
    notes: list[str] = field(default_factory=list)
    gaps: dict[str, tuple[str, str]] = field(default_factory=dict)


class Needs(NamedTuple):
    """A model's columns. It is not `named` if it was fitted on an array.

    `width` is that of its table if it had no header, and `target` one of that table's columns.
    """

    columns: Sequence[Column]
    named: bool
    target: str | None
    width: int | None


def _match(names: Names, has_header: bool, needs: Needs) -> list[str]:
    """The file's column for each of a model's. Names decide, where both sides have them."""
    wanted, own = [name for name, _ in needs.columns], names.names
    if needs.width and not has_header:
        if needs.width - len(own) not in (0, 1):
            raise ValueError(
                f"{names.file} has {count(len(own), 'column')}. Without names, it needs the"
                f" {needs.width} of the fit, or all of those but the target."
            )
        then = [placeholder(position) for position in range(needs.width)]
        then = [name for name in then if name != needs.target or len(own) == needs.width]
        fitted = Names(then, "The model's table")
        return [own[fitted.positions[fitted.find(name)]] for name in wanted]
    found = [names.match(name) for name in wanted]
    if None in found and not (needs.named and has_header) and len(wanted) == len(own):
        return own
    if None in found:
        hint = " It was fitted with --no-header." if needs.width else ""
        raise ValueError(f"{names.lacks(wanted[found.index(None)])} The model needs it.{hint}")
    if len(set(found)) < len(found):
        raise ValueError(f"{names.file} has one column for two of the model's, by letter case.")
    return [name for name in found if name]


def from_survey(survey: Survey, needs: Needs) -> Scoring:
    """The rows of a verbatim survey."""
    columns, named = needs.columns, needs.named
    wanted, own = [name for name, _ in columns], _match(survey.names, survey.options.header, needs)
    notes = [*survey.notes]
    renamed = [survey.names.match(name) for name in wanted] != own
    converters: list[Callable[[pl.Series, int], pl.Series]] = []
    if renamed or not survey.options.header or not (named or set(wanted) <= set(own)):
        notes.append("Columns were matched by position, so they must stand as they did in the fit.")
    for name, (_, levels) in zip(own, columns, strict=True):
        evidence = survey.evidence[name]
        if levels is not None:
            converters.append(partial(_known_levels, levels, evidence.missing))
        elif evidence.counts["flag"] and "not flag" not in evidence.examples:
            converters.append(readings.Reading(name, "flag").convert)
        else:
            reading = readings.number(evidence, survey.marks.of(evidence), whole=False)
            converters.append(reading.convert)
            notes += filter(None, [reading.remark])

    def rows() -> Iterator[Rows]:
        for part in survey.parts:
            block = part.load(survey.columns)
            survey.files.check_unchanged(part.file)
            cells = block.frame.to_dict()
            values = [read(cells[n], part.file) for n, read in zip(own, converters, strict=True)]
            usable = pl.repeat(not part.is_total, len(block.lines), eager=True)
            for name, column in zip(own, values, strict=True) if not part.is_total else ():
                good = column.is_finite() if column.dtype.is_float() else column.is_not_null()
                usable &= (good := good.fill_null(False))
                if name not in scoring.gaps and (row := good.index_of(False)) is not None:
                    scoring.gaps[name] = _example(block, name, row)
            X = pl.DataFrame(dict(zip(wanted, values, strict=True))).filter(usable)
            yield Rows(block.frame, X if named else X.to_numpy(), usable)

    separator, decimal = survey.separators[0], survey.options.decimal or survey.marks.usual
    if separator is None or separator == " " or len(survey.header) == 1:
        separator = ";" if decimal == "," else ","
    header = survey.header if survey.options.header else survey.names.names
    scoring = Scoring(rows(), survey.rows, header, separator, decimal, survey.has_mark, notes)
    return scoring


def _example(block: CellBlock, name: str, row: int) -> tuple[str, str]:
    return block.place(row), str(block.frame[name][row] or "")


def _known_levels(
    levels: tuple[str, ...], missing: list[str], column: pl.Series, file: int
) -> pl.Series:
    """Each cell as the model spells its level. A level that it has not seen stays as it is."""
    cell, known = pl.col("cell"), pl.DataFrame({"cell": levels})
    known = known.with_columns(key=level_key(cell)).unique("key", keep="none")
    level = pl.coalesce(
        pl.when(cell.is_in(levels)).then(cell),
        level_key(cell).replace_strict(known["key"], known["cell"], default=None),
        pl.when(~level_key(cell).is_in(missing)).then(tidy(cell)),
    )
    return readings.by_cell(as_text(column), lambda cells: cells.select(level))


def from_sparse(table: SparseTable, lines: list[str], width: int) -> Scoring:
    """The rows of LIBSVM files, for a model with `width` features."""
    X, notes = table.X, []
    if X.shape[1] > width:
        notes.append(f"Features numbered above {width - 1} were not in the fit, and count for 0.")
    X.resize((len(lines), width))
    usable = np.isfinite(abs(X).sum(axis=1))
    fields = pl.Series(lines).str.replace(r"\s+", " ").str.splitn(" ", 2).struct.unnest()
    rows = Rows(fields, X[usable], pl.Series(usable))
    return Scoring(iter([rows]), len(lines), ["label", "features"], notes=notes)
