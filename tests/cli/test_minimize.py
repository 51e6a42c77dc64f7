import json

import pytest


def test_prints_the_minimum_and_the_steps(command):
    status, out, _ = command("minimize", "(x-2.5)^2-1", "--start", 0, "--rate", 0.1, "--steps")
    rows = [line.split() for line in out.splitlines()]
    assert status == 0
    assert rows[:3] == [["step", "x", "value"], ["0", "0", "5.25"], ["1", "0.5", "3"]]
    assert "converged" in out
    assert "value -1\n" in out


@pytest.mark.parametrize(
    ("arguments", "theta"),
    [
        (["-exp(-(x-3)^2)", "--start", "-1e-1"], [3]),
        (["--start", "-1,-pi/2", "-h+h^2+(x-2)^2", "--method", "adam"], [0.5, 2]),
        (["x^2+y^2", "--start", "y=0,x=3", "--bounds", "x=1:,y=-1:1"], [1, 0]),
        (["-(x-2)^2", "--start", "(0)", "--maximize"], [2]),
    ],
)
def test_json(command, arguments, theta):
    status, out, _ = command("minimize", *arguments, "--json", "--steps")
    document = json.loads(out)
    assert (status, document["status"]) == (0, "converged")
    assert document["theta"] == document["steps"][-1]["theta"] == pytest.approx(theta, abs=1e-6)


def test_a_failed_run_is_explained_and_still_drawn(command, tmp_path):
    figure = tmp_path / "descent.png"
    status, out, err = command("minimize", "x^2", "--start", 1, "--rate", 1.1, "--plot", figure)
    assert status == 3
    assert "diverged" in out
    assert err.count("too large") == 1
    assert figure.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["x^^2", "--start", "0"], "position 3"),
        (["x+y", "--start", "0"], "start has length 1"),
        (["x+y", "--start", "1 -2"], "commas"),
        (["x+y", "--start", "1", "2"], "commas"),
        (["x+y", "--start", "x=1,2"], "name each"),
        (["x^2", "--start", "one"], "--start takes numbers"),
        (["x^2", "--start", "1", "--rat", "1"], "no option --rat"),
        (["x^2", "--start", "1", "--bounds", "0,1"], "--bounds"),
        (["x^2", "--start", "1", "--plot", "figure.txt"], ".png"),
    ],
)
def test_mistakes(command, arguments, cause):
    status, out, err = command("minimize", *arguments)
    assert (status, out) == (2, "")
    assert cause in err


def test_several_starts(command):
    code, out, _ = command("minimize", "(x^2-1)^2+0.3x", "--start", 1, "--starts", 10)
    best, other = out.split("Also found:")
    assert code == 0
    assert "x = -1.03557" in best
    assert "0.96014" in other


def test_advice_names_the_options_of_the_shell(command):
    _, _, err = command("minimize", "x^2 - y^2", "--start", "1,0", "--rate", "0.1")
    assert "leave out --method and --rate" in err
