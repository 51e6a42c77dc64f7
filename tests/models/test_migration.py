"""What release 0.1.0 stored, in `released/`, opens whole. Today's pickles name no inner class."""

import io
import json
import pickle
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracle import LOSSES, model_for, table, theta_of

import steepest as st

RELEASED = Path(__file__).with_name("released")
EXPECTED = json.loads((RELEASED / "expected.json").read_bytes())
ROWS = pd.read_csv(RELEASED / "rows.csv")

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def first_five(model, rows=ROWS):
    return getattr(model, "predict_proba", model.predict)(rows[:5])


@pytest.mark.parametrize("name", ["squared", "huber-lasso", "poisson", "softmax"])
def test_model_files(name, tmp_path):
    model = st.load(RELEASED / f"{name}.json")
    model.save(tmp_path / "again.json")
    for loaded in (model, st.load(tmp_path / "again.json")):
        assert_allclose(first_five(loaded), EXPECTED[f"{name}.json"], rtol=1e-8)


def test_the_commands_file_keeps_its_missing_code_through_python(command, tmp_path):
    (tmp_path / "new.csv").write_text("area,discount %,garden\n70.1,8.5%,yes\n-999,5%,no\n")
    pickle.loads(pickle.dumps(st.load(RELEASED / "command.json"))).save(tmp_path / "again.json")
    _, out, _ = command("predict", tmp_path / "again.json", tmp_path / "new.csv", "--json")
    assert json.loads(out)["predictions"] == [pytest.approx(EXPECTED["command.json"][0]), None]


def test_a_pipeline_from_joblib():
    with st.old_pickles():
        pipeline = joblib.load(RELEASED / "pipeline.joblib")
    pipeline = pickle.loads(pickle.dumps(pipeline))
    found = first_five(pipeline, ROWS[["income", "age"]])
    assert_allclose(found, EXPECTED["pipeline.joblib"], rtol=1e-8)
    assert len(pipeline[-1].result_.loss_history) > 1
    assert "steepest.models.fitting" not in sys.modules


def test_a_stream_goes_on():
    with st.old_pickles():
        model = pickle.loads((RELEASED / "stream.pickle").read_bytes())
    assert_allclose(first_five(model), EXPECTED["stream.pickle"])
    model.partial_fit(ROWS[["income", "age", "region"]][60:], ROWS.spend[60:])
    later = EXPECTED["stream.pickle, after partial_fit on the last 60 rows"]
    assert_allclose(first_five(model), later)


@pytest.mark.parametrize("name", ["huber", "poisson", "softmax", "adam"])
def test_streams_of_other_losses_and_rules(name):
    """Each is stored with what the release predicted, at once and after the other rows."""
    with st.old_pickles():
        stored = pickle.loads((RELEASED / "streams.pickle").read_bytes())
    model, columns, target, at_once, later = stored[name]
    assert_allclose(first_five(model, ROWS[columns]), at_once, rtol=1e-12)
    rtol = 1e-12 if name == "adam" else 0.1  # The release's own method had a stronger prior.
    model.partial_fit(ROWS[columns][60:], ROWS[target][60:])
    assert_allclose(first_five(model, ROWS[columns]), later, rtol=rtol)


class Names(pickle.Unpickler):
    def find_class(self, module, name):
        if module.startswith("steepest"):
            self.ours.add(f"{module}.{name}")
        return super().find_class(module, name)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("named_rule", [False, True])
def test_a_pickle_names_only_the_public_class(loss, named_rule):
    X, y = table(loss, raw=False)
    X = pd.DataFrame(X, columns=list("abcd")).assign(g=np.tile(["u", "v"], 200))
    rule = {"method": st.Adam(), "learning_rate": st.Cosine(0.1)} if named_rule else {}
    model = model_for(loss, variant=st.GradientDescentVariant.BATCH, **rule)
    model.partial_fit(X, y, **{"classes": np.unique(y)} if hasattr(model, "predict_proba") else {})
    model.note = "mine"
    reader = Names(io.BytesIO(pickle.dumps(model)))
    reader.ours = set()
    loaded = reader.load()
    assert reader.ours == {f"steepest.{type(model).__name__}"}
    assert (loaded.get_params(), loaded.note) == (model.get_params(), "mine")
    assert np.array_equal(theta_of(loaded.partial_fit(X, y)), theta_of(model.partial_fit(X, y)))


def test_a_pickle_from_a_newer_version_is_refused():
    state = st.GDRegressor().__getstate__() | {"version": 99}
    with pytest.raises(ValueError, match="newer steepest"):
        st.GDRegressor().__setstate__(state)
