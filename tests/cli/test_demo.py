import re
import tempfile
from itertools import islice

import matplotlib
import pytest
from matplotlib import pyplot
from PIL import Image

from steepest.cli import demo
from steepest.plots import gallery

matplotlib.use("agg")


@pytest.fixture
def _one_figure(monkeypatch):
    whole = gallery.lesson_figures
    monkeypatch.setattr(gallery, "lesson_figures", lambda *lesson: islice(whole(*lesson), 1))
    yield
    pyplot.close("all")


def test_prints_each_variant_and_saves_the_figures(command, tmp_path):
    status, out, err = command("demo", "--out", tmp_path / "new" / "folder")
    assert status == 0
    rows = [re.split(r"\s{2,}", line) for line in out.splitlines()[3:7]]
    assert [row[:3] for row in rows] == [
        ["Batch", "0.1", "converged"],
        ["Stochastic", "0.1", "hovering"],
        ["Mini-batch", "0.1", "hovering"],
        ["Mini-batch", "decaying", "converged"],
    ]
    for row, within in zip(rows, (0.005, 0.8, 0.1, 0.005), strict=True):
        assert list(map(float, row[4:6])) == pytest.approx([4.215096, 2.770113], abs=within)
    assert float(rows[3][-1]) < float(rows[2][-1]) / 20
    files = list((tmp_path / "new" / "folder").iterdir())
    assert len(files) == 13
    for file in files:
        with Image.open(file) as image:
            assert image.convert("L").getextrema()[0] < 100
    assert str(tmp_path / "new" / "folder") in err


@pytest.mark.usefixtures("_one_figure")
def test_with_no_screen_it_says_where_it_saved(command, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    status, _, err = command("demo")
    (figure,) = tmp_path.glob("*/*.png")
    assert status == 0
    assert str(figure.parent) in err


@pytest.mark.usefixtures("_one_figure")
def test_with_a_screen_it_opens_windows(command, tmp_path, monkeypatch):
    opened = []
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(demo, "_has_windows", lambda: True)
    monkeypatch.setattr(pyplot, "show", lambda: opened.extend(pyplot.get_fignums()))
    pyplot.close("all")
    assert command("demo")[0] == 0
    assert len(opened) == 1
    assert not list(tmp_path.iterdir())


def test_a_file_is_no_folder(command, tmp_path):
    (file := tmp_path / "notes").write_text("kept")
    assert command("demo", "--out", file)[0] == 2
    assert file.read_text() == "kept"
