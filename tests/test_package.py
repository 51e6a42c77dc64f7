"""What holds for the package as a whole: its names, its import and its entry point."""

import ast
import io
import os
import signal
import subprocess
import sys
import warnings
from collections import Counter
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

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
    stub, declared = Path(st.__file__).with_suffix(".pyi").read_text(), {}
    exec(stub, {"__package__": "steepest"}, declared)
    del declared["__annotations__"]
    assert declared == {name: getattr(st, name) for name in dir(st)}
    assert sorted(st.__all__) == sorted(declared)


def test_no_two_classes_share_a_name():
    trees = (ast.parse(file.read_text("utf-8")) for file in Path(st.__file__).parent.rglob("*.py"))
    nodes = (node for tree in trees for node in ast.walk(tree))
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert "GDRegressor" in names
    assert [name for name, count in names.items() if count > 1] == []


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


@contextmanager
def reading_a_pipe(folder, hang_up):
    """The command while it copies its input into `folder`. `hang_up` is its handler for SIGHUP."""
    with subprocess.Popen(
        [*STEEPEST, "fit", "-", "--target", "y"],
        stdin=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(folder)},
        preexec_fn=lambda: signal.signal(signal.SIGHUP, hang_up),
    ) as process:
        # The write returns once the command is copying its input, and it then waits for more.
        process.stdin.write(b"x,y\n" + b"1,2\n" * 100_000)
        process.stdin.flush()
        assert any(folder.iterdir())
        yield process


def exit_status(process):
    """Python answers a signal that came between two reads only once the second has returned."""
    process.stdin.close()
    return process.wait(60)


@pytest.mark.skipif(os.name != "posix", reason="only there can a process answer these signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_removes_temporary_files(tmp_path, name):
    with reading_a_pipe(tmp_path, signal.SIG_DFL) as process:
        process.send_signal(signal.Signals[name])
        assert exit_status(process) == 128 + signal.Signals[name]
    assert not any(tmp_path.iterdir())


@pytest.mark.skipif(os.name != "posix", reason="only there can a process answer these signals")
def test_a_hang_up_under_nohup_is_ignored(tmp_path):
    with reading_a_pipe(tmp_path, signal.SIG_IGN) as process:
        process.send_signal(signal.SIGHUP)
        process.terminate()
        assert exit_status(process) == 128 + signal.SIGTERM


@pytest.mark.parametrize("encoding", ["cp1252", "cp932", "ascii"])
def test_the_result_is_printed_in_any_encoding(command, tmp_path, monkeypatch, encoding):
    rows = [f"{row},{('Łódź', 'Gent')[row % 2]},{row + row % 3}" for row in range(12)]
    (tmp_path / "trips.csv").write_text("\n".join(["km,city,fare", *rows]), encoding="utf-8")
    output = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(output, encoding))
    assert command("fit", tmp_path / "trips.csv", "--target", "fare")[0] == 0
    stream.flush()
    assert b"city[" in output.getvalue()


def test_a_deprecation_in_our_code_fails_the_tests():
    with pytest.raises(DeprecationWarning):
        warnings.warn_explicit(
            "old", DeprecationWarning, "features.py", 1, "steepest.design.features"
        )
