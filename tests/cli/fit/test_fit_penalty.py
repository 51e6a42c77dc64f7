"""`--alpha cv`, `--penalty-factor` and `--bounds`."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest

import steepest as st

REAL = ["c0", "c20", "c40", "c60", "c80"]


@pytest.fixture
def frame(tmp_path, monkeypatch):
    """5 real columns and 95 useless ones."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 100))
    made = pd.DataFrame(X * np.geomspace(0.1, 100, 100)).add_prefix("c")
    made["y"] = X[:, ::20] @ [1, -1, 0.7, 0.5, -0.5] + rng.normal(size=400)
    made.to_csv("t.csv", index=False)
    return made


@pytest.fixture
def fit(command, frame):
    return lambda options: command("fit", "t.csv", "--target", "y", *shlex.split(options))


def test_the_lasso_keeps_the_real_columns_and_says_why(fit, tmp_path):
    status, out, _ = fit("--alpha cv --l1-ratio 1 --report r.html --plot p.svg")
    kept = [line.split()[0] for line in out.split("\n\n")[1].splitlines()[2:]]
    assert status == 0
    assert set(REAL) <= set(kept)
    assert f"It keeps {len(kept)} of 100 columns" in out
    assert f"Not shown: {100 - len(kept)} coefficients of exactly 0" in out
    assert "was chosen: it has the lowest held-out loss" in out
    for name in ("r.html", "p.svg"):
        assert "Chosen: alpha" in (tmp_path / name).read_text("utf-8")


def test_the_options_are_the_estimators_settings(fit, frame):
    options = "--alpha 0.3,0.1 --cv 3 --l1-ratio 1 --penalty-factor c1=0,c2=1/2 --bounds c20=0:"
    found = json.loads(fit(f"{options} --json")[1])
    chosen = {"penalty_factor": {"c1": 0, "c2": 0.5}, "bounds": {"c20": (0, None)}}
    model = st.GDRegressor(alpha=[0.3, 0.1], cv=3, l1_ratio=1, **chosen).fit(frame, "y")
    assert list(found["coefficients"].values()) == pytest.approx(model.coef_)
    assert found["path"]["loss"] == pytest.approx(model.path_.loss)
    assert min(json.loads(fit("--bounds 0: --json")[1])["coefficients"].values()) == 0


def test_a_cluster_is_held_out_whole(fit, frame):
    shops = np.arange(400) % 9
    frame.assign(shop=shops).to_csv("t.csv", index=False)
    found = json.loads(fit("--alpha 1,0.1 --cluster shop --json")[1])
    model = st.GDRegressor(alpha=[1, 0.1]).fit(frame, "y", groups=shops)
    assert found["path"]["loss"] == pytest.approx(model.path_.loss)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--alpha best", "--alpha takes a number, auto, cv"),
        ("--alpha 1,-1", "Each of --alpha"),
        ("--cv 3", "--cv is the number of folds"),
        ("--alpha cv --cv 500", "--cv 500 needs at least 500 rows"),
        ("--alpha cv --variant stochastic", "Choosing --alpha needs --variant batch"),
        ("--penalty-factor c1=0", "--penalty-factor needs a penalty"),
        ("--alpha 1 --penalty-factor c1", "--penalty-factor looks like"),
        ("--bounds age=0:", "--bounds names 'age'"),
        ("--bounds 1:0", "from low to high"),
    ],
)
def test_refusals(fit, options, words):
    status, _, err = fit(options)
    assert status == 2
    assert words in err
