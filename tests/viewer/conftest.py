import contextlib
import itertools

import pytest

import inspector
from inspector import examples
from tests.support.browser import browser, offline_page

__all__ = ["browser"]


@pytest.fixture(scope="session")
def gpt():
    return inspector.inspect(*examples.gpt(batch=4, length=64))


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report, a diff or plain markup as a file, and returns the page."""
    names = (tmp_path / f"{number}.html" for number in itertools.count())
    with contextlib.ExitStack() as stack:

        def visit(shown, pane=None, node=None, **options):
            page, path = stack.enter_context(offline_page(browser, **options)), next(names)
            if isinstance(shown, str):
                path.write_text(f'<!doctype html><meta charset="utf-8">{shown}', encoding="utf-8")
            else:
                shown.save(path, pane=pane, node=node)
            page.goto(path.as_uri())
            if not isinstance(shown, str):
                page.locator(".viewer").wait_for()
            return page

        yield visit
