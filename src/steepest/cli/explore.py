"""`steepest explore`: a local page on which to watch descents."""

import threading
import webbrowser
from importlib.util import find_spec
from typing import Annotated
from urllib.parse import urlencode

import typer

from .console import note, say

_PORT = 8347  # A fixed port lets an address be shared, and this one is not a common choice.


def register(app: typer.Typer) -> None:
    # A formula may begin with a minus sign.
    app.command(context_settings={"ignore_unknown_options": True})(explore)


def explore(
    formula: Annotated[
        str | None,
        typer.Argument(help="A formula in one or two variables, or the name of a surface."),
    ] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port to listen on; 0 for any free one.")
    ] = _PORT,
    browser: Annotated[bool, typer.Option(help="Open the page in the web browser.")] = True,
) -> None:
    """Type a function, drag the start and watch the descent, on a page served to this machine."""
    if find_spec("flask") is None:
        raise ValueError('The explorer needs Flask. Install the extra: pip install ".[explorer]"')
    from ..explorer.server import LOOPBACK, listen

    query = "" if formula is None else "?" + urlencode({"f": _checked(formula)})
    try:
        server = listen(port)
    except OSError as error:
        raise OSError(f"Cannot listen on port {port}: {error.strerror}. Try --port 0.") from None
    address = f"http://{LOOPBACK}:{server.port}/{query}"
    say(address)
    note("The explorer is running. Press Ctrl+C to stop it.")
    if browser:
        # Some browsers hold their caller until they close.
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
    server.serve_forever()


def _checked(text: str) -> str:
    """The formula for an argument. A slip is better told here than on the page."""
    from ..explorer.formulas import read_formula

    if text.startswith("--"):
        raise ValueError(f"There is no option {text}. See: steepest explore --help")
    return read_formula(text).text
