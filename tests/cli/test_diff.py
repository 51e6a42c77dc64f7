import json

import pytest


def test_prints_the_derivative_and_its_value(command):
    status, out, _ = command("diff", "1/(1+x^2)", "--at", 3)
    assert (status, out) == (0, "df/dx = -2*x/(x^2 + 1)^2\ndf/dx at 3 = -0.06\n")
    assert command("diff", "-x^2*y", "--wrt", "y")[1] == "df/dy = -x^2\n"


def test_a_direction_is_normalised(command):
    document = json.loads(
        command("diff", "x^2+3y^2", "--at", "-1,-1", "--direction", "-3,-4", "--json")[1]
    )
    assert document["values"] == {"x": -2, "y": -6}
    assert document["directional_derivative"] == pytest.approx(6)


def test_a_kink_is_noted(command):
    _, out, err = command("diff", "max(x,0)", "--at", 0, "--json")
    assert json.loads(out)["values"] == {"x": None}
    assert "no derivative" in err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["x.real"], "position 2"),
        (["x*y", "--wrt", "z"], "no variable 'z'"),
        (["x*y", "--direction", "1,1"], "needs --at"),
        (["x*y", "--at", "1,1", "--direction", "0,0"], "not zero"),
        (["log(x)", "--at", "-1"], "not finite"),
    ],
)
def test_mistakes(command, arguments, cause):
    status, out, err = command("diff", *arguments)
    assert (status, out) == (2, "")
    assert cause in err
