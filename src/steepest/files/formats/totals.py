"""Rows of totals under a table, which would otherwise pass for its largest observations."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import polars as pl

from ..columns.cells import looks_like_number, looks_missing
from .blocks import CellBlock

_LABEL = re.compile(
    r"(grand |sub)?(totals?|sum|summe|gesamt|totale|totaal|average|mean|合计|总计|合計)\W*",
    re.IGNORECASE,
)
_SUBTOTAL = re.compile(r"\b(sub)?total$", re.IGNORECASE)
_FEWEST_SUMMED = 5  # With fewer rows, the last is too often their sum by chance.


def split_off_totals(blocks: Iterator[CellBlock]) -> Iterator[CellBlock]:
    """Pass on the blocks that have rows, with closing rows like "Total" as a block of their own."""
    last = None
    for block in blocks:
        if block.frame.height:
            if last is not None:
                yield last
            last = block
    if last is None:
        return
    end = last.frame.height
    while end and _is_labelled(last.frame, end - 1):
        end -= 1
    if end:
        yield replace(last, frame=last.frame[:end], lines=last.lines[:end])
    if end < last.frame.height:
        yield replace(last, frame=last.frame[end:], lines=last.lines[end:], is_total=True)


def find_subtotal(levels: Iterable[str]) -> str | None:
    """A level like "North Total", whose rows may be sums of others."""
    return next((level for level in levels if _SUBTOTAL.search(level)), None)


def _is_labelled(frame: pl.DataFrame, row: int) -> bool:
    words = [
        (name, cell)
        for name, cell in frame.row(row, named=True).items()
        if isinstance(cell, str) and not looks_missing(cell) and not looks_like_number(cell)
    ]
    if len(words) != 1 or not _LABEL.fullmatch(words[0][1].strip()):
        return False
    name, label = words[0]
    return (frame[name] == label).sum() == 1  # A label that recurs is a level.


def refuse_sums(blocks: list[CellBlock]) -> None:
    """Stop at a file whose last row has the sums of the columns, under no label that we know."""
    last, summed = blocks[-1], 0
    for name in last.frame.columns:
        parts = [block.frame[name] for block in blocks]
        if any(part.dtype != pl.Float64 for part in parts) or parts[-1][-1] is None:
            continue
        above, total = pl.concat(parts)[:-1], parts[-1][-1]
        if not math.isclose(above.sum(), total, rel_tol=1e-6):
            return
        summed += (above != 0).sum() >= _FEWEST_SUMMED and total != 0
    if summed:
        raise ValueError(
            f"{last.place(-1)} holds the sums of the rows above it. Remove it, or label it Total."
        )
