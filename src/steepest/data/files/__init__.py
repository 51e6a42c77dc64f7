"""Tables as people save them: delimited text, Parquet, workbooks and LIBSVM.

A reader cuts a file into blocks. A survey takes in every block's cells, and then settles how each
column is read. A small file is a scan whose blocks are all held, so there is one set of rules.
"""

import math
from contextlib import closing
from typing import Any

import polars as pl

from ...descent.result import warn
from .libsvm import SparseTable, is_libsvm, read_libsvm
from .memory import budget
from .options import Options
from .sources import Files, Sources
from .survey import Plan, Survey
from .table import Scan

__all__ = ["Scan", "SparseTable", "read_table", "scan"]


def read_table(source: Sources, **options: Any) -> pl.DataFrame | SparseTable:
    """Read a table into a Polars frame, or a LIBSVM file into `(X, y)`.

    Numbers come as Int64 or Float64, true and false as Boolean, categories as Enum, and
    identifiers and written dates as String. Missing cells are null. Empty rows, empty columns
    without a name, an unnamed index and a closing row of totals are left out.

    Args:
        source: A path, a glob, a list of those, or "-" for standard input.
        **options: columns, drop, categorical, header, header_row, sheet, encoding, separator,
            decimal and missing; see `steepest.data.files.options.Options`.
    """
    settings = Options(**options)
    with closing(Files(source)) as files:
        if is_libsvm(files.files[0]):
            return read_libsvm(files.files, settings)
        return _table(Survey(files, settings, Plan(budget(None), hold=math.inf))).collect()


def scan(source: Sources, *, memory: int | str | None = None, **options: Any) -> Scan:
    """Open files that need not fit in memory, for `model.fit(scan, "target")`.

    It reads them once now, to settle types and levels by the rules of `read_table`.

    Args:
        source: A path, a glob or a list of those. Columns are matched by name.
        memory: The budget, in bytes or like "500MB". By default, half of the machine's memory
            or of the container's limit.
        **options: As for `read_table`.
    """
    settings, plan, files = Options(**options), Plan(budget(memory)), Files(source)
    try:
        if is_libsvm(files.files[0]):
            raise ValueError(f"{files.files[0].name} is a LIBSVM file. Use read_table for it.")
        return _table(Survey(files, settings, plan))
    except BaseException:
        files.close()
        raise


def _table(survey: Survey) -> Scan:
    for place in survey.totals:
        warn(f"Left out the row of totals at {place}.")
    return Scan(survey, [survey.reading(name) for name in survey.data_columns()[0]])
