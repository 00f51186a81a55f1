"""Browser fixtures for the dashboard tests."""

import pytest
from playwright.sync_api import expect

from benchmarks.browser import find_chromium, launch_chromium
from tests.support.dashboard_page import DashboardPage
from tests.support.environment import require_dependency

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")  # Not session scope, because Playwright occupies the thread's event loop.
def browser():
    """Provide a headless Chromium."""
    require_dependency(find_chromium(), "Chromium is not on the PATH.")
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def open_dashboard(browser, environment):
    """Provide a function that opens a `DashboardPage`. The test fails if a page has recorded any `errors`."""
    pages = []

    def open_page(view_name="Team", **options):
        pages.append(page := DashboardPage(browser, environment, **options))
        return page.open_view(view_name)

    yield open_page
    for page in pages:
        page.context.close()
        assert not page.errors
