"""What holds for the package as a whole: its names, its import and its entry point."""

import ast
import inspect
import os
import signal
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest

import steepest as st

STEEPEST = [sys.executable, "-c", "from steepest.cli.app import main; main()"]
HEAVY = {"numba", "scipy", "sklearn", "sympy", "matplotlib", "polars", "pandas", "dask", "flask"}


def loaded_by(code):
    """The top-level packages that a new process holds after running `code`."""
    report = f"{code}; import sys; print(*sys.modules)"
    names = subprocess.check_output([sys.executable, "-c", report], text=True).split()
    return {name.partition(".")[0] for name in names}


def test_the_import_is_lazy():
    assert loaded_by("import steepest") & (HEAVY | {"numpy", "steepest"}) == {"steepest"}


def test_help_loads_nothing_heavy():
    assert not loaded_by("from steepest.cli.app import build; build()") & HEAVY


def test_type_checkers_see_the_names_that_exist():
    branch = next(n for n in ast.parse(inspect.getsource(st)).body if isinstance(n, ast.If))
    declared = {}
    exec(compile(ast.Module(branch.body, []), "", "exec"), {"__package__": "steepest"}, declared)
    assert declared == {name: getattr(st, name) for name in dir(st)}
    assert sorted(st.__all__) == sorted(declared)


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="GDRegresor"):
        _ = st.GDRegresor


def test_version(command):
    assert command("--version") == (0, f"steepest {version('steepest')}\n", "")


def test_running_out_of_memory_is_one_line(command, monkeypatch):
    monkeypatch.setattr("steepest.cli.app.say", lambda _: np.empty(2**60, np.uint8))
    status, out, err = command("--version")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert err.startswith("Error: Out of memory. Unable to allocate")


def test_a_closed_pipe_ends_quietly(command, tmp_path):
    table, model = tmp_path / "table.csv", tmp_path / "model.json"
    rows = np.random.default_rng(0).normal(size=(20_000, 2))  # More than a pipe holds.
    np.savetxt(table, rows, delimiter=",", header="x,y", comments="")
    assert command("fit", table, "--target", "y", "--save", model)[0] == 0
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*STEEPEST, "predict", model, table], **pipes) as process:
        assert process.stdout.readline()
        process.stdout.close()
        remarks = [line for line in process.stderr if "compiling" not in line]
    assert (process.returncode, remarks) == (1, [])


@pytest.mark.skipif(os.name != "posix", reason="only there can a process answer SIGTERM")
def test_termination_removes_temporary_files(tmp_path):
    arguments = [*STEEPEST, "fit", "-", "--target", "y"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, env=environment) as process:
        # The write returns once the command is copying its input, and it then waits for more.
        process.stdin.write(b"x,y\n" + b"1,2\n" * 100_000)
        process.stdin.flush()
        assert any(tmp_path.iterdir())
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    assert not any(tmp_path.iterdir())
