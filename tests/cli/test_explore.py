import socket
from urllib.parse import parse_qs, urlsplit

import pytest
from werkzeug.serving import BaseWSGIServer


@pytest.fixture(autouse=True)
def _stop_at_once(monkeypatch):
    monkeypatch.setattr(BaseWSGIServer, "serve_forever", BaseWSGIServer.server_close)


@pytest.mark.parametrize(
    ("typed", "formula"),
    [
        ("-exp(-x^2) + 1", "-exp(-x^2) + 1"),
        ("bowl", "x^2 + 2y^2"),
        ("Rosenbrock", "(1 - x)^2 + 100(y - x^2)^2"),
        ("narrow valley", "x^2 + 25y^2"),
    ],
)
def test_prints_an_address_that_holds_the_formula(command, typed, formula):
    status, out, _ = command("explore", typed, "--port", 0, "--no-browser")
    address = urlsplit(out.strip())
    assert (status, address.hostname) == (0, "127.0.0.1")
    assert address.port > 0
    assert parse_qs(address.query) == {"f": [formula]}


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("x +", "ends too soon"),
        ("a + b + c", "one or two variables"),
        ("Rosenbrok", "is no surface"),
        ("--prot", "no option"),
    ],
)
def test_a_slip_is_told_before_the_page_opens(command, typed, cause):
    status, out, err = command("explore", typed, "--port", 0, "--no-browser")
    assert (status, out) == (2, "")
    assert cause in err


def test_a_taken_port_is_named(command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, _, err = command("explore", "--port", taken.getsockname()[1], "--no-browser")
    assert status == 2
    assert "Try --port 0" in err
