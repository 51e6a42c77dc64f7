"""Whether a file's decimal mark is the point or the comma."""

from collections.abc import Iterable, Sequence

from ...base.messages import quote
from ...base.options import option
from ...data.rule import ReadingRule
from .evidence import Evidence

_CALLED = {".": "point", ",": "comma"}


class Marks:
    """A cell like 1,234 goes by its column, or else by its file, or else by files of its make.

    Files are of one make if they have the same separator. A model's own table counts among them.
    """

    def __init__(
        self, columns: Iterable[Evidence], separators: Sequence[str | None], rule: ReadingRule
    ) -> None:
        self._separators = separators
        self._in_file: list[set[str]] = [set() for _ in separators]
        self._in_make: dict[str | None, set[str]] = {separator: set() for separator in separators}
        if rule.decimal:
            self._in_make[rule.separator] = {rule.decimal}
        for column in columns:
            for file, seen in column.marks.items() if column.is_numeric else ():
                proven = seen.keys() & _CALLED.keys()
                self._in_file[file] |= proven
                self._in_make[separators[file]] |= proven

    @property
    def usual(self) -> str | None:
        """The mark of the first file, if it has just one."""
        proven = self._in_file[0] or self._in_make[self._separators[0]]
        return next(iter(proven)) if len(proven) == 1 else None

    def of(self, column: Evidence) -> dict[int, str]:
        """The mark of a column in each file where it is written as text."""
        if column.decimal is None:
            return {file: self._settle(column, file) for file in column.marks}
        if wrong := column.examples.get(f"not {column.decimal}"):
            raise ValueError(
                f"{wrong.place}: {quote(wrong.cell)} in column {quote(column.name)} is no number"
                f" with a decimal {_CALLED[column.decimal]}, which {option('decimal')} asks for."
            )
        return dict.fromkeys(range(len(self._separators)), column.decimal)

    def _settle(self, column: Evidence, file: int) -> str:
        seen = column.marks[file]
        if "." in seen and "," in seen:
            raise ValueError(
                f"Column {quote(column.name)} mixes decimal marks: {seen['.']} and {seen[',']}."
                " Use one."
            )
        separator = self._separators[file]
        proven = seen.keys() & _CALLED.keys() or self._in_file[file] or self._in_make[separator]
        if len(proven) == 1:
            return next(iter(proven))
        # 1.234 is a fraction, except beside 987, or among the semicolons of those who group so.
        suspect = proven or separator == ";" or (separator != "," and "whole" in seen)
        if doubt := seen.get("?,") or (seen.get("?.") if suspect else None):
            raise ValueError(
                f"{doubt.place}: {quote(doubt.cell)} in column {quote(column.name)} is ambiguous:"
                " it may have a decimal mark or a thousands separator. Say which decimal mark the"
                f" file uses, with {option('decimal', '.')} or {option('decimal', ',')}"
            )
        return "."
