"""Accessibility and layout of every view, with and without data, in each display mode.

With SCREENSHOTS=DIRECTORY, the tests also save a screenshot of each view in that directory.
"""

import os
import re
from typing import NamedTuple

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.support.sample_data import SampleData


class DetailScreen(NamedTuple):
    """A screen that is reached by clicking the buttons that match `button_patterns` in the view `view_name`."""

    name: str
    view_name: str
    button_patterns: list[str]
    expected_text: str


VIEW_NAMES = ("Team", "Conversations", "Memory", "Work", "Cost", "Storage", "Agents")
DETAIL_SCREENS = (
    DetailScreen("Chat", "Team", ["Fix the crash"], "Free its claims"),
    DetailScreen("Thread", "Conversations", ["leave the cache alone"], "Nothing overrides it"),
    DetailScreen("Opinions", "Conversations", ["Second opinions"], "412 live"),
    DetailScreen("Note", "Memory", ["60 s for ACH"], "History"),
    DetailScreen("Question", "Memory", ["60 s for ACH", "Forget"], "for good"),
    DetailScreen("Graph", "Memory", ["Graph"], "caused by"),
    DetailScreen("Review", "Work", ["Please review"], "+    if (payment"),
)
PAGE_OPTIONS_BY_MODE = {
    "light": {"color_scheme": "light"},
    "dark": {"color_scheme": "dark"},
    "narrow": {"color_scheme": "light", "width": 420},
}
HAS_HORIZONTAL_OVERFLOW_SCRIPT = """
    [...document.querySelectorAll("html, .page, .panel")].some((element) => element.scrollWidth > element.clientWidth)
"""


def audit_screen(page, screen_name):
    """Assert that the loaded screen has no serious accessibility violation and no horizontal overflow."""
    expect(page.locator("main > *").first).to_be_attached()
    expect(page.locator(".loading")).to_have_count(0)
    if screenshot_directory := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{screenshot_directory}/{screen_name}.png")
    failures = [
        f"{violation['id']}: {node['html']}: {node['failureSummary']}"
        for violation in Axe().run(page.browser_page).response["violations"]
        if violation["impact"] in ("serious", "critical")
        for node in violation["nodes"]
    ]
    assert failures == [], screen_name
    assert not page.evaluate(HAS_HORIZONTAL_OVERFLOW_SCRIPT), screen_name


@pytest.mark.parametrize("mode", PAGE_OPTIONS_BY_MODE)
def test_empty_views_are_accessible_and_show_placeholder(open_dashboard, mode):
    page = open_dashboard(**PAGE_OPTIONS_BY_MODE[mode])

    for view_name in VIEW_NAMES:
        audit_screen(page.open_view(view_name), f"empty-{mode}-{view_name}")
        expect(page.locator("main")).to_contain_text(re.compile("No chat is open|yet|not found"))


@pytest.mark.parametrize("mode", PAGE_OPTIONS_BY_MODE)
def test_populated_views_are_accessible(environment, open_dashboard, mode):
    SampleData(environment)
    page = open_dashboard(**PAGE_OPTIONS_BY_MODE[mode])

    page.assert_text_visible("I am about to reset the test database.")
    audit_screen(page, f"{mode}-Held")
    page.get_button("Deny").click()

    for view_name in VIEW_NAMES:
        audit_screen(page.open_view(view_name), f"{mode}-{view_name}")

    for screen in DETAIL_SCREENS:
        page.open_view("Cost").open_view(screen.view_name)  # Leaving a view resets its selection.
        for button_pattern in screen.button_patterns:
            page.get_button(re.compile(button_pattern)).first.click()
        page.assert_text_visible(screen.expected_text)
        audit_screen(page, f"{mode}-{screen.name}")
        page.keyboard.press("Escape")

    page.open_view("Memory").get_button("Agent's view").click()
    page.get_by_role("searchbox").fill("why do trial retries crash")
    page.assert_text_visible("[NCP:SUBCONSCIOUS]")
    audit_screen(page, f"{mode}-Context")
