"""Read back what a figure drew."""

import warnings

import numpy as np

import steepest as st


def quietly(descend, *arguments, **settings):
    """A run that is meant to fail."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", st.ConvergenceWarning)
        return descend(*arguments, **settings)


def artists(ax, gid):
    return [artist for artist in ax.get_children() if artist.get_gid() == gid]


def points(ax, gid):
    """The points of the one line of this kind."""
    (line,) = artists(ax, gid)
    return np.column_stack(line.get_data_3d()) if ax.name == "3d" else line.get_xydata()


def contours(ax):
    """Each level that has a line, with the points on that line."""
    (lines,) = artists(ax, "contours")
    pairs = zip(lines.levels, lines.get_paths(), strict=True)
    return [(level, path.vertices) for level, path in pairs if len(path.vertices)]


def assert_level(ax, f, least=0.0):
    """`f` is constant along each contour, to 3% of that contour's height above `least`."""
    assert len(contours(ax)) >= 5
    for level, line in contours(ax):
        np.testing.assert_allclose(f(*line.T) - least, level - least, rtol=0.03)


def title(ax):
    return ax.get_title(loc="left")


def holds(ax, path):
    low, high = np.transpose([ax.get_xlim(), ax.get_ylim()])
    return bool(((low <= path) & (path <= high)).all())


def assert_fits(figure):
    """The figure renders, and no label is cut off."""
    figure.canvas.draw()
    drawn, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
    assert min(drawn.x0, drawn.y0, width - drawn.x1, height - drawn.y1) >= 0
