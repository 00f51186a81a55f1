"""Headless Chromium, for the dashboard's benchmark and tests."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator

from playwright.sync_api import Browser, sync_playwright

# A headless page is never hidden, so this simulates the property and the event of a browser that hides it.
SET_HIDDEN_SCRIPT = """(isHidden) => {
    Object.defineProperty(document, "hidden", { value: isHidden, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""
# Counts all later DOM mutations in `window.changes`.
COUNT_MUTATIONS_SCRIPT = """() => {
    window.changes = 0;
    const options = { subtree: true, childList: true, attributes: true, characterData: true };
    new MutationObserver((mutations) => (window.changes += mutations.length)).observe(document.body, options);
}"""

_DISABLE_DNS_ARGUMENT = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


def find_chromium() -> str | None:
    """Return the path of Chromium or Chrome, or None if neither is on the PATH."""
    return shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


@contextlib.contextmanager
def launch_chromium() -> Iterator[Browser]:
    """Launch Chromium with a temporary home directory and without name resolution."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home_directory, sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=find_chromium(),
            env={"HOME": home_directory, "PATH": os.defpath},
            args=[_DISABLE_DNS_ARGUMENT],
        )
