"""`steepest demo`: the whole lesson, as a table and figures."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from ..base.tables import text_table
from .console import note, say


def register(app: typer.Typer) -> None:
    app.command()(demo)


def demo(
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER", file_okay=False, help="Save the figures here, and open no windows."
        ),
    ] = None,
) -> None:
    """Fit a line by batch, stochastic and mini-batch descent, and draw the lesson's figures."""
    from matplotlib import pyplot

    from ..models.lesson import create_sample_data
    from ..plots import save_figure
    from ..plots.gallery import RATE, lesson_figures
    from ..plots.style import TITLES
    from ..plots.variants import BATCH_SIZE, run_variants

    if out is not None:
        out.mkdir(parents=True, exist_ok=True)
    x, y = create_sample_data()
    results = run_variants(x, y, RATE, BATCH_SIZE)
    say(f"Fitting y = θ₀ + θ₁x to {len(y)} rows: rate {RATE}, mini-batches of {BATCH_SIZE}.\n")
    rows = [["variant", "status", "steps", "θ₀", "θ₁", "loss"]]
    for variant, result in results.items():
        numbers = (f"{value:.4f}" for value in (*result.theta.flat, result.loss))
        rows.append([TITLES[variant], result.status, f"{result.iterations:,}", *numbers])
    say(text_table(rows, left=2))
    say("\nAt a fixed rate, single-row steps hover around the optimum and never settle on it.")

    figures = lesson_figures(x, y, results)
    if out is None and _has_windows():
        for name, figure in figures:
            assert figure.canvas.manager
            figure.canvas.manager.set_window_title(name)
        note("Close the windows to end the demo.")
        pyplot.show()
        return
    # A new folder of its own, so that no file of the user's is replaced unasked.
    out = out or Path(tempfile.mkdtemp(prefix="steepest-demo-"))
    for name, figure in figures:
        save_figure(figure, out / f"{name}.png")
        pyplot.close(figure)
    note(f"The figures are in {out.resolve()}")


def _has_windows() -> bool:
    """Whether Matplotlib found a screen, and a toolkit to draw on it."""
    from matplotlib import get_backend
    from matplotlib.backends.registry import backend_registry

    _, toolkit = backend_registry.resolve_backend(get_backend())  # type: ignore[no-untyped-call]
    return toolkit is not None
