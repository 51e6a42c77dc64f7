"""`steepest predict`: a saved model's predictions beside the rows of a file."""

from pathlib import Path
from typing import Annotated

import typer

from .. import reading


def register(app: typer.Typer) -> None:
    app.command()(predict)


def predict(
    model: Annotated[Path, typer.Argument(help="A model that steepest fit --save wrote.")],
    files: Annotated[list[str], typer.Argument(help="Files, a folder, a glob, or - for a pipe.")],
    out: Annotated[
        Path | None,
        typer.Option(help="Write .csv, .tsv, .parquet or .xlsx.", rich_help_panel="Output"),
    ] = None,
    interval: Annotated[
        float | None,
        typer.Option(help="Add intervals at this level, like 0.95.", rich_help_panel="Output"),
    ] = None,
    json: reading.Json = False,
    no_header: reading.NoHeader = False,
    header_row: reading.HeaderRow = None,
    sheet: reading.Sheet = None,
    encoding: reading.Encoding = "utf-8",
    separator: reading.Separator = None,
    decimal: reading.DecimalMark = None,
    missing: reading.Missing = None,
    keep_totals: reading.KeepTotals = False,
    memory: reading.Budget = None,
) -> None:
    """Add a model's predictions to every row of a table."""
    from ...files.options import Options
    from . import run

    if json and out:
        raise ValueError("--json prints the predictions and --out writes them. Choose one.")
    if interval is not None and not 0 < interval < 1:
        raise ValueError(f"--interval takes a level between 0 and 1, like 0.95, not {interval:g}.")
    options = Options(
        header=not no_header,
        header_row=header_row,
        sheet=sheet,
        encoding=encoding,
        separator=separator,
        decimal=decimal,
        missing=missing,
        keep_totals=keep_totals,
    )
    run.run(model, files, options, memory, out, json, interval)
