"""The report: what it draws, and that it is one inert page."""

from html.parser import HTMLParser

import numpy as np
import polars as pl

HOSTILE = "<script src=//x>$a^$</script>"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [
            value for name, value in attributes if name in ("src", "href", "xlink:href")
        ]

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
    assert all(address.startswith(("#", "data:")) for address in page.addresses)
    for part in (f"Model of {HOSTILE}", f"x{HOSTILE}", "Read 200 rows", "95% from", "log loss"):
        assert part in page.text
