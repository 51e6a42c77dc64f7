"""Whether a file's decimal mark is the point or the comma."""

from collections.abc import Iterable, Sequence

from ...base.messages import quote
from .evidence import Evidence
from .readings import is_numeric

_CALLED = {".": "point", ",": "comma"}


class Marks:
    """A cell like 1,234 goes by its column, or else by its file, or else by the other files."""

    def __init__(self, columns: Iterable[Evidence], separators: Sequence[str | None]) -> None:
        self._separators = separators
        self._proven: list[set[str]] = [set() for _ in separators]
        for column in filter(is_numeric, columns):
            for file, seen in column.marks.items():
                self._proven[file] |= seen.keys() & _CALLED.keys()

    @property
    def usual(self) -> str:
        """The mark to write beside the first file's cells."""
        proven = self._proven[0]
        return "," if proven == {","} and self._separators[0] is not None else "."

    def of(self, column: Evidence) -> dict[int, str]:
        """The mark of a column in each file where it is written as text."""
        if column.decimal is None:
            return {file: self._settle(column, file) for file in column.marks}
        if wrong := column.examples.get(f"not {column.decimal}"):
            raise ValueError(
                f"{wrong.place}: {quote(wrong.cell)} in column {quote(column.name)} is no number"
                f" with a decimal {_CALLED[column.decimal]}, which --decimal asks for."
            )
        return dict.fromkeys(range(len(self._separators)), column.decimal)

    def _settle(self, column: Evidence, file: int) -> str:
        seen = column.marks[file]
        if "." in seen and "," in seen:
            raise ValueError(
                f"Column {quote(column.name)} mixes decimal marks: {seen['.']} and {seen[',']}."
                " Use one."
            )
        proven = seen.keys() & _CALLED.keys() or self._proven[file]
        # Other files say nothing where the separator shows that this one is of another make.
        proven = proven or set().union(
            *(
                marks
                for marks, separator in zip(self._proven, self._separators, strict=True)
                if separator == self._separators[file]
            )
        )
        if len(proven) == 1:
            return next(iter(proven))
        # 1.234 is a fraction, except beside 987, or among the semicolons of those who group so.
        separator = self._separators[file]
        suspect = proven or separator == ";" or (separator != "," and "whole" in seen)
        if doubt := seen.get("?,") or (seen.get("?.") if suspect else None):
            raise ValueError(
                f"{doubt.place}: {quote(doubt.cell)} in column {quote(column.name)} is ambiguous:"
                " it may have a decimal mark or a thousands separator. Say which decimal mark the"
                " file uses, with --decimal . or --decimal ,"
            )
        return "."
