import numpy as np
import pytest
from drawn import points, title
from matplotlib.animation import AbstractMovieWriter
from PIL import Image

import steepest as st

F = "x^2 + 4y^2"


@pytest.fixture(scope="module")
def result():
    return st.minimize(F, [2, 1], learning_rate=0.1)


class Recorder(AbstractMovieWriter):
    """Keeps each frame's path and title in place of its pixels."""

    def setup(self, fig, outfile, dpi=None):
        self.ax, self.frames = fig.axes[0], []

    def grab_frame(self, **_):
        self.frames.append((points(self.ax, "path").copy(), title(self.ax)))

    def finish(self):
        pass


def test_frames_walk_the_history_from_start_to_end(result):
    st.animate(F, result, frames=12).save("unused", writer=(recorder := Recorder()))
    lengths = [len(path) for path, _ in recorder.frames]
    assert len(set(lengths)) == 12
    assert (lengths[0], lengths[-1]) == (1, len(result.theta_history))
    assert lengths == sorted(lengths)
    for path, _ in recorder.frames:
        np.testing.assert_array_equal(path, result.theta_history[: len(path)])
    assert "Step 0: f = 8" in recorder.frames[0][1]
    assert "Converged" in recorder.frames[-1][1]


def test_saves_a_gif_and_plays_as_html(result, tmp_path):
    movie = st.animate(F, result, frames=4)
    movie.save(tmp_path / "run.gif")
    with Image.open(tmp_path / "run.gif") as image:
        assert (image.format, image.n_frames) == ("GIF", 4)
    assert movie._repr_html_().count("data:image/png") == 4
