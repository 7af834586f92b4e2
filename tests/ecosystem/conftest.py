"""Fixtures for the tests that drive a browser."""

import pytest

from harness.browser import Console, chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def open_console(browser, serve):
    """Whatever a test does, no markup may become an element, and the browser may report nothing.

    It asks for `serve` so that a test's own bridge outlasts the page that polls it.
    """
    opened = []

    def open_console(link, **options):
        opened.append(Console(browser, link, **options))
        return opened[-1]

    yield open_console
    for console in opened:
        injected = console.page.locator(".injected").count()
        console.page.context.close()
        assert (injected, console.errors) == (0, [])
