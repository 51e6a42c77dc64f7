"""What an .xlsx file says about a sheet, beyond the values that calamine reads."""

import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.etree import ElementTree

import polars as pl

_CHUNK = 1 << 22
_REFERENCE = r"""\sr=["'][A-Z]{1,3}[0-9]{1,7}["']"""
_HIDDEN_ROW = r"""<(?:\w+:)?row\s[^>]*hidden=["'](?:1|true)[^>]*>"""
_FORMULA_CELL = r"<(?:\w+:)?c\s[^>]*>\s*<(?:\w+:)?f(?:\s[^>]*)?(?:/>|>[^<]*<[^>]*>)\s*<[^>]*>[^<]*"


@dataclass
class SheetFacts:
    """Rows and columns count from 1.

    Attributes:
        rows: The last row that the sheet mentions. Its declared size cannot be relied on.
        columns: The same for columns.
        hidden: The rows that are hidden or filtered out.
        uncalculated: The row and column of each formula that has no result.
    """

    rows: int = 0
    columns: int = 0
    hidden: list[int] = field(default_factory=list)
    uncalculated: list[tuple[int, int]] = field(default_factory=list)


def sheet_facts(archive: zipfile.ZipFile, name: str) -> SheetFacts:
    """Search a sheet's XML, which is too large to parse as a tree."""
    facts = SheetFacts()
    if "xl/workbook.xml" not in archive.namelist():
        return facts
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    # XlsxWriter stores 0 for every formula, and asks whoever opens the file to calculate them.
    stale = any(note.get("fullCalcOnLoad") in ("1", "true") for note in workbook.iter())
    zeros: list[tuple[int, int]] = []
    for xml in _chunks(archive, _member(archive, workbook, name)):
        rows, columns = _places(xml.str.extract_all(_REFERENCE)[0])
        facts.rows = max([facts.rows, *rows.top_k(1)])
        facts.columns = max([facts.columns, *columns.top_k(1)])
        hidden = xml.str.extract_all(_HIDDEN_ROW)[0].str.extract(r"""\sr=["']([0-9]{1,7})""")
        facts.hidden += hidden.cast(pl.Int64).drop_nulls().to_list()
        formulas = xml.str.extract_all(_FORMULA_CELL)[0]
        results = formulas.str.extract(r">([^>]*)$").str.strip_chars()
        empty = (results == "") & ~formulas.str.contains(r"""\st=["'](str|inlineStr)""")
        facts.uncalculated += zip(*_places(formulas.filter(empty)), strict=True)
        stale &= results.is_in(["", "0"]).all()
        zeros += zip(*_places(formulas.filter(results == "0")), strict=True) if stale else ()
    facts.uncalculated += zeros if stale else ()
    return facts


def _member(archive: zipfile.ZipFile, workbook: ElementTree.Element, name: str) -> str:
    """The path of a sheet in the archive."""
    sheet = next(sheet for sheet in workbook.iterfind(".//{*}sheet") if sheet.get("name") == name)
    link = next(value for attribute, value in sheet.items() if attribute.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(found.attrib["Target"] for found in links if found.get("Id") == link)
    return "xl/" + re.sub("^/?xl/", "", target)


def _chunks(archive: zipfile.ZipFile, member: str) -> Iterator[pl.Series]:
    """The text in pieces that end with a row."""
    rest = b""
    with archive.open(member) as stream:
        while chunk := stream.read(_CHUNK):
            whole, end, rest = (rest + chunk).rpartition(b"row>")
            yield pl.Series([(whole + end).decode("latin-1")])


def _places(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The rows and columns of cells, from their references like r="B7"."""
    parts = cells.str.extract_groups(r"""\sr=["']([A-Z]+)([0-9]{1,7})""").struct.unnest()
    letters, digits = parts.drop_nulls()
    numbers = {name: _column_number(name) for name in letters.unique()}
    return digits.cast(pl.Int64), letters.replace_strict(numbers, return_dtype=pl.Int64)


def _column_number(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**place for place, letter in enumerate(reversed(letters)))
