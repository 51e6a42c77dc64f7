"""A fit as one page of HTML that needs no network, and the figure on it."""

import base64
import io
from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..base.arrays import Array
from ..base.tables import html_table
from .loss import plot_loss
from .style import BLUE, COLOURS, FAINT, INK, MUTED, dress, legend, literal, new_figure

_BINS = 10
_FEWEST_IN_BIN = 15  # With fewer rows, a bin's share is mostly noise.
_CLASS_COLOURS = tuple(dict.fromkeys(COLOURS.values()))
_NAMED_FILES = 3
_DPI = 150
# The page runs nothing and fetches nothing, whatever a name in it may hold.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = f"""
body {{ font: 16px/1.5 system-ui, sans-serif; color: {INK}; background: white;
  max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }}
h1 {{ margin-bottom: 0 }} h2 {{ font-size: 1.2rem; margin-top: 2rem }} h1 + p {{ color: {MUTED} }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums }}
th, td {{ padding: .2rem .8rem; text-align: right; border-bottom: 1px solid {FAINT} }}
tr > :first-child {{ text-align: left; padding-left: 0 }} td + td {{ white-space: nowrap }}
img {{ max-width: 100% }}
"""


def fit_figure(model: Any, actual: Array, predicted: Array, weights: Array, held: bool) -> Figure:
    """The loss curve, beside residuals or calibration on the fitted or the `held` rows.

    For a classifier, `actual` and `predicted` have a column for each class.
    """
    figure = new_figure(12, 4.6)
    left, right = figure.subplots(1, 2)
    plot_loss(model, ax=left)
    rows = "held-out rows" if held else "fitted rows"
    actual, predicted, weights = (values[weights > 0] for values in (actual, predicted, weights))
    if predicted.ndim == 2:
        _draw_calibration(right, model.classes_, actual, predicted, weights)
        dress(right, f"Calibration on {rows}", "predicted probability", "share that was so")
    else:
        right.axhline(0, color=MUTED, linewidth=1)
        faint = float(np.clip(20 / np.sqrt(len(actual) + 1), 0.1, 0.8))
        right.scatter(predicted, actual - predicted, 14, BLUE, alpha=faint, lw=0, rasterized=True)
        dress(right, f"Residuals on {rows}", "predicted", "actual − predicted")
    return figure


def _draw_calibration(
    ax: Axes, classes: Any, actual: Array, predicted: Array, weights: Array
) -> None:
    """One curve for two classes, and otherwise one for each of the commonest."""
    ax.plot([0, 1], [0, 1], color=MUTED, linewidth=1, linestyle="--")
    commonest = np.sort(np.argsort(-actual.sum(0), kind="stable")[: len(_CLASS_COLOURS)])
    bins = int(np.clip(len(actual) // _FEWEST_IN_BIN, 2, _BINS))
    for k, colour in zip([1] if len(classes) == 2 else commonest, _CLASS_COLOURS, strict=False):
        # Equal counts would crowd a confident model's points at 0 and 1; equal widths, a rare
        # class's into one. Edges halfway between the two serve both.
        even = np.linspace(0, 1, bins + 1)[1:-1]
        edges = (np.quantile(predicted[:, k], even) + even * predicted[:, k].max()) / 2
        member = np.searchsorted(edges, predicted[:, k])
        weight, said, found = (
            np.bincount(member, weights * values) for values in (1, predicted[:, k], actual[:, k])
        )
        points = (total[weight > 0] / weight[weight > 0] for total in (said, found))
        # A label that starts with an underscore would be hidden, so each starts with a word.
        ax.plot(*points, "o-", color=colour, label=literal(f"class {classes[k]}"))
    legend(ax, 4)


def page(
    target: str,
    files: Sequence[str],
    notes: Sequence[str],
    summary: Any,
    tested: Sequence[Sequence[str]],
    figure: Figure,
) -> str:
    """The report. `tested` is the table of held-out scores, heading first, if there is one."""
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=_DPI, metadata={"Software": None})
    title = escape(f"Model of {target}")
    source = ", ".join(files[:_NAMED_FILES])
    if len(files) > _NAMED_FILES:
        source += f" and {len(files) - _NAMED_FILES:,} more files"
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f"<title>{title}</title><style>{_STYLE}</style></head><body>",
        f"<h1>{title}</h1><p>{escape(source)}</p>",
        "<h2>Data</h2><ul>",
        *(f"<li>{escape(note)}</li>" for note in notes),
        "</ul><h2>Descent and fit</h2>",
        '<img alt="The loss at each step, beside the residuals or the calibration"'
        f' src="data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}">',
        *(["<h2>Quality on new rows</h2>", html_table(tested)] if tested else []),
        "<h2>Coefficients</h2>",
        summary._repr_html_(),
        "</body></html>\n",
    ]
    return "\n".join(parts)
