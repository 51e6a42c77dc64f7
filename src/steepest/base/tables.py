"""Rows of text as a table, for a terminal or a page. The first row is the heading."""

from collections.abc import Sequence
from html import escape

from rich.cells import cell_len

from .messages import printable

Rows = Sequence[Sequence[str]]


def text_table(rows: Rows, left: int = 1) -> str:
    """The first `left` columns are set to the left, and the others to the right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(place: int, cell: str) -> str:
        gap = " " * (widths[place] - cell_len(cell))
        return cell + gap if place < left else gap + cell

    lines = ("  ".join(padded(*entry) for entry in enumerate(row)) for row in rows)
    return "\n".join(line.rstrip() for line in lines)


def html_table(rows: Rows) -> str:
    """Each row's first cell is its heading."""
    head, *body = ([escape(printable(cell)) for cell in row] for row in rows)
    heading = "".join(f"<th>{cell}</th>" for cell in head)
    lines = (
        f'<tr><th style="text-align:left">{name}</th>'
        + "".join(f"<td>{cell}</td>" for cell in cells)
        + "</tr>"
        for name, *cells in body
    )
    return f"<table><thead><tr>{heading}</tr></thead><tbody>{''.join(lines)}</tbody></table>"
