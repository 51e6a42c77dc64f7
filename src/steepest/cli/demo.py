"""`steepest demo`: the whole lesson, as a table and figures."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from ..base.tables import text_table
from .console import note, say

_LAST_STEPS = 100
_MORAL = """
'Off by' is the distance from the optimum, at its largest over the last {steps} steps of a run
that has not converged. At a fixed rate, steps on a few rows hover around the optimum: they may
pass through it, but never stay. The decaying rate, {rate} × {decay}^step, settles them."""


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
    from ..plots.bowl import Bowl
    from ..plots.gallery import DECAYING, RATE, distances, lesson_figures, lesson_runs
    from ..plots.style import TITLES
    from ..plots.variants import BATCH_SIZE

    if out is not None:
        out.mkdir(parents=True, exist_ok=True)
    x, y = create_sample_data()
    fixed, decayed = lesson_runs(x, y)
    bowl = Bowl.of(x, y.ravel())
    say(f"Fitting y = θ₀ + θ₁x to {len(y)} rows, with mini-batches of {BATCH_SIZE}.\n")
    rows = [["variant", "rate", "ending", "steps", "θ₀", "θ₁", "loss", "off by"]]
    runs = [(variant, f"{RATE}", result) for variant, result in fixed.items()]
    for variant, rate, result in [*runs, ("mini_batch", "decaying", decayed)]:
        ending = result.outlook.regime if result.outlook else result.status
        last = 1 if result.converged else _LAST_STEPS
        values = (*result.theta.flat, result.loss, distances(bowl, result)[-last:].max())
        numbers = (f"{value:.4f}" for value in values)
        rows.append([TITLES[variant], rate, ending, f"{result.iterations:,}", *numbers])
    say(text_table(rows, left=3))
    say(_MORAL.format(steps=_LAST_STEPS, rate=RATE, decay=DECAYING.decay))

    figures = lesson_figures(x, y, fixed, decayed)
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
