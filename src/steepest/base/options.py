"""An option's name in a message, as the caller would write it: `memory=` or `--memory`."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager

# While a command runs: the options that it calls something else. Threads must see it too.
_shell_names: dict[str, str] | None = None


@contextmanager
def shell_spelling(**renamed: str) -> Iterator[None]:
    """Spell options as a command does. `renamed` maps a Python name to the command's."""
    global _shell_names
    before = _shell_names
    _shell_names = (before or {}) | renamed
    try:
        yield
    finally:
        _shell_names = before


def option(name: str, value: object = None) -> str:
    """`option("header", False)` is `header=False` in Python, and `--no-header` in a command."""
    if _shell_names is None:
        return f"{name}=" if value is None else f"{name}={value!r}"
    word = _shell_names.get(name, name).replace("_", "-")
    if value is False:
        return f"--no-{word}"
    if value is None or value is True:
        return f"--{word}"
    values = value if isinstance(value, list) else [value]
    return " ".join(f"--{word} {shlex.quote(str(one))}" for one in values)


def setting(name: str) -> str:
    """The same as the subject of a sentence: `max_iter` or `--max-iter`."""
    return option(name).removesuffix("=")
