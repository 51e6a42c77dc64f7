"""Workbooks, through fastexcel."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from itertools import chain, starmap

import fastexcel
import polars as pl

from ...base.messages import listed, quote
from ..columns.cells import STORED, as_text, looks_like_number
from ..columns.names import Names
from ..options import Options
from .blocks import CellBlock, File, Hints, Reader, numbered
from .header import HEAD_ROWS, find_start
from .totals import split_off_totals

# A full sheet of a million rows and 40 columns unpacks to about 1.5 GB.
MAX_UNPACKED = 2_000_000_000
# The parser allots every cell between a sheet's corners, so two far cells can ask for 500 GB.
MAX_CELLS = 100_000_000
_SCAN_SIZE = 1 << 22
_REFERENCE = r"""\sr=["'][A-Z]{1,3}[0-9]{1,7}["']"""


def _check_size(file: File) -> None:
    with zipfile.ZipFile(file.path) as archive:
        members = archive.infolist()
        if not any(member.filename.startswith(("xl/", "content.xml")) for member in members):
            raise ValueError(f"{file.name} is a ZIP archive, not a workbook. Unpack it first.")
        if (size := sum(member.file_size for member in members)) > MAX_UNPACKED:
            raise ValueError(
                f"{file.name} unpacks to {size / 1e9:.1f} GB. The limit for a workbook is"
                f" {MAX_UNPACKED / 1e9:.0f} GB. Save the table as CSV or Parquet."
            )
        for member in members:
            if re.search(r"worksheets/[^/]*\.xml$", member.filename):
                rows, columns = _extent(archive, member)
                if rows * columns > MAX_CELLS:
                    raise ValueError(
                        f"{file.name} has a sheet that spans {rows:,} rows and {columns:,} columns."
                        f" The limit is {MAX_CELLS:,} cells. Clear the stray cells, or save the"
                        " table as CSV."
                    )


def _extent(archive: zipfile.ZipFile, sheet: zipfile.ZipInfo) -> tuple[int, int]:
    """The last row and column that a sheet mentions. Its declared size cannot be relied on."""
    rows = columns = 0
    with archive.open(sheet) as stream:
        while chunk := stream.read(_SCAN_SIZE):
            cells = pl.Series([chunk.decode("latin-1")]).str.extract_all(_REFERENCE)[0]
            numbers = cells.str.extract("([0-9]+)").cast(pl.Int64).to_list()
            letters = cells.str.extract("([A-Z]+)").unique().to_list()
            rows = max(rows, *numbers, 0)
            for name in letters:
                number = sum((ord(c) - 64) * 26**i for i, c in enumerate(reversed(name)))
                columns = max(columns, number)
    return rows, columns


def _load(book: fastexcel.ExcelReader, sheet: str, dtype: fastexcel.DType) -> pl.DataFrame:
    return book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype).to_polars()


class ExcelReader(Reader):
    """Reads one sheet, whole."""

    def __init__(self, file: File, options: Options) -> None:
        super().__init__(file)
        try:
            if file.starts_with(b"PK"):
                _check_size(file)
            book = fastexcel.read_excel(file.path.read_bytes())
            sheet, texts = self._choose_sheet(book, options.sheet)
            # Read as text, a number keeps nine decimals. Read as a number, the text 1.234 loses
            # its doubt. Read as a truth value, exactly the cells that are not text have one.
            numbers, truths = _load(book, sheet, "float"), _load(book, sheet, "boolean")
        except (fastexcel.FastExcelError, zipfile.BadZipFile, EOFError, zlib.error) as error:
            cause = str(error).partition("\n")[0]
            raise ValueError(
                f"{file.name} is truncated, damaged, locked by a password or no workbook: {cause}"
            ) from None
        filled = _filled(texts)
        head = filled.arg_true().head(HEAD_ROWS + (options.header_row or 0))
        rows = [(i + 1, [cell or "" for cell in texts.row(i)]) for i in head]
        line, header = find_start(rows, options, file.name, "row")
        if line != rows[0][0]:
            self.notes.append(f"The table in {file.name} starts at row {line}.")
        self.name_columns(header if options.header else [""] * len(header))
        skipped = line if options.header else line - 1
        columns = zip(texts[skipped:], numbers[skipped:], truths[skipped:], strict=True)
        frame = pl.DataFrame(dict(zip(self.names, starmap(_cells, columns), strict=True)))
        where = f"{file.name}, sheet {quote(sheet)}, row"
        block = CellBlock(frame, numbered(skipped + 1, frame.height), where)
        self._block = block.filter(filled[skipped:])

    def _choose_sheet(
        self, book: fastexcel.ExcelReader, wanted: str | int | None
    ) -> tuple[str, pl.DataFrame]:
        names = book.sheet_names
        if wanted is not None:
            try:
                names = [Names(names, "").find(wanted)]
            except ValueError:
                raise ValueError(
                    f"{self.file.name} has no sheet {wanted!r}. It has {listed(names)}."
                ) from None
        # The first sheet with a number on it: sheets of notes have none.
        chosen = None
        for name in names:
            texts = _load(book, name, "string")
            if texts.width and _filled(texts).any():
                head = texts.filter(_filled(texts)).head(HEAD_ROWS).fill_null("")
                if any(map(looks_like_number, chain.from_iterable(head.iter_rows()))):
                    chosen = name, texts
                    break
                chosen = chosen or (name, texts)
        if chosen is None:
            raise ValueError(f"{self.file.name} is empty: nothing is on {listed(names)}.")
        if len(names) > 1:
            self.notes.append(
                f"Read sheet {quote(chosen[0])} of {listed(names)}. --sheet chooses another."
            )
        return chosen

    def blocks(self, size: int, columns: list[str], hints: Hints) -> Iterator[CellBlock]:
        self.done = 1.0
        return split_off_totals(iter([self._block]))


def _filled(texts: pl.DataFrame) -> pl.Series:
    return texts.select(
        pl.any_horizontal(pl.all().str.strip_chars().fill_null("") != "")
    ).to_series()


def _cells(text: pl.Series, number: pl.Series, truth: pl.Series) -> pl.Series:
    """One column, with the exact value of each cell that is stored as a number."""
    stored = truth.is_not_null() & text.cast(pl.Float64, strict=False).is_not_null()
    if (stored | text.is_null()).all():
        return number.zip_with(stored, pl.Series([None], dtype=pl.Float64))
    # The parser adds a time to each date, and a date to each time.
    text = text.str.replace(r"^([0-9-]{10}) 00:00:00$|^1899-12-31 ([0-9:]{8})$", "${1}${2}")
    return (as_text(number) + STORED).zip_with(stored, text)
