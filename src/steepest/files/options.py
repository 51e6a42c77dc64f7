"""How to read a table, where the file itself does not say."""

import codecs
import io
from collections.abc import Sequence
from dataclasses import dataclass

from ..base.checks import one_of, whole_number

ColumnChoice = str | int | Sequence[str | int]

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True)
class Options:
    """The keyword arguments of `read_table` and `scan`. Columns go by name, or by number from 1.

    Attributes:
        columns: The only columns to read.
        drop: ColumnChoice not to read.
        categorical: ColumnChoice to take as categories, whatever they hold.
        header: False if no row holds names. The columns are then `column_1`, `column_2`, ...
        header_row: The line or row of the names, from 1. Found by itself if None.
        sheet: A workbook's sheet, by name or by number from 1.
        encoding: The encoding of a text file.
        separator: One character, "tab" or "space". Found by itself if None.
        decimal: The decimal mark, "." or ",". Found by itself if None.
        missing: The spellings of a missing value, in place of the usual ones.
    """

    columns: ColumnChoice | None = None
    drop: ColumnChoice = ()
    categorical: ColumnChoice = ()
    header: bool = True
    header_row: int | None = None
    sheet: str | int | None = None
    encoding: str = "utf-8"
    separator: str | None = None
    decimal: str | None = None
    missing: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        try:
            io.TextIOWrapper(io.BytesIO(), codecs.lookup(self.encoding).name)
        except LookupError:
            raise ValueError(
                f"Unknown encoding {self.encoding!r}. Common ones are utf-8, cp1252, utf-16 and"
                " gb18030."
            ) from None
        if self.decimal is not None:
            one_of("decimal mark", self.decimal, (".", ","))
        if self.header_row is not None:
            whole_number("--header-row", self.header_row)
            if not self.header:
                raise ValueError("--header-row and --no-header contradict each other.")
        if self.separator is not None:
            separator = _SEPARATOR_NAMES.get(self.separator, self.separator)
            if len(separator.encode()) != 1 or separator in '"\r\n':
                raise ValueError(
                    f"--separator takes one ASCII character, 'tab' or 'space', not {separator!r}."
                )
            object.__setattr__(self, "separator", separator)
