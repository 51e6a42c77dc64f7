"""What the text of one cell can mean. Every format and every size of file goes by these rules."""

import re
from collections.abc import Sequence

import polars as pl

# Ends the text of a number that a workbook stores as a number, in a column that also has words.
# Its point is a decimal point, whatever the file's other cells use.
STORED = "\u2060"

TRUE = ("true", "yes", "t", "y", "wahr", "vrai")
FALSE = ("false", "no", "f", "n", "falsch", "faux")
_MISSING = (
    *("", "?", "-", "--", ".", "..", "...", "na", "n/a", "n.a.", "nan", "-nan", "nat", "null"),
    *("(null)", "<na>", "\\n", "missing", "#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!"),
    *("#name?", "#null!"),
)
# Missing among numbers, but a level like any other among words (garage: attached, none).
NOTHING = ("none", "nil")

_CURRENCY = r"(?:us|[acr]|hk|nz)?\p{Sc}|usd|eur|gbp|chf|jpy|cny|inr|cad|aud|kr\.?|zł|kč|元|円"
_UNIT = r"%|[mk]?g|lbs?|oz|[mck]?m[23]?|mi|ft|in|m?l|m?s|min|h|°[cf]?|kwh?|km/h|mph"
_DRESSED = (
    rf"^(?<open>\()?(?<sign>[+-])? ?(?<before>{_CURRENCY})? ?(?<inner>[-(])?"
    r"(?<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?)(?<power>e[+-]?[0-9]+)?"
    rf" ?(?<after>{_CURRENCY}|{_UNIT})?(?<close>[)-])?$"
)
_ZERO = r"^(\p{Sc}) ?-$|^- ?(\p{Sc})$"  # As a spreadsheet's accounting format shows it.
# Whole parts: plain, in threes, or in the Indian way (12,34,567).
_WITH_POINT = (
    r"^(?:[0-9]*|[1-9][0-9]{0,2}(?:[,' ][0-9]{3})+|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3})"
    r"(?:\.[0-9]*)?$"
)
_WITH_COMMA = r"^(?:[0-9]*|[1-9][0-9]{0,2}(?:[.' ][0-9]{3})+)(?:,[0-9]+)?$"

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?(?: ?[ap]m)?(?: ?(?:z|utc|[+-][0-9:]+))?"
_DAY = "|".join(
    (
        r"[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}",
        r"[0-9]{1,2}[-/.][0-9]{1,2}[-/.](?:[0-9]{2}){1,2}",
        r"[12][0-9]{3}[-/](?:0[1-9]|1[0-2])",
        rf"[0-9]{{1,2}}[-/. ]*{_MONTH}(?:[-/, ]*[0-9]{{2,4}})?",
        rf"{_MONTH}[- ][0-9]{{1,4}}(?:st|nd|rd|th)?(?:,? [0-9]{{4}})?",
        r"(?:[0-9]{2,4}年)?[0-9]{1,2}月[0-9]{1,2}日",
    )
)
_DATE = rf"^(?:(?:[a-z]{{3,9}}, )?(?:{_DAY})(?:,?[ t]{_CLOCK})?|{_CLOCK})$"

# Enough to tell a table's layout from its first lines. `describe` has the last word.
_NUMBER_LIKE = re.compile(
    r"[-+−($€£¥ ]*[.,]?\d(?:[\d.,'\xa0\u202f]*\d)?\.?(?:[eE][+-]?\d+)?[ %€)]*"
)


def looks_like_number(cell: str) -> bool:
    """A quick test for finding the separator and the header."""
    return _NUMBER_LIKE.fullmatch(cell.strip().removesuffix(STORED)) is not None


def looks_missing(cell: str) -> bool:
    """The same for the usual spellings of a missing value."""
    return cell.strip().lower() in _MISSING


def tidy(cell: pl.Expr) -> pl.Expr:
    """A cell without stray or invisible spaces."""
    visible = cell.str.replace_all("[\\x00\u200b\u2060\ufeff]", "").str.normalize("NFC")
    return visible.str.replace_all(r"\s+", " ").str.strip_chars()


def key(cell: pl.Expr) -> pl.Expr:
    """What is left of a cell without the differences that a reader would not notice."""
    return (
        tidy(cell.str.normalize("NFKC"))
        .str.to_lowercase()
        .str.replace_many(["’", "‘", "“", "”", "−", "–", "—", "ß"], [*"''\"\"---", "ss"])
    )


def level_key(cell: pl.Expr) -> pl.Expr:
    """Cells with the same key are one level. Exports write the code 12 as 12.0."""
    return key(cell).str.replace(r"^(-?[0-9]+)\.0$", "$1")


def missing_keys(spellings: str | Sequence[str] | None) -> list[str]:
    """The keys of the cells that count as missing."""
    if spellings is None:
        return list(_MISSING)
    spellings = [spellings] if isinstance(spellings, str) else spellings
    return pl.select(key(pl.lit(pl.Series(["", *spellings])))).to_series().to_list()


def as_text(column: pl.Series) -> pl.Series:
    """A typed column as the text that a person would write for it."""
    text = column.cast(pl.String)
    if column.dtype.is_float():
        return text.str.strip_suffix(".0").replace("NaN", None)
    return text


def describe(cells: pl.DataFrame, missing: list[str], hundredths: bool) -> pl.DataFrame:
    """Add what each text in the column "cell" can be read as.

    "sort" is missing, nothing, number, flag, date, link or word. A number has its "unit" and its
    value under each decimal mark, "." and ",", or null where that mark makes no sense of it.
    With `hundredths`, 45% is 0.45.
    """
    spelt, part = pl.col("key"), pl.col("parts").struct.field
    opened = (part("open") == "(") | (part("inner") == "(")
    minus = [part(name).fill_null("") == "-" for name in ("sign", "inner", "close")]
    negations = pl.sum_horizontal(opened.fill_null(False), *minus)
    sound = (negations <= 1) & (opened.fill_null(False) == (part("close").fill_null("") == ")"))
    # Shifting the exponent rounds once, so that 7.3% is the same double as 0.073.
    power = part("power").str.slice(1).cast(pl.Int32, strict=False)
    power = pl.when(part("power").is_null()).then(0).otherwise(power)
    power -= 2 * (part("after").fill_null("") == "%").cast(pl.Int32) * hundredths

    def value(pattern: str, grouping: str) -> pl.Expr:
        digits = part("digits").str.replace_all(grouping, "").str.replace(",", ".", literal=True)
        size = pl.format("{}e{}", digits, power).cast(pl.Float64, strict=False)
        signed = pl.when(negations == 1).then(-size).otherwise(size)
        infinite = pl.when(spelt.str.contains("^[+-]?inf(inity)?$")).then(float("inf"))
        return (
            pl.when(sound & part("digits").str.contains(pattern)).then(signed).otherwise(infinite)
        )

    point = value(_WITH_POINT, "[,' ]")
    stored = pl.col("cell").str.ends_with(STORED)
    comma = pl.when(stored).then(point).otherwise(value(_WITH_COMMA, "[.' ]"))
    sort = (
        pl.when(spelt.is_null() | spelt.is_in(missing))
        .then(pl.lit("missing"))
        .when(pl.col(".").is_not_null() | pl.col(",").is_not_null())
        .then(pl.lit("number"))
        .when(spelt.is_in(NOTHING))
        .then(pl.lit("nothing"))
        .when(spelt.is_in(TRUE + FALSE))
        .then(pl.lit("flag"))
        .when(spelt.str.contains(_DATE))
        .then(pl.lit("date"))
        .when(spelt.str.contains("^https?://"))
        .then(pl.lit("link"))
        .otherwise(pl.lit("word"))
    )
    unit = pl.concat_str(part("before"), part("after"), ignore_nulls=True)
    return (
        cells.lazy()
        .with_columns(key=key(pl.col("cell")))
        .with_columns(parts=spelt.str.replace(_ZERO, "${1}0${2}").str.extract_groups(_DRESSED))
        .with_columns(point.alias("."), comma.alias(","), unit=unit)
        .with_columns(sort=sort)
        .drop("parts")
        .collect()
    )


def is_currency(unit: str) -> bool:
    """Whether a number means the same with and without this unit."""
    return bool(unit and pl.Series([unit]).str.contains(f"^(?:{_CURRENCY})$").item())


def in_hundredths(column: str) -> bool:
    """45% is 0.45, as in a spreadsheet, unless the column's name says that it counts percent."""
    return not re.search("%|percent|pct", column, re.IGNORECASE)
