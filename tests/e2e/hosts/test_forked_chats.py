"""The token counts of chats that the real hosts fork."""

import pytest

from tests.support.environment import wait_until
from tests.support.host_drivers import ClaudeDriver, CodexDriver, OpenCodeDriver
from tests.support.host_setup import CODEX_UNRESTRICTED_OPTIONS, connect_hosts

INPUT_TOKENS_PER_RESPONSE = 111


def run_turn_and_fork(environment, host):
    if host.name != "codex":
        host.run_headless_turn()
        host.run_headless_turn(options=("--continue", "--fork-session" if host.name == "claude" else "--fork"))
        return
    host.run_headless_turn(options=CODEX_UNRESTRICTED_OPTIONS)
    (parent,) = [chat for chat in environment.export_records(kind="chat") if chat["host"] == "codex"]
    host.run_command("exec", *CODEX_UNRESTRICTED_OPTIONS, "fork", parent["key"].removeprefix("codex:"), "again")


def count_chats_with_tokens(environment):
    chats = environment.export_records(kind="chat")
    return sum(any(chat["reading"].get("facts", {}).get("tokens", ())) for chat in chats)


@pytest.mark.parametrize("driver_class", [ClaudeDriver, CodexDriver, OpenCodeDriver], ids=lambda driver: driver.name)
def test_fork_does_not_count_tokens_of_its_parent(environment, driver_class):
    (host,) = connect_hosts(environment, driver_class)

    run_turn_and_fork(environment, host)

    wait_until(lambda: count_chats_with_tokens(environment) == 2)
    wait_until(lambda: environment.run_cli_json("cost")["total"]["input_tokens"] == 2 * INPUT_TOKENS_PER_RESPONSE)
