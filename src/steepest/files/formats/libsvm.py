"""LIBSVM files, through scikit-learn."""

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..options import Options
from .blocks import File
from .text import unpacked

MAX_FEATURES = 60_000_000  # The widest set in the LIBSVM collection has 55 million.
_HEAD_SIZE = 1 << 16
_LABEL = rb"[+-]?[0-9.][0-9.eE+-]*"
_ROW = re.compile(_LABEL + rb"(\s+qid:[0-9]+)?\s+[0-9]+:[^\s:]+(\s+[0-9]+:|\s*$)")
_MARK = "\ufeff".encode()


class SparseTable(NamedTuple):
    """A LIBSVM file: a CSR matrix whose column j is the feature of index j, and the labels."""

    X: Any
    y: NDArray[np.float64]


def is_libsvm(file: File) -> bool:
    """Whether the first row with features is like `1 3:0.5 7:2`."""
    with unpacked(file) as (stream, _):
        head = stream.read(_HEAD_SIZE).removeprefix(_MARK)
    for line in head.splitlines():
        row = line.partition(b"#")[0].strip()
        if row and not re.fullmatch(_LABEL, row):
            return _ROW.match(row) is not None
    return False


class _Counted:
    """The lines of a file, counted so that a fault in one can be placed."""

    def __init__(self, stream: Any) -> None:
        self._stream, self.line = stream, 0

    def read(self) -> None:
        """scikit-learn tells a file from a path by this name, and then only iterates."""

    def __iter__(self) -> Any:
        for chunk in self._stream:
            for line in chunk.splitlines():  # Old Mac line ends are not split by a binary file.
                self.line += 1
                yield line.removeprefix(_MARK)


def libsvm_lines(files: list[File]) -> list[str]:
    """The text of each row."""
    lines = []
    for file in files:
        with unpacked(file) as (stream, _):
            rows = (line for line in _Counted(stream) if line.partition(b"#")[0].strip())
            lines += [row.strip().decode(errors="replace") for row in rows]
    return lines


def read_libsvm(files: list[File], options: Options) -> SparseTable:
    """The rows of all files, as one matrix."""
    from scipy import sparse
    from sklearn.datasets import load_svmlight_file

    if options not in (Options(), Options(header=False)):
        raise ValueError(
            f"{files[0].name} is a LIBSVM file: a label and then numbered features. Options that"
            " choose columns or say how to read cells do not apply to it."
        )
    tables = []
    for file in files:
        with unpacked(file) as (stream, _):
            lines = _Counted(stream)
            try:
                # Left to guess, it would shift the columns of a file that happens to use no 0.
                X, y = load_svmlight_file(lines, zero_based=True)
            except (ValueError, OverflowError) as error:
                raise ValueError(
                    f"{file.name}, line {lines.line} is not valid LIBSVM: {error}."
                ) from None
        if X.shape[1] > MAX_FEATURES:
            raise ValueError(
                f"{file.name} has a feature numbered {X.shape[1] - 1:,}. The limit is"
                f" {MAX_FEATURES:,}."
            )
        tables.append(SparseTable(sparse.csr_array(X), y))
    width = max(table.X.shape[1] for table in tables)
    for table in tables:
        table.X.resize((len(table.y), width))
    X = sparse.vstack([table.X for table in tables], format="csr")
    return SparseTable(X, np.concatenate([table.y for table in tables]))
