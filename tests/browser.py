"""A real browser, for the service's pages."""

import itertools
import os
import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

_PICTURES = itertools.count(10)
SCREENS = {"phone": {"width": 390, "height": 844}, "desktop": {"width": 1280, "height": 800}}
# The text of each element that lies, wholly or in part, beside the screen.
_OFF_SCREEN = """() => [...document.querySelectorAll("body *")]
    .filter(each => each.checkVisibility() && each.getBoundingClientRect().right > innerWidth)
    .map(each => each.innerText)"""


@pytest.fixture
def page():
    chromium = shutil.which("chromium")
    assert chromium, "These tests need `chromium` on PATH."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        page = browser.new_page()
        page.set_default_timeout(120_000)
        yield page
        browser.close()


def assert_fits(page):
    """Nothing needs scrolling sideways, on a phone or on a desktop. It leaves the page at the desktop's size.

    With SCREENSHOTS set to a folder, it also saves a picture at each size.
    """
    for name, size in SCREENS.items():
        page.set_viewport_size(size)
        if folder := os.environ.get("SCREENSHOTS"):
            title = re.sub(r"\W+", "-", page.title())
            page.screenshot(path=f"{folder}/{next(_PICTURES)}-{title}-{name}.png", full_page=True)
        assert page.evaluate(_OFF_SCREEN) == [], name


def follow(target):
    """Clicks a link or a button and waits for the next page, which a click alone does not."""
    with target.page.expect_navigation():
        target.click()
