"""The system's Chromium, driven by Playwright, with nothing outside this machine in reach.

Playwright is imported on use, so that the tests that need no browser run without it.
"""

import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

CHROMIUM = ("chromium", "chromium-browser", "google-chrome")
PATIENCE_MS = 60_000


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        path = next(filter(None, map(shutil.which, CHROMIUM)))
        browser = playwright.chromium.launch(executable_path=path)
        try:
            yield browser
        finally:
            browser.close()


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


def expect(subject):
    from playwright import sync_api

    sync_api.expect.set_options(timeout=PATIENCE_MS)
    return sync_api.expect(subject)


@contextmanager
def offline_page(browser, width=1100, height=700, host_may_fetch=False, **options):
    """A page that fails on any script error, and on any request to the outside.

    With `host_may_fetch`, the page around a viewer may ask for what its own template names, such
    as MathJax. That is blocked all the same.
    """
    context = browser.new_context(viewport={"width": width, "height": height}, **options)
    page = context.new_page()
    page.set_default_timeout(PATIENCE_MS)
    faults = []

    def block(route):
        if not (host_may_fetch and route.request.frame == page.main_frame):
            faults.append(f"requested {route.request.url}")
        route.abort()

    context.route(lambda url: urlsplit(url).hostname not in (None, "127.0.0.1"), block)
    page.on("pageerror", lambda error: faults.append(error.stack or error.message))
    try:
        yield page
    finally:
        context.close()
    assert not faults, faults
