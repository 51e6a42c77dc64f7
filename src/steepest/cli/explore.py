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
    from ..explorer.question import Question
    from ..explorer.server import LOOPBACK, listen
    from ..functions.surfaces import SURFACES

    query = ""
    if formula is not None:
        if formula.startswith("--"):
            raise ValueError(f"There is no option {formula}. See: steepest explore --help")
        fields = {"f": SURFACES[formula].formula if formula in SURFACES else formula}
        _ = Question(fields).formula  # A slip is better told here than on the page.
        query = "?" + urlencode(fields)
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
