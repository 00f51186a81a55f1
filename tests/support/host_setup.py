"""Setup steps that the tests of real hosts share."""

import pytest

from tests.support.environment import wait_until
from tests.support.host_drivers import ClaudeDriver, CodexDriver, GeminiDriver, OpenCodeDriver

# With these options Codex runs hooks that the user has not trusted, and runs tools without its sandbox.
CODEX_UNRESTRICTED_OPTIONS = ("--dangerously-bypass-hook-trust", "--sandbox", "danger-full-access")

# For each driver class, the scripted model step that its host reports as a usage limit.
USAGE_LIMIT_STEPS = {
    ClaudeDriver: {"status": 429, "error": {"type": "rate_limit_error", "message": "limit"}},
    CodexDriver: {"status": 429, "error": {"type": "usage_limit_reached", "resets_at": 4_000_000_000}},
    OpenCodeDriver: {"status": 429, "error": {"message": "Rate limit reached"}, "headers": {"retry-after": 3600}},
}

parametrize_all_hosts = pytest.mark.parametrize(
    "driver_class",
    [ClaudeDriver, CodexDriver, GeminiDriver, OpenCodeDriver],
    ids=lambda driver_class: driver_class.name,
)


def connect_hosts(environment, *driver_classes, options=()):
    """Create a driver of each class, run `ncp connect` for their hosts, start the broker, and return the drivers."""
    drivers = [driver_class(environment) for driver_class in driver_classes]
    environment.run_cli_expecting_success("connect", *(driver.name for driver in drivers), "--yes", *options)
    environment.get_status()
    return drivers


def start_idle_chat(environment, driver, *options):
    """Start a host in a terminal, run one turn, and return the `TerminalSession` once the chat is idle."""
    terminal = driver.start_terminal(*options)
    if driver.name == "codex":
        terminal.select_dialog_options("2. Trust all and continue", "2. Use existing model")
    terminal.submit_prompt("hello there")
    wait_for_chat_state(environment, driver, "idle")
    return terminal


def wait_for_chat_state(environment, driver, state):
    """Wait until a chat of the driver's host is in `state`, and return its entry in `ncp status --json`."""

    def list_matching_chats():
        chats = environment.get_status()["chats"]
        return [chat for chat in chats if (chat["agent"], chat["state"]) == (driver.name, state)]

    return wait_until(list_matching_chats, 45)[0]
