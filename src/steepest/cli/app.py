"""The entry point. Each command's module has `register(app)` and imports heavy things late."""

import signal
import sys
import warnings
from typing import Annotated

import typer

from .. import __version__
from ..base.options import shell_spelling
from . import demo, diff, explore, minimize
from .console import BAD_INPUT, note, say
from .fit import command as fit
from .predict import command as predict

_TERMINATED = 128 + signal.SIGTERM  # As a shell reports it.
_SHELL_NAMES = {
    "columns": "features",
    "fit_intercept": "intercept",
    "offset_column": "offset",
    "random_state": "seed",
    "sample_weight": "weights",
}


def build() -> typer.Typer:
    """The application with all its commands."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

    @app.callback()
    def steepest(
        version: Annotated[
            bool, typer.Option("--version", callback=_show_version, help="Show the version.")
        ] = False,
    ) -> None:
        """Gradient descent that needs no tuning and says truthfully whether it arrived."""

    for command in (fit, predict, minimize, diff, demo, explore):
        command.register(app)
    return app


def _show_version(asked: bool) -> None:
    if asked:
        say(f"steepest {__version__}")
        raise typer.Exit


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's mistake is one message and exit status 2.

    Typer itself ends quietly when the reader of a pipe has gone.
    """
    # An exception unwinds the stack, which removes temporary files. The default action would not.
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(_TERMINATED))
    try:
        with warnings.catch_warnings(), shell_spelling(**_SHELL_NAMES):
            warnings.showwarning = lambda message, *_, **__: note(f"Note: {message}")
            build()(arguments, prog_name="steepest")
    except MemoryError as error:
        note(f"Error: Out of memory. {error}".rstrip())
        sys.exit(BAD_INPUT)
    except (ValueError, OSError) as error:
        note(f"Error: {error}")
        sys.exit(BAD_INPUT)
    finally:
        signal.signal(signal.SIGTERM, before)
