"""What every figure function promises."""

import subprocess
import sys

import matplotlib
import numpy as np
import pytest
from drawn import assert_fits
from matplotlib import pyplot
from matplotlib.figure import Figure

import steepest as st
from steepest.plots import save_figure

F = "x^2 + 4y^2"
X, Y = st.create_sample_data()
FIGURES = {
    "plot_results": (2, lambda: (X, Y, st.gradient_descent(X, Y, random_state=0))),
    "plot_optimization_path": (1, lambda: (X, Y, st.gradient_descent(X, Y, random_state=0))),
    "compare_variants": (3, lambda: (X, Y)),
    "plot_loss": (1, lambda: (st.minimize(F, [2, 1]),)),
    "plot_descent": (1, lambda: (F, st.minimize(F, [2, 1]))),
    "compare_learning_rates": (4, lambda: ("x^2", 2)),
    "compare_methods": (2, lambda: (F, [2, 1], ["gd", "lbfgs"])),
    "plot_gradient_field": (1, lambda: (F,)),
    "plot_directional_derivative": (2, lambda: (F, [2, 1])),
    "animate": (1, lambda: (F, st.minimize(F, [2, 1]))),
}


@pytest.mark.parametrize("name", FIGURES)
def test_returns_a_whole_figure_and_changes_nothing_global(name, monkeypatch):
    monkeypatch.delattr(pyplot, "show")
    pyplot.close("all")  # A test in another folder may have left some open.
    settings, state = dict(matplotlib.rcParams), np.random.get_state()[1].copy()  # noqa: NPY002
    figure = getattr(st, name)(*FIGURES[name][1]()).figure
    assert_fits(figure)
    assert pyplot.get_fignums() == [figure.number]
    assert dict(matplotlib.rcParams) == settings
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002


@pytest.mark.parametrize("name", FIGURES)
def test_draws_on_the_given_axes(name):
    count, arguments = FIGURES[name]
    axes = (figure := Figure()).subplots(1, count)
    assert getattr(st, name)(*arguments(), ax=axes).figure is figure
    assert len(figure.axes) == count
    assert all(ax.has_data() for ax in figure.axes)
    assert not pyplot.get_fignums()


NOTEBOOK = """
from IPython.core.interactiveshell import InteractiveShell
shell, shown = InteractiveShell.instance(), []
shell.enable_gui = lambda gui: None
shell.display_pub.publish = lambda data, *_, **__: shown.append(data)
shell.displayhook.write_output_prompt = lambda: None
shell.displayhook.write_format_data = lambda data, *_: shown.append(data)
shell.enable_matplotlib("inline")
shell.run_cell("import steepest as st; f = lambda x: x * x; run = st.minimize(f, 1)").raise_error()
for cell in ("st.plot_loss(run)", "figure = st.plot_loss(run)", "st.animate(f, run, frames=2)"):
    shown.clear()
    shell.run_cell(cell).raise_error()
    print("shown:", *[kind for data in shown for kind in data if kind != "text/plain"])
"""


def python(code, folder):
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=folder)
    assert run.returncode == 0, run.stderr
    return run.stdout.splitlines()


def test_appears_once_in_a_notebook(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    lines = python(NOTEBOOK, tmp_path)
    assert lines == ["shown: image/png", "shown: image/png", "shown: text/html"]


def test_importing_loads_neither_sympy_nor_the_compiler(tmp_path):
    code = "import sys, steepest.plots; print({'sympy', 'numba'} & set(sys.modules))"
    assert python(code, tmp_path) == ["set()"]


def test_saving_refuses_an_unknown_format_and_keeps_the_old_file(tmp_path):
    figure = st.plot_loss(st.minimize(F, [2, 1]))
    for name, opening in (("a.PNG", b"\x89PNG"), ("a.svg", b"<?xml"), ("a.pdf", b"%PDF")):
        save_figure(figure, tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(opening)
    (table := tmp_path / "a.csv").write_text("kept")
    with pytest.raises(ValueError, match=r"end the name in \.png"):
        save_figure(figure, table)
    assert table.read_text() == "kept"
