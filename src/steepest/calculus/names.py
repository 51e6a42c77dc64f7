"""The names of variables: which spellings are the same, and their order."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from ..base.messages import listed


def canonical(name: str) -> str:
    """One spelling for `θ₀`, `θ0` and their full-width forms."""
    return unicodedata.normalize("NFKC", name)


def natural_order(names: Iterable[str]) -> tuple[str, ...]:
    """Sort `x2` before `x10`."""

    def key(name: str) -> tuple[list[object], str]:
        parts = re.split(r"0*([0-9]+)", canonical(name).casefold())
        return [(len(part), part) if i % 2 else part for i, part in enumerate(parts)], name

    return tuple(sorted(names, key=key))


def variable_list(names: Sequence[str]) -> str:
    """A few variables for a message. They need no quotes."""
    return listed(names, 6, str)


def position(name: object, names: Sequence[str]) -> int:
    """Where a variable, given by name or by number, stands among `names`."""
    if hasattr(name, "__index__") and not isinstance(name, bool):
        if -len(names) <= (index := int(name.__index__())) < len(names):
            return index % len(names)
    elif str(name) in names:
        return names.index(str(name))
    elif canonical(str(name)) in (spellings := [canonical(known) for known in names]):
        return spellings.index(canonical(str(name)))
    raise ValueError(f"There is no variable {name!r}. The variables are: {variable_list(names)}.")
