"""The report: what it draws, and that it is one inert page."""

from html.parser import HTMLParser

import numpy as np
import polars as pl

import steepest as st
from steepest.plots.report import fit_figure

HOSTILE = "<script src=//x>$a^$</script>"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data + " "


def test_the_page_is_offline_and_names_stay_text(command, tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=200)
    labels = np.where(x + random.normal(size=200) > 0, HOSTILE, "0 other")
    table = pl.DataFrame({f"x{HOSTILE}": x, HOSTILE: labels})
    table.write_csv(data := tmp_path / "a.csv")
    options = ["--target", 2, "--alpha", 0, "--holdout", 0.25]
    assert command("fit", data, *options, "--report", tmp_path / "r.html")[0] == 0
    page = Page((tmp_path / "r.html").read_text(encoding="utf-8"))
    assert "script" not in page.tags
    assert [address[:14] for address in page.addresses] == ["data:image/png"]
    for part in (f"Model of {HOSTILE}", f"x{HOSTILE}", "Read 200 rows", "95% from", "log loss"):
        assert part in page.text


def test_residuals_are_drawn_against_predictions():
    x, y = st.create_sample_data()
    model = st.GDRegressor().fit(x, y := y.ravel())
    line = np.polyval(np.polyfit(x.ravel(), y, 1), x.ravel())
    losses, residuals = fit_figure(model, y, model.predict(x), np.ones(100), False).axes
    np.testing.assert_array_equal(losses.lines[0].get_ydata(), model.result_.loss_history)
    np.testing.assert_allclose(residuals.collections[0].get_offsets(), np.c_[line, y - line])


def test_calibration_shows_chances_that_are_twice_too_high():
    random = np.random.default_rng(0)
    said = random.random(20_000)
    happened = random.random(20_000) < said / 2
    model = st.GDClassifier().fit(said[:, None], happened)
    arrays = np.c_[~happened, happened], np.c_[1 - said, said], np.ones(20_000)
    x, y = fit_figure(model, *arrays, True).axes[1].lines[1].get_data()
    np.testing.assert_allclose(x, np.linspace(0.05, 0.95, 10), atol=0.02)
    np.testing.assert_allclose(y, x / 2, atol=0.04)
