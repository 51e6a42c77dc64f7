import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as some

from steepest.explorer import question
from steepest.explorer.server import create_app, listen
from steepest.functions.surfaces import SURFACES

STATE = {
    "f": "x^2 + 2y^2",
    "box": [-4, 4, -3, 3],
    "start": [2, 1],
    "rules": ["gd", "momentum"],
    "rate": 0.1,
    "momentum": 0.5,
    "steps": 20,
    "batch": 30,
}
client = create_app().test_client()


def ask(topic, **changes):
    response = client.post(f"/api/{topic}", json=STATE | changes)
    assert response.status_code == 200
    assert b"NaN," not in response.data
    assert b"Infinity" not in response.data
    return response.json


def test_runs_are_the_textbook_steps():
    plain, momentum = ask("function/runs")["runs"]
    np.testing.assert_allclose(plain["points"], [2, 1] * np.power([0.8, 0.6], np.c_[0:21]))
    np.testing.assert_allclose(plain["gradients"], np.multiply(plain["points"], [2, 4]))
    np.testing.assert_allclose(momentum["points"][2], [1.08, 0.16])


@pytest.mark.parametrize(
    ("rate", "words"),
    [(1e-4, "too slow"), (0.2, "nearly there"), (0.499, "oscillating"), (2, "Diverged")],
)
def test_ending_says_what_the_rate_did(rate, words):
    assert words in ask("function/runs", rate=rate)["runs"][0]["ending"]


def test_labels_stand_at_their_height():
    labels = ask("function/ground")["labels"]
    assert len(labels) >= 5
    for label in labels:
        x, y = label["at"]
        assert float(label["text"]) == pytest.approx(x**2 + 2 * y**2, rel=0.02)


@pytest.mark.parametrize(
    "f",
    [
        *(surface.formula for surface in SURFACES.values()),
        *("x - log(x)", "1e9(x - 3)^2", "sin(x)cos(y)", "1/x + y^2", "-log(x)", "|x|", "x + y"),
    ],
)
def test_a_formula_opens_with_a_rate_that_descends(f):
    state = {"f": f, "rules": ["gd"]} | ask("function/opening", f=f)
    state |= ask("function/rate", **state)
    assert "frame" in ask("function/ground", **state)
    (run,) = ask("function/runs", **state)["runs"]
    assert run["losses"][-1] < run["losses"][0]


def test_variants_fit_the_line():
    runs = ask("line/runs", steps=400)["runs"]
    x, y = np.transpose(ask("line/ground")["data"])
    for run, rows in zip(
        runs, ([0, 100, 200, 300, 400], range(5), [0, 30, 60, 90, 100]), strict=True
    ):
        residuals = np.array(run["points"]) @ [np.ones(100), x] - y
        np.testing.assert_allclose(run["losses"], (residuals**2).mean(axis=1))
        np.testing.assert_allclose(
            run["gradients"], residuals @ np.c_[np.ones(100), x] / 50, atol=1e-9
        )
        assert run["rows"][:5] == list(rows)
    np.testing.assert_allclose(runs[0]["points"][-1], [4.215096, 2.770113], atol=0.01)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"f": "x +"}, "ends too soon"),
        ({"f": "x + y + z"}, "one or two variables"),
        ({"f": "3"}, "one or two variables"),
        ({"f": "x+" * 200 + "y"}, "at most 300 characters"),
        ({"f": "log(-x) + y"}, "not finite at the start"),
        ({"f": "PolyGamma (1, x) + y"}, "polygamma"),
        ({"steps": 10**9}, "at most 1,000 steps"),
        ({"rules": ["newton"]}, "Unknown rule"),
        ({"rules": []}, "at least one rule"),
        ({"start": [1]}, "start must be 2"),
        ({"rate": "0,1"}, "rate must be"),
    ],
)
def test_refusal_names_the_cause(changes, cause):
    assert cause in ask("function/runs", **changes)["error"]


@given(
    some.sampled_from(["function/ground", "function/runs"]),
    some.sampled_from(list(STATE)),
    some.recursive(
        some.none() | some.booleans() | some.floats() | some.integers() | some.text(max_size=5),
        lambda inner: some.lists(inner, max_size=4),
        max_leaves=4,
    ),
)
def test_any_field_gets_an_answer_or_a_reason(topic, name, value):
    assert ask(topic, **{name: value}).keys() & {"error", "frame", "runs"}


def test_work_of_one_request_is_capped(monkeypatch):
    assert client.post("/api/menu", json={"f": "x" * 10_000}).status_code == 413
    assert len(ask("function/runs", rules=["gd"] * 100)["runs"]) == 1
    monkeypatch.setattr(question, "_MOST_SECONDS", 0)
    assert "takes too long" in ask("function/rate")["error"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://localhost"}, 200),
        ({"Origin": "http://localhost:81"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "other.example"}, 400),
        ({"Host": "localhost.other.example"}, 400),
    ],
)
def test_other_hosts_and_origins_are_refused(headers, status):
    assert client.post("/api/menu", json={}, headers=headers).status_code == status


def test_page_may_load_nothing_from_elsewhere():
    with client.get("/") as response:
        assert "default-src 'self'" in response.headers["Content-Security-Policy"]


def test_listens_on_loopback_only():
    with listen(0) as server:
        assert server.socket.getsockname()[0] == "127.0.0.1"
