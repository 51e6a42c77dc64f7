"""One small table, and the forms in which people save it."""

import csv
import gzip
import io
from datetime import date, timedelta

import numpy as np
import openpyxl

ROWS = 40
_random = np.random.default_rng(0)
VALUES = {
    "region": _random.choice(["North", "South", "São Paulo"], ROWS).tolist(),
    "income": _random.uniform(500, 90_000, ROWS).round(2).tolist(),
    "share": _random.uniform(0, 1, ROWS).round(3).tolist(),
    "member": (_random.random(ROWS) < 0.5).tolist(),
    "change": _random.normal(size=ROWS).round(2).tolist(),
    "price": _random.integers(900, 2_000_000, ROWS).tolist(),
}
VALUES["change"][3] = VALUES["change"][9] = VALUES["region"][5] = None
NAMES = list(VALUES)
CLEAN = [NAMES, *map(list, zip(*VALUES.values(), strict=True))]


def cells(**spellings):
    """The table with each named column's values spelt by a function."""
    spell = [spellings.get(name, lambda value: value) for name in NAMES]
    body = (
        [None if value is None else f(value) for f, value in zip(spell, row, strict=True)]
        for row in CLEAN[1:]
    )
    return [NAMES, *body]


def _gaps(word):
    return [[word if cell is None else cell for cell in row] for row in CLEAN]


def _german(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


def _comma(value):
    return str(value).replace(".", ",")


DECIMAL_COMMAS = cells(income=_comma, share=_comma, change=_comma)
_DAYS = [date(2024, 1, 10) + timedelta(days) for days in range(ROWS)]
_SUMS = [sum(filter(None, VALUES[name])) for name in ("income", "share", "change", "price")]

#: Forms of the cells, which a text file and a workbook can both have.
GRIDS = {
    "clean": CLEAN,
    "title rows": [["Sales, by region"], ["Exported", "3 May 2024"], [], *CLEAN],
    "group names above": [["Who", None, None, None, "What", None], *CLEAN],
    "empty rows": [*CLEAN[:7], [], [None] * 6, *CLEAN[7:], [None] * 6, []],
    "empty columns": [[None, *row[:2], None, *row[2:], None] for row in CLEAN],
    "unnamed index": [[None, *NAMES], *([i, *row] for i, row in enumerate(CLEAN[1:]))],
    "index saved twice": [["Unnamed: 0", *NAMES], *([i, *r] for i, r in enumerate(CLEAN[1:]))],
    "spaces in names": [[f" {name}\xa0 " for name in NAMES], *CLEAN[1:]],
    "case of names": [[name.upper() for name in NAMES], *CLEAN[1:]],
    "spaces in cells": cells(region=" {} ".format, income="  {} ".format),
    "case of levels": [
        [row[0].upper(), *row[1:]] if row[0] and i % 7 == 1 else row for i, row in enumerate(CLEAN)
    ],
    "decomposed accents": cells(region=lambda level: level.replace("ã", "a\u0303")),
    "decimal commas": DECIMAL_COMMAS,
    "thousands commas": cells(income="{:,}".format, price="{:,}".format),
    "thousands points": cells(income=_german, price=_german, share=_comma, change=_comma),
    "thousands spaces": cells(price=lambda value: f"{value:,}".replace(",", "\u202f")),
    "thousands apostrophes": cells(price=lambda value: f"{value:,}".replace(",", "’")),
    "currency before": cells(income="${:,.2f}".format, price="£ {}".format),
    "currency after": cells(income="{} €".format),
    "percent": cells(share=lambda value: f"{100 * value:.1f}%"),
    "units": cells(price="{} kg".format),
    "bracketed negatives": cells(change=lambda v: f"({-v})" if v < 0 else v),
    "minus sign": cells(change=lambda value: str(value).replace("-", "−")),
    "exponents": cells(income="{:.8E}".format),
    **{f"missing as {word}": _gaps(word) for word in ("NA", "n/a", "NULL", "?", "#N/A", "NaN")},
    **{
        f"{yes} and {no}": cells(member={True: yes, False: no}.get)
        for yes, no in [("TRUE", "FALSE"), ("yes", "No"), ("Y", "N"), ("t", "f"), (1, 0)]
    },
    "row of totals": [*CLEAN, ["Total", *_SUMS[:2], None, *_SUMS[2:]]],
}
#: Forms with one more column, which a fit must leave out.
EXTRAS = {
    name: [[*row, cell] for row, cell in zip(CLEAN, column, strict=True)]
    for name, column in {
        "dates": ["day", *_DAYS],
        "day-first dates": ["day", *(f"{day:%d.%m.%Y}" for day in _DAYS)],
        "dates as serial numbers": ["Order date", *range(45301, 45301 + ROWS)],
        "names": ["customer", *(f"Customer {i}" for i in range(ROWS))],
        "numbered identifiers": ["order_id", *range(1000, 1000 + ROWS)],
        "a few remarks": ["remark", "late", "late", "paid", *[None] * (ROWS - 3)],
    }.items()
}


def text(grid, **dialect):
    stream = io.StringIO()
    csv.writer(stream, **{"lineterminator": "\n", **dialect}).writerows(grid)
    return stream.getvalue().encode()


def workbook(*grids):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for number, grid in enumerate(grids, 1):
        sheet = book.create_sheet(f"Sheet {number}")
        for row in grid:
            sheet.append(row)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def _aligned(grid, quote):
    rows = [[quote + c + quote if " " in c else c for c in map(str, row)] for row in grid]
    return "".join("".join(f"{cell:>14}" for cell in row) + "\n" for row in rows).encode()


#: Forms that only a text file has.
TEXTS = {
    "semicolons and decimal commas": text(DECIMAL_COMMAS, delimiter=";"),
    "tabs": text(CLEAN, delimiter="\t"),
    "bars": text(CLEAN, delimiter="|"),
    "aligned": _aligned(_gaps("NA"), ""),
    "aligned with quotes": _aligned(_gaps("NA"), '"'),
    "byte-order mark": b"\xef\xbb\xbf" + text(CLEAN),
    "Windows line ends": text(CLEAN, lineterminator="\r\n"),
    "old Mac line ends": text(CLEAN, lineterminator="\r"),
    "doubled line ends": text(CLEAN, lineterminator="\r\r\n"),
    "no last line end": text(CLEAN).rstrip(),
    "all quoted": text(CLEAN, quoting=csv.QUOTE_ALL),
    "space before quotes": text(CLEAN, quoting=csv.QUOTE_ALL).replace(b'","', b'", "'),
    "separator line": b"sep=;\n" + text(CLEAN, delimiter=";"),
    "comments": b"# made by a script\n" + text(CLEAN) + b"# the end\n",
    "R's row names": text(
        [NAMES, *([str(i), *row] for i, row in enumerate(_gaps("NA")[1:], 1))],
        delimiter=" ",
        quoting=csv.QUOTE_NONNUMERIC,
    ),
    "gzip": gzip.compress(text(GRIDS["title rows"])),
}


def files(grids):
    """(name, content) for each grid as text and as a workbook, and for each form of text."""
    return [
        *((f"{name} in text", text(grid)) for name, grid in grids.items()),
        *((f"{name} in a workbook", workbook(grid)) for name, grid in grids.items()),
        *TEXTS.items(),
    ]
