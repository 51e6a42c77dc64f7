"""Every form in which the table is saved gives the clean file's fit and predictions."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from saved_forms import CLEAN, EXTRAS, GRIDS, VALUES, files, text

FORMS = dict(files(GRIDS | EXTRAS))


@pytest.fixture(scope="module")
def expected():
    table = pd.DataFrame(VALUES)
    fit = smf.ols("price ~ region + income + share + member + change", table).fit()
    return fit.params, fit.fittedvalues.reindex(table.index)


@pytest.mark.parametrize("form", FORMS)
def test_form(form, expected, command, tmp_path):
    (saved := tmp_path / "saved").write_bytes(FORMS[form])
    (clean := tmp_path / "clean").write_bytes(text(CLEAN))
    model = tmp_path / "model.json"
    status, out, err = command(
        "fit", saved, "--target", "price", "--on-missing", "drop", "--json", "--save", model
    )
    assert status == 0, err
    found = json.loads(out)
    assert (found["rows_read"], found["rows_used"]) == (40, 37)
    named = {name.lower(): value for name, value in found["coefficients"].items()}
    names = expected[0].index.str.lower().str.replace("[t.true]", "").str.replace("[t.", "[")
    assert {"intercept": found["intercept"], **named} == pytest.approx(
        dict(zip(names, expected[0], strict=True))
    )
    for path in (saved, clean):
        predictions = json.loads(command("predict", model, path, "--json")[1])["predictions"]
        assert predictions[40:] == ([None] if "totals" in form and path == saved else [])
        np.testing.assert_allclose(np.array(predictions[:40], float), expected[1])
