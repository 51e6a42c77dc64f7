"""Draw docs/images/speed.png from the first table of docs/performance.md."""

import re
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from steepest.plots.style import BLUE, MUTED

DOCS = Path(__file__).parent
TIME = r"([\d.]+) (m?s)"


def races():
    """Each row's name and ratio, and the seconds that we and the fastest peer took."""
    text = (DOCS / "performance.md").read_text("utf-8").split("\n## ")[1]
    for name, *times, ratio in re.findall(
        rf"^\| ([^|]+) \| {TIME}, \d+ pass[^|]+\| [^|]+, {TIME} \| ([\d.]+)x", text, re.M
    ):
        yield (
            name,
            ratio,
            *(float(times[k]) / (1000 if times[k + 1] == "ms" else 1) for k in (0, 2)),
        )


if __name__ == "__main__":
    names, ratios, ours, theirs = zip(*races(), strict=True)
    figure = Figure((8, 5.6), layout="constrained")
    ax, rows = figure.add_subplot(), np.arange(len(names))
    ax.hlines(rows, ours, theirs, color="#c9d1d9", linewidth=2, zorder=0)
    ax.scatter(ours, rows, color=BLUE, label="steepest")
    ax.scatter(theirs, rows, color=MUTED, marker="s", label="fastest peer")
    for row, ratio, fast, slow in zip(rows, ratios, ours, theirs, strict=True):
        ax.text((fast * slow) ** 0.5, row - 0.2, f"{ratio}×", ha="center")
    ax.set(
        xscale="log",
        xlabel="Seconds for the whole fit, to a gap of 1e-6",
        ylim=(len(rows) - 0.5, -0.7),
    )
    ax.set_yticks(rows, names)
    ax.xaxis.set_major_formatter("{x:g}")
    ax.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside upper right", ncols=2)
    figure.savefig(DOCS / "images" / "speed.png", dpi=100)
