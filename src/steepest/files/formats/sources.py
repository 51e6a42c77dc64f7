"""From what the user typed to files, and from a file to its reader."""

import glob
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from io import BufferedIOBase, IOBase
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import IO, Any, cast

from ..options import Options
from .blocks import File, Reader
from .parquet import ParquetReader
from .text import TextReader

Location = str | os.PathLike[str] | IO[bytes]
Locations = Location | Iterable[Location]


class Files:
    """The files to read, and a private folder for copies. Closing removes the folder.

    So does garbage collection, or the end of the program.
    """

    def __init__(self, sources: Locations) -> None:
        self._folder: TemporaryDirectory[str] | None = None
        self._copies = 0
        self.closed = False
        single = isinstance(sources, str | IOBase) or not isinstance(sources, Iterable)
        listed = [sources] if single else list(cast(Iterable[Location], sources))
        if not listed:
            raise ValueError("No file was given.")
        try:
            self.files = [file for source in listed for file in self._expand(source)]
            self._stamps = [_stamp(file) for file in self.files]
            seen: set[Path] = set()
            for file in self.files:
                if file.path in seen:
                    raise ValueError(f"{file.name} is given twice, so its rows would count twice.")
                seen.add(file.path)
        except BaseException:
            self.close()
            raise

    def _expand(self, source: Any) -> Iterator[File]:
        if source == "-":
            yield self._copy_of(sys.stdin.buffer, "standard input")
            return
        if isinstance(source, BufferedIOBase):
            yield self._copy_of(source, str(getattr(source, "name", "the stream")))
            return
        if not isinstance(source, str | os.PathLike):
            raise ValueError(f"Expected a path, a glob or a binary stream, not {type(source)}.")
        names = [os.path.expanduser(source)]
        if not os.path.lexists(names[0]) and set("*?[") & set(names[0]):
            names = sorted(filter(os.path.isfile, glob.glob(names[0], recursive=True)))
            if not names:
                raise ValueError(f"No file matches {source}.")
        for name in names:
            path = Path(name)
            if path.is_dir():
                raise ValueError(f"{name} is a folder. Name its files, as in {path / '*.csv'}.")
            if not path.exists():
                raise ValueError(f"{name} does not exist.")
            if path.is_file():
                yield File(path.resolve(), name)
            else:  # A pipe can be read only once.
                with path.open("rb") as stream:
                    yield self._copy_of(stream, name)

    def _copy_of(self, stream: Any, name: str) -> File:
        return File(self.keep(lambda copy: shutil.copyfileobj(stream, copy)), name)

    def keep(self, write: Callable[[IO[bytes]], object]) -> Path:
        """Write a temporary file that only this user can read."""
        try:
            self._folder = self._folder or TemporaryDirectory(prefix="steepest-")
            self._copies += 1
            path = Path(self._folder.name, str(self._copies))
            with path.open("wb") as copy:
                write(copy)
        except OSError as error:
            raise OSError(
                f"Cannot keep a temporary copy of the data in {gettempdir()}: {error}. Free some"
                " space there, or set TMPDIR to another folder."
            ) from None
        return path

    def check_unchanged(self, only: int | None = None) -> None:
        """Refuse to mix what was read before with what the files, or one of them, hold now."""
        if self.closed:
            raise ValueError("This scan has been closed. Call scan again.")
        for number in range(len(self.files)) if only is None else [only]:
            if _stamp(file := self.files[number]) != self._stamps[number]:
                raise ValueError(f"{file.name} changed while it was being read. Start again.")

    def close(self) -> None:
        """Remove the temporary copies."""
        self.closed = True
        if self._folder is not None:
            self._folder.cleanup()


def _stamp(file: File) -> tuple[int, int, int] | None:
    try:
        status = file.path.stat()
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ino


@contextmanager
def open_table(file: File, options: Options) -> Iterator[Reader]:
    """The reader for whatever format a file is in."""
    with ExitStack() as stack:
        if file.starts_with(b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            from .excel import ExcelReader

            yield ExcelReader(file, options)
        elif options.sheet is not None:
            raise ValueError(f"--sheet is for workbooks, and {file.name} is not one.")
        elif file.starts_with(b"PAR1\x15", b"PAR1PAR1") or file.path.suffix.lower() == ".parquet":
            if not options.header or options.header_row is not None:
                raise ValueError(f"{file.name} is Parquet, whose names stand in no header row.")
            yield ParquetReader(file)
        else:
            yield TextReader(file, options, stack)
