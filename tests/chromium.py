"""Headless Chromium, for the explorer's tests and its benchmark."""

import os
import shutil

from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    " --disable-component-update --disable-sync --window-size=1400,900"
)


def is_installed():
    return bool(shutil.which("chromium") and shutil.which("chromedriver"))


def chromium():
    """A browser that records its console. It quits at the end of a `with` block."""
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0  # It cannot sandbox itself then.
    for flag in FLAGS.split() + ["--no-sandbox"] * as_root:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


def until(browser, condition):
    """Wait for a condition. The limit allows for a first compilation."""
    return WebDriverWait(browser, 90, poll_frequency=0.02).until(lambda _: condition())


def settle(browser):
    """Wait until the page has drawn every answer that it asked for."""
    until(browser, lambda: browser.execute_script("return document.body.ariaBusy") == "false")
