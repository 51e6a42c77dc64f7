"""The entry point. Each command's module has `register(app)` and imports heavy things late."""

import sys
import warnings
from importlib import import_module
from importlib.util import find_spec

import typer

from .console import BAD_INPUT, note

_COMMANDS = ("fit", "predict", "minimize", "diff", "demo", "explore")


def build() -> typer.Typer:
    """The application with all its commands."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

    @app.callback()
    def steepest() -> None:
        """Gradient descent that needs no tuning and says truthfully whether it arrived."""

    for command in _COMMANDS:
        if find_spec(f".{command}", __package__):
            import_module(f".{command}", __package__).register(app)
    return app


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's mistake is one message and exit status 2."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: note(f"Note: {message}")
        try:
            build()(arguments, prog_name="steepest")
        except (ValueError, OSError) as error:
            note(f"Error: {error}")
            sys.exit(BAD_INPUT)
