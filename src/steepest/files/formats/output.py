"""Writing rows with their predictions, as text, Parquet or a workbook."""

import csv
import gzip
import io
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from ...data.atomic import replacing
from ..columns.cells import STORED, as_text, describe, looks_like_number, missing_keys
from ..columns.readings import by_cell

_SHEET_ROWS, _SHEET_COLUMNS, _CELL_TEXT = 1_048_576, 16_384, 32_767  # Excel's limits.
_FORMULA = r"^\s*[-+=@]"
# Numbers that a sheet shows as they were written: no leading zero, at most 15 digits.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")


@dataclass(frozen=True)
class Dialect:
    """How to write text. `mark` starts it with the byte-order mark by which Excel knows UTF-8."""

    separator: str = ","
    decimal: str = "."
    mark: bool = False


def check_table_path(path: Path) -> None:
    """Refuse a name that promises a format which is not written."""
    if path.suffix.lower() in (".xls", ".xlsm", ".xlsb", ".ods", ".json", ".zip"):
        raise ValueError(f"Cannot write {path}: end the name in .csv, .tsv, .parquet or .xlsx.")


def write_table(
    path: Path, header: list[str], frames: Iterable[pl.DataFrame], dialect: Dialect
) -> None:
    """Write a file, whole or not at all, in the format that its name asks for."""
    kinds = [suffix.lower() for suffix in path.suffixes[-2:]] or [""]
    with replacing(path) as draft:
        try:
            if kinds[-1] == ".parquet":
                _write_parquet(draft, frames)
            elif kinds[-1] == ".xlsx":
                _write_workbook(draft, header, frames, dialect.decimal)
            else:
                if ".tsv" in kinds:
                    dialect = replace(dialect, separator="\t")
                opener: Any = gzip.open if kinds[-1] == ".gz" else open
                with opener(draft, "wt", encoding="utf-8", newline="") as stream:
                    write_text(stream.write, header, frames, dialect)
        except OSError as error:
            raise OSError(f"Cannot write {path}: {error.strerror or error}.") from None


def write_text(
    write: Callable[[str], object],
    header: list[str],
    frames: Iterable[pl.DataFrame],
    dialect: Dialect,
) -> None:
    """Delimited text, in which no cell is a formula to a spreadsheet."""
    line = io.StringIO()
    names = _defused(pl.Series(header))
    csv.writer(line, delimiter=dialect.separator, lineterminator="\n").writerow(names)
    start = "\ufeff" * dialect.mark + line.getvalue()
    for frame in frames:
        cells = pl.DataFrame([_written(column, dialect.decimal) for column in frame])
        write(start + cells.write_csv(include_header=False, separator=dialect.separator))
        start = ""


def _written(column: pl.Series, decimal: str) -> pl.Series:
    if column.dtype.is_numeric():
        return as_text(column).str.replace(".", decimal, literal=True)
    return _defused(_as_words(column).str.strip_suffix(STORED))


def _as_words(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration, pl.Object):
        cells = [None if cell is None else str(cell) for cell in column.to_list()]
        return pl.Series(column.name, cells, pl.String)
    return column.cast(pl.String)


def _defused(text: pl.Series) -> pl.Series:
    """Put an apostrophe before what a spreadsheet would run. -5 and +3% stay as they are."""
    risky = text.str.contains(_FORMULA) & text.cast(pl.Float64, strict=False).is_null()
    if not risky.any():
        return text

    def guard(cells: pl.DataFrame) -> pl.DataFrame:
        harmless = pl.col("sort").is_in(["number", "missing"]) | (pl.col("key") == "+")
        guarded = pl.when(harmless).then("cell").otherwise("'" + pl.col("cell"))
        return describe(cells, missing_keys(None), hundredths=False).select(guarded)

    return text.clone().scatter(risky.arg_true(), by_cell(text.filter(risky), guard))


def _write_parquet(path: Path, frames: Iterable[pl.DataFrame]) -> None:
    """Blocks wait in the draft's private folder, so that only one is in memory."""
    parts = []
    for number, frame in enumerate(frames):
        packed = io.BytesIO()
        frame.with_columns(pl.col(pl.String).str.strip_suffix(STORED)).write_ipc(packed)
        (part := path.with_name(f"{number}.arrow")).write_bytes(packed.getbuffer())
        parts.append(pl.scan_ipc(part, glob=False))
    try:
        pl.concat(parts, how="vertical_relaxed").sink_parquet(path)
    except pl.exceptions.PolarsError as error:
        raise OSError(str(error).partition("\n")[0]) from None


def _write_workbook(
    path: Path, header: list[str], frames: Iterable[pl.DataFrame], decimal: str
) -> None:
    from xlsxwriter import Workbook  # type: ignore[import-untyped]
    from xlsxwriter.exceptions import FileCreateError  # type: ignore[import-untyped]

    book = Workbook(path, {"constant_memory": True, "tmpdir": path.parent, "use_zip64": True})
    sheet = book.add_worksheet()
    typed = (
        pl.DataFrame([c if c.dtype.is_numeric() else _as_words(c) for c in frame])
        for frame in frames
    )
    try:
        for row, cells in enumerate(chain([header], (r for f in typed for r in f.iter_rows()))):
            if row == _SHEET_ROWS or len(cells) > _SHEET_COLUMNS:
                raise ValueError("These rows do not fit on a sheet. Write .csv or .parquet.")
            for column, cell in enumerate(cells):
                value = _sheet_value(cell, decimal) if row else cell
                if isinstance(value, str):
                    if len(value) > _CELL_TEXT:
                        raise ValueError("A cell is too long for a sheet. Write .csv or .parquet.")
                    sheet.write_string(row, column, value)
                elif value is not None:
                    sheet.write_number(row, column, value)
    finally:
        try:
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None


def _sheet_value(cell: Any, decimal: str) -> Any:
    """A number where that loses nothing, and otherwise text."""
    if not isinstance(cell, str):
        exact = cell is None or (math.isfinite(cell) and not (type(cell) is int and cell > 10**15))
        return cell if exact else str(cell)
    if cell.endswith(STORED) and looks_like_number(cell):
        return float(cell[:-1])
    plain = cell.translate({ord("."): ",", ord(","): "."}) if decimal == "," else cell
    return float(plain) if _PLAIN_NUMBER.fullmatch(plain) else cell
