"""Whether the rows of several pandas objects may be paired by position."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

from narwhals.dependencies import is_pandas_dataframe, is_pandas_series


def refuse_other_order(parts: Mapping[str, Any]) -> None:
    """Rows are paired by position, which is wrong where pandas indexes show another pairing."""
    indexes = {
        name: part.index
        for name, part in parts.items()
        if is_pandas_dataframe(part) or is_pandas_series(part)
    }
    for (first, ours), (second, theirs) in combinations(indexes.items(), 2):
        if len(ours) != len(theirs) or ours.nlevels != theirs.nlevels or ours.equals(theirs):
            continue
        # Equal labels may be held in types that `equals` tells apart.
        if theirs.isin(ours).all() and ours.isin(theirs).all() and list(ours) != list(theirs):
            raise ValueError(
                f"{second} is not aligned with {first}: their indexes hold the same labels in "
                f"another order. To pair the rows by label, pass {second}.loc[{first}.index]. To "
                f"pair them by position, pass {second}.to_numpy()."
            )
