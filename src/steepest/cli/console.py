"""How every command talks: results on standard output, notes on standard error."""

import json
import math
import unicodedata
from typing import Any

import typer

from ..descent.result import GradientDescentResult

BAD_INPUT = 2
NOT_CONVERGED = 3


def plain(text: str) -> str:
    """Spell out control characters, so that a user's text cannot drive the terminal."""
    return "".join(
        ascii(c)[1:-1] if c != "\n" and unicodedata.category(c) in ("Cc", "Cf", "Cs") else c
        for c in text
    )


def say(text: str) -> None:
    """Print a result."""
    typer.echo(plain(text))


def note(text: str) -> None:
    """Print a remark that is not part of the result."""
    typer.echo(plain(text), err=True)


def say_json(document: dict[str, Any]) -> None:
    """Print a result for programs. JSON has no NaN or infinity, so those become null."""
    typer.echo(json.dumps(_finite(document), indent=2))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def exit_for(result: GradientDescentResult) -> None:
    """End the command with the status that the run deserves."""
    if result.status.failed:
        raise typer.Exit(NOT_CONVERGED)
