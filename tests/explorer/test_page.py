"""The page in real Chromium."""

import threading
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest
from chromium import chromium, is_installed, settle, until
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

from steepest.explorer.server import listen

pytestmark = pytest.mark.skipif(
    not is_installed(), reason="the explorer's page needs chromium and chromedriver on PATH"
)


class Page:
    def __init__(self, browser, home):
        self.browser, self.home = browser, home

    def __getitem__(self, name):
        return self.browser.find_element("id", name)

    def open(self, **state):
        self.browser.get(f"{self.home}?{urlencode(state)}")
        settle(self.browser)

    def type(self, name, *keys):
        self[name].send_keys(*keys)
        settle(self.browser)

    def replace(self, name, text):
        self.type(name, Keys.CONTROL, "a", Keys.NULL, text, Keys.ENTER)

    def click(self, name):
        self[name].click()
        settle(self.browser)

    def picture(self):
        return self["map"].get_attribute("innerHTML"), self["outcomes"].text

    def address(self):
        return {k: v[0] for k, v in parse_qs(urlsplit(self.browser.current_url).query).items()}

    def reload(self, **expected):
        until(self.browser, lambda: expected.items() <= self.address().items())
        self.browser.refresh()
        settle(self.browser)


@pytest.fixture(scope="module")
def window():
    with listen(0) as server, chromium() as browser:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield Page(browser, f"http://127.0.0.1:{server.port}/")
        server.shutdown()


@pytest.fixture
def page(window):
    yield window
    assert window.browser.get_log("browser") == []


def test_type_drag_diverge_and_reload(page):
    page.open(rules="gd")
    page.replace("formula", "(x - 1)^2 + 3(y + 0.5)^2")
    assert "x = 1, y = −0.5" in page["outcomes"].text

    before = page["start"].rect
    ActionChains(page.browser).drag_and_drop_by_offset(page["start"], 70, 45).perform()
    settle(page.browser)
    moved = [page["start"].rect[axis] - before[axis] for axis in "xy"]
    assert moved == pytest.approx([70, 45], abs=2)

    for _ in range(60):
        if "Diverged" not in page["outcomes"].text:
            page.type("rate", Keys.ARROW_RIGHT)
    rate = page["rate-text"].get_property("value")
    assert "Diverged" in page["outcomes"].text
    assert 1 / 3 < float(rate) < 0.4  # The largest curvature is 6.

    picture = page.picture()
    page.reload(rate=rate)
    assert page.picture() == picture
    assert page["formula"].get_property("value") == "(x - 1)^2 + 3(y + 0.5)^2"

    page.click("good-rate")
    assert "Converged" in page["outcomes"].text


def test_bad_formula_stays_text_and_keeps_the_picture(page):
    page.open()
    picture = page.picture()
    page.replace("formula", "x + <b id=made>y</b>")
    assert "x + <b id=made>y</b>" in page["formula-error"].text
    assert not page.browser.find_elements("id", "made")
    assert page.picture() == picture
    Select(page["surface"]).select_by_visible_text("Saddle")
    settle(page.browser)
    assert not page["formula-error"].text
    assert page.picture() != picture


@pytest.mark.parametrize(
    ("state", "place"),
    [({"f": "x +"}, "formula-error"), ({"start": "a,b"}, "error"), ({"steps": "1e9"}, "error")],
)
def test_faulty_address_says_why_and_opens_the_default(page, state, place):
    page.open(**state)
    assert page[place].text
    assert "Converged" in page["outcomes"].text


def test_stepping_playing_and_racing(page):
    page.open(f="(x - 2.5)^2", start=0, rate=0.1, rules="gd", steps=10)
    page.click("forward")
    page.click("forward")
    assert "x = 0.9\nf = 2.56, ∇f = (−3.2)" in page["outcomes"].text
    arrow = page.browser.find_element("css selector", "#map .arrow")
    assert "rotate(-180)" in arrow.get_dom_attribute("transform")  # Uphill is to the left.
    page.browser.find_element("css selector", "[value=momentum]").click()
    page.type("momentum", Keys.HOME)
    assert page["outcomes"].text.count("x = 0.9\n") == 2  # Without momentum the two agree.
    page.click("play")
    until(page.browser, lambda: page["play"].text == "Play")
    assert page["at-text"].text == "step 10"


def test_second_view_fits_a_line(page):
    page.open()
    page.click("view-line")
    assert len(page.browser.find_elements("css selector", "#fit .path")) == 3
    page.type("batch", Keys.END)
    batch, stochastic, mini = (
        item.text.split("\n")[2] for item in page.browser.find_elements("css selector", "li")
    )
    assert batch == mini != stochastic
    picture = page.picture()
    page.reload(view="line", batch="100")
    assert page.picture() == picture


def test_fits_a_phone(page):
    phone = {"width": 340, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    page.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    page.open(f="a_very_long_name_for_a_variable^2 + another_long_name_for_a_variable^2")
    width = page.browser.execute_script("return document.documentElement.scrollWidth")
    page.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert width <= 340
