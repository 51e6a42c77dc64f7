"""Finding where a table starts among the first rows of a text file or a sheet."""

from collections.abc import Sequence

from ...base.messages import listed
from ..columns.cells import looks_like_number, looks_missing
from ..options import Options

HEAD_ROWS = 200  # More than the title and notes that anyone puts above a table.

Row = tuple[int, list[str]]  # Its line or row number, and its cells.


def is_blank(cells: Sequence[str]) -> bool:
    """Whether a row holds nothing."""
    return not "".join(cells).strip()


def is_remark(cells: Sequence[str]) -> bool:
    """Whether a row starts like a comment or a Markdown fence."""
    first = cells[0].lstrip()
    return first.startswith(("#", "```")) and not looks_missing(first)


def find_start(rows: list[Row], options: Options, file: str, unit: str) -> Row:
    """The row of names or, without a header, the first row of data. No row may be blank."""
    if options.header_row is not None:
        for row in rows:
            if row[0] == options.header_row:
                return row
        raise ValueError(f"{file} has no names in {unit} {options.header_row}.")
    if not options.header:
        return next((row for row in rows if not is_remark(row[1])), rows[0])

    width = max(len(cells) for _, cells in rows)
    grid = [[cell.strip() for cell in cells] + [""] * (width - len(cells)) for _, cells in rows]
    body = grid[len(grid) // 2 :]
    filled, numeric = [], []
    for position, column in enumerate(zip(*body, strict=True)):
        values = [cell for cell in column if not looks_missing(cell)]
        if values:
            filled.append(position)
        if 2 * sum(map(looks_like_number, values)) > len(values):
            numeric.append(position)
    # A title stands in the first column, and an index has no name there, so it says nothing.
    telling = filled[1:] or filled

    def breadth(index: int) -> int:
        return sum(bool(grid[index][position]) for position in telling)

    def is_data(index: int) -> bool:
        cells = [grid[index][position] for position in numeric]
        values = [cell for cell in cells if not looks_missing(cell)]
        broad = 2 * breadth(index) > len(telling)
        return broad and bool(values) and all(map(looks_like_number, values))

    def merit(index: int) -> tuple[int, bool, bool]:
        # Where only the first column has values, only a header reaches beyond it.
        beyond = filled == [0] and not all(map(looks_missing, grid[index][1:]))
        return breadth(index), not is_remark(grid[index]), beyond

    data = next(filter(is_data, range(len(grid))), len(grid))
    # Of equals the first wins. If that is wrong, the real names are refused as stray words.
    best = max(range(data), key=merit, default=None)
    if best is None or (data < len(grid) and 2 * breadth(best) < len(telling)):
        line, cells = rows[data]
        message = (
            f"{file} seems to have no header: {unit} {line} holds {listed(cells, 4)}. Use"
            f" --no-header, or --header-row {line} if those are the names."
        )
        if best is not None:
            message += (
                f" If the names are in {unit} {rows[best][0]}, they are too few: numbers may have"
                " been split at their commas, which quotes or another --separator would prevent."
            )
        raise ValueError(message)
    return rows[best]
