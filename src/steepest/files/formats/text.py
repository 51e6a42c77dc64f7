"""Delimited and space-aligned text.

Polars parses a block whose every line is one full row. It would pad a short row in silence and
cannot name a line, so any other block goes to the standard library's slower reader.
"""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import IO, Any

import numpy as np
import polars as pl

from ...base.messages import count, quote
from ..columns.cells import looks_like_number
from ..options import Options
from .blocks import CellBlock, File, Hints, Reader, numbered
from .header import HEAD_ROWS, Row, find_start, is_blank, is_remark
from .totals import split_off_totals

MAX_LINE = 16_000_000  # Characters. Stops a file with no line ends from filling the memory.
_HEAD_SIZE = 1_000_000  # Characters in which to look for the layout, beyond the first few lines.
_FEWEST_HEAD_LINES = 10
_PARSING_COPIES = 8  # Text takes several times its size while it is cut into cells.
_CHUNK = 1 << 16  # Characters decoded at once. They stay in the cache, which halves the cost.
# In order of preference. The last two stand for any gap, and for any gap but a single space.
_SEPARATORS = ("\t", ";", "|", ",", " ", "  ")
_GAPS = {" ": r"[ \t]+", "  ": r"[ \t]{2,}|\t"}


@contextmanager
def unpacked(file: File) -> Iterator[tuple[IO[bytes], Callable[[], float]]]:
    """A file's bytes, unpacked if need be, and a way to ask what share has been read."""
    with file.path.open("rb") as raw:
        size = max(file.path.stat().st_size, 1)
        stream: Any = gzip.open(raw) if file.starts_with(b"\x1f\x8b") else raw  # noqa: SIM115
        try:
            yield stream, lambda: raw.tell() / size
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{file.name} is truncated or damaged: {error}.") from None


class _Lines:
    """Hands out decoded text in whole lines, and counts them."""

    def __init__(self, stream: IO[bytes], name: str, encoding: str) -> None:
        # A byte that does not decode becomes a surrogate, so that `take` can tell its line.
        self._text = io.TextIOWrapper(stream, encoding, errors="surrogateescape")
        self._name, self._encoding = name, encoding
        self.count = 0

    def take(self, size: int = 0) -> bytes:
        """At least `size` characters and then the rest of the line, as UTF-8."""
        return b"".join(
            [self._take(min(_CHUNK, size - done)) for done in range(0, size + 1, _CHUNK)]
        )

    def _take(self, size: int) -> bytes:
        try:
            text, rest = self._text.read(size), self._text.readline(MAX_LINE)
        except UnicodeError as error:
            raise self._undecodable(f"after line {self.count} ({error})") from None
        if len(rest) == MAX_LINE:
            raise ValueError(f"{self._name} has a line longer than the limit of {MAX_LINE:,}.")
        text += rest
        if text and not text.endswith("\n"):
            text += "\n"
        if self.count == 0 and "\0" in text.partition("\n")[0].rstrip("\0"):
            raise ValueError(
                f"{self._name} is a binary file, not a table that can be read. If it is UTF-16"
                " text, say so with --encoding utf-16."
            )
        try:
            data = text.encode()
        except UnicodeEncodeError as error:
            line = self.count + 1 + text.count("\n", 0, error.start)
            byte = ord(text[error.start]) & 0xFF
            raise self._undecodable(f"at line {line} (byte 0x{byte:02X})") from None
        self.count += _occurrences(data, "\n")
        return data

    def _undecodable(self, where: str) -> ValueError:
        return ValueError(
            f"{self._name} is not {self._encoding} text {where}. Name its encoding with"
            " --encoding, such as cp1252, utf-16 or gb18030, unless it is a binary file."
        )


def _occurrences(data: bytes, character: str) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


def _close_gaps(data: bytes, separator: str) -> bytes:
    """Turn the gaps of aligned text into single separators."""
    if separator not in _GAPS:
        return data
    text = pl.Series([data.decode()]).str.replace_all(r"(?m)^[ \t]+|[ \t]+$", "")
    return str(text.str.replace_all(_GAPS[separator], _delimiter(separator)).item()).encode()


def _delimiter(separator: str) -> str:
    return "\t" if separator == "  " else separator


def _head_rows(head: bytes, separator: str) -> list[tuple[int, int, list[str]]]:
    """The first and last line, and the cells, of each row that holds something."""
    lines = io.StringIO(_close_gaps(head, separator).decode())
    reader = csv.reader(lines, delimiter=_delimiter(separator), skipinitialspace=True)
    rows, before = [], 0
    try:
        for cells in reader:
            if not is_blank(cells):
                rows.append((before + 1, reader.line_num, cells))
            before = reader.line_num
    except csv.Error:  # The wrong separator, or a fault that reading the rows will report.
        pass
    return rows


def _usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """The commonest number of cells in the lower half, which has no titles; and its count."""
    widths = [len(cells) for cells in rows]
    lower = Counter(widths[len(widths) // 2 :])
    width = max(lower, key=lambda width: (lower[width], widths.count(width), width), default=0)
    return width, widths.count(width)


def _find_separator(head: bytes) -> str:
    """The separator that gives the most rows of one width and then the most numbers."""

    def merit(separator: str) -> tuple[int, float]:
        rows = [cells for *_, cells in _head_rows(head, separator)]
        rows = [cells for cells in rows if not is_remark(cells)] or rows
        width, agreeing = _usual_width(rows)
        if width < 2 or max(map(len, rows[: len(rows) // 2 + 1])) < 2:
            return 0, 0.0
        sample = list(chain.from_iterable(rows[-_FEWEST_HEAD_LINES:]))
        return agreeing, sum(map(looks_like_number, sample)) / len(sample)

    present = [separator for separator in _SEPARATORS if separator.encode() in head]
    # Where nothing separates, the table has one column, and a tab leaves its cells whole.
    return max(["\t", *present], key=merit)


class TextReader(Reader):
    """Reads a text file from its start to its end, once."""

    def __init__(self, file: File, options: Options, stack: ExitStack) -> None:
        super().__init__(file)
        stream, self._share = stack.enter_context(unpacked(file))
        self._lines = _Lines(stream, file.name, options.encoding)
        lines = self._read_head(options.header_row or 0)
        head = b"".join(lines)
        self._separator = options.separator or _find_separator(head)
        self.separator = _delimiter(self._separator)
        found = _head_rows(head, self._separator)
        if not found:
            raise ValueError(f"{file.name} is empty, or has no row that can be read.")
        rows: list[Row] = [(first, cells) for first, _, cells in found]
        line, header = start = find_start(rows, options, file.name, "line")
        above = rows.index(start)
        if above:
            self.notes.append(f"The table in {file.name} starts at line {line}.")
        self._skipped = found[above][1] if options.header else line - 1
        self._head = b"".join(lines[self._skipped :])
        body = [cells for first, cells in rows if first > self._skipped]
        if options.header:
            header = self._complete(header, body)
        else:
            header = [""] * max(_usual_width(body)[0], 1)
        # Separators at the end of the header that the rows lack open no columns.
        while len(header) > max(_usual_width(body)[0], 1) and not header[-1].strip():
            header = header[:-1]
        self.name_columns(header)

    def _read_head(self, skip: int) -> list[bytes]:
        lines: list[bytes] = []
        size = filled = 0
        while filled < HEAD_ROWS and (size < _HEAD_SIZE or filled < _FEWEST_HEAD_LINES):
            if not (line := self._lines.take()):
                break
            if not lines and line.startswith(mark := "\ufeff".encode()):
                line, self.has_mark = line.removeprefix(mark), True
            lines.append(line)
            if len(lines) > skip:
                size += len(line)
                filled += bool(line.strip()) or size > _HEAD_SIZE
        return lines

    def _complete(self, header: list[str], body: list[list[str]]) -> list[str]:
        """Repair the headers that NumPy and R write."""
        width = _usual_width(body)[0]
        if re.match("# (?!of )", header[0]) or (header[0] == "#" and len(header) > width):
            header = [name for name in [header[0][1:].strip()] if name] + header[1:]
        if len(header) == width - 1 and any(cells[-1].strip() for cells in body):
            # R gives its row names no heading. A cell split at a comma or a space looks the same.
            labels = [cells[0] for cells in body]
            counted = self.separator != "," and all(map(str.isdecimal, labels))
            if len(set(labels)) == len(body) and (counted or self._head.startswith(b'"')):
                return ["", *header]
        return header

    def blocks(self, size: int, columns: list[str], hints: Hints) -> Iterator[CellBlock]:
        return split_off_totals(self._blocks(size // _PARSING_COPIES, hints))

    def _blocks(self, size: int, hints: Hints) -> Iterator[CellBlock]:
        before, data = self._skipped, self._head or self._lines.take(size)
        while data:
            data = _close_gaps(data, self._separator)
            rows = self._lines.count - before
            frame = self._parse_regular(data, rows, hints)
            if frame is None and hints:
                frame = self._parse_regular(data, rows, {})
            if frame is None:
                frame, lines = self._parse_irregular(data, rows, before)
            else:
                lines = numbered(before + 1, rows)
            self.done = self._share()
            yield CellBlock(frame, lines, f"{self.file.name}, line")
            before, data = self._lines.count, self._lines.take(size)

    def _parse_regular(self, data: bytes, rows: int, hints: Hints) -> pl.DataFrame | None:
        separator = _delimiter(self._separator)
        if b'"' in data and (_occurrences(data, '"') % 2 or self._pads_quotes(data)):
            return None
        schema = {name: hints.get(name, pl.String) for name in self.names}
        try:
            frame = pl.read_csv(data, has_header=False, separator=separator, schema=schema)
        except pl.exceptions.PolarsError:
            return None
        if frame.height != rows:
            return None
        frame = frame.rechunk()  # Now, while it is in the cache, and not in every pass.
        last = frame.to_series(-1)
        if not last.has_nulls() and (
            last.dtype != pl.String or last.str.strip_chars().ne("").all()
        ):
            return frame
        texts = [column for column in frame if column.dtype == pl.String]
        quoted = sum(
            int(column.str.count_matches(separator, literal=True).sum()) for column in texts
        )
        if _occurrences(data, separator) - quoted != rows * (frame.width - 1):
            return None
        empty = pl.all().cast(pl.String).str.strip_chars().fill_null("") == ""
        doubtful = frame.filter(last.cast(pl.String).str.strip_chars().fill_null("") == "")
        return None if doubtful.select(pl.all_horizontal(empty).any()).item() else frame

    def _pads_quotes(self, data: bytes) -> bool:
        """Polars takes a quote after a space for part of the cell."""
        if self.separator == " " or b' "' not in data:
            return False
        return (
            re.search(rf'(?m)(^|{re.escape(self.separator or "")}) +"'.encode(), data) is not None
        )

    def _parse_irregular(
        self, data: bytes, size: int, before: int
    ) -> tuple[pl.DataFrame, pl.Series]:
        separator, width = _delimiter(self._separator), len(self.names)
        # A quoted cell may run on past the end of the block.
        further = (_close_gaps(line, self._separator) for line in iter(self._lines.take, b""))
        lines: Iterator[str] = map(bytes.decode, chain(io.BytesIO(data), further))
        if separator != " " and b'" ' in data:
            padding = re.compile(rf'(?<=[^"]") +(?={re.escape(separator)}|$)')
            lines = (padding.sub("", line) for line in lines)
        padded = self._pads_quotes(data)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=True)
        rows, numbers = [], []
        while reader.line_num < size:
            line = before + reader.line_num + 1
            try:
                cells = next(reader)
            except csv.Error as error:
                raise ValueError(
                    f"{self.file.name}, line {line}: a quote is misplaced or never closed, or the"
                    f" file is truncated ({error})."
                ) from None
            if is_blank(cells) and not width == len(cells) == 1:
                continue
            if len(cells) < width or not is_blank(cells[width:]):
                if is_remark(cells):
                    continue
                raise ValueError(
                    f"{self.file.name}, line {line} has {count(len(cells), 'cell')} where the"
                    f" table has {width} columns: {quote(separator.join(cells))}. The file is"
                    " ragged or truncated. If its layout was mistaken, give --separator or"
                    " --header-row."
                )
            rows.append(cells[:width])
            numbers.append(line)
        frame = pl.DataFrame(rows, dict.fromkeys(self.names, pl.String), orient="row")
        return frame.select(pl.all().replace("", None)), pl.Series(numbers, dtype=pl.Int64)
