"""A descent, step by step."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..base.checks import number, whole_number
from ..descent.result import GradientDescentResult
from ..runtime.atomic import replacing
from .descent import draw_ground, trace, view_of
from .landscape import Landscape
from .loss import ending, result_of
from .marks import draw_path, mark, number_label
from .style import INK, PATH, close_if_inline, literal, panels
from .view import check_ranges, until_gone


class Movie(FuncAnimation):
    """A Matplotlib animation that plays in a notebook and saves as a GIF with nothing else set up.

    Attributes:
        figure: The figure that it draws on.
    """

    def __init__(self, figure: Figure, *args: Any, **settings: Any) -> None:
        super().__init__(figure, *args, **settings)
        self.figure = figure
        # Matplotlib stops an animation that nobody holds; the figure holds this one.
        figure.canvas.mpl_connect("close_event", lambda _: self)

    def __del__(self) -> None:
        """Say nothing: Matplotlib would warn of a movie that was never played."""

    def _repr_html_(self) -> str:
        return self.to_jshtml(default_mode="once")

    def save(self, filename: str | os.PathLike[str], *args: Any, **settings: Any) -> None:
        """Write a GIF, whole or not at all. Other formats need one of Matplotlib's writers."""
        if Path(filename).suffix.lower() != ".gif" or args or "writer" in settings:
            super().save(Path(filename), *args, **settings)
            return
        with replacing(filename) as temporary:
            super().save(temporary, writer="pillow", **settings)


def animate(
    f: Any,
    result: GradientDescentResult,
    *,
    frames: int = 50,
    fps: float = 8,
    plane: Any = None,
    ranges: Any = None,
    args: tuple[Any, ...] = (),
    ax: Axes | None = None,
) -> Movie:
    """Play a run step by step, on the picture that `plot_descent` draws.

    Args:
        f: The function, as it was given to `minimize` or `maximize`.
        result: What that call returned.
        frames: The most frames. A longer run shows its first steps one by one, then speeds up.
        fps: Frames a second.
        plane: As for `plot_descent`.
        ranges: As for `plot_descent`.
        args: Extra arguments for `f`.
        ax: The axes to draw on.
    """
    result = result_of(result)
    frames, interval = whole_number("frames", frames, least=2), 1000 / number("fps", fps)
    land = Landscape.of_run(f, result, plane, args)
    view = view_of(land, [result]) if ranges is None else check_ranges(ranges, land.size)
    is_new_figure = ax is None
    figure, (axes,) = panels(ax, "a", (6.8, 5.4))
    draw_ground(axes, land, view, [result], f"{land.title}\n{ending(result)}")
    points = trace(land, result)
    points = until_gone(result, points, np.array([axes.get_xlim(), axes.get_ylim()]))
    path, head = draw_path(axes, points, PATH), mark(axes, "end", points[-1], PATH)
    mark(axes, "start", points[0])
    if is_new_figure:
        # One layout for all frames is faster, and keeps the picture from jumping.
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
        close_if_inline(figure)

    def show(index: int) -> list[Artist]:
        path.set_data(*points[: index + 1].T)
        head.set_data(*points[index, :, None])
        step = f"Step {result.history_steps[index]:,}"
        caption = f"{step}: f = {number_label(result.loss_history[index], 4)}"
        if index == len(points) - 1:
            caption = f"{ending(result)}: f = {number_label(result.loss, 4)}"
        axes.set_title(literal(f"{land.title}\n{caption}"), loc="left", fontsize=13, color=INK)
        return [path, head]

    return Movie(figure, show, _entries(len(points), frames), interval=interval)


def _entries(length: int, frames: int) -> list[int]:
    """Which entries of the history to show: each of the first, then ever further apart."""
    if length <= frames:
        return list(range(length))
    skipped = np.geomspace(1, length - frames + 1, frames) - 1
    entries: list[int] = (np.arange(frames) + np.round(skipped).astype(int)).tolist()
    return entries
