"""Wakes: which messages cause one, how each host is woken, and the limits that stop loops."""

import json
from typing import NamedTuple

import pytest

from ncp_broker.host_metadata import WAKE_EXPLANATION
from tests.support import broker_faults
from tests.support.environment import parse_message_ids, wait_until
from tests.support.fake_host import FakeHostChat, SocketListener, install_fake_codex


class CodexInvocation(NamedTuple):
    """The arguments and the CODEX_HOME that the fake `codex` received."""

    subcommand: str
    thread_option: str
    prompt: str
    codex_home: str | None


def receive_invocation(codex):
    return CodexInvocation(*json.loads(codex.receive_text()))


def list_wake_errors(environment):
    """Return the error of each recorded wake, which is None while it is pending and "" after success."""
    # This write is queued behind any transaction that is recording a wake.
    environment.run_cli_expecting_success("emit", "--to", "nobody", "flush")
    return [error for (error,) in environment.query_rows("SELECT error FROM wakes")]


def count_wakes(environment):
    return len(list_wake_errors(environment))


def wait_for_user_mail(environment, expected_text):
    """Wait until the user receives a message that contains `expected_text`, and return the output of `ncp inbox`."""

    def read_matching_inbox():
        inbox_text = environment.run_cli_expecting_success("inbox")
        return inbox_text if expected_text in inbox_text else None

    return wait_until(read_matching_inbox)


def test_ask_wakes_codex_with_environment_recorded_by_connect(environment):
    original_search_path = environment.variables["PATH"]
    codex_home = str(environment.root_directory / "custom")
    codex = install_fake_codex(environment)
    environment.run_cli_expecting_success("connect", "codex", "--yes", CODEX_HOME=codex_home)
    environment.variables["PATH"] = original_search_path
    chat = FakeHostChat(environment, "codex").complete_turn()
    (asker,) = environment.start_agents("asker")

    ask_result = asker.call_tool("ncp_ask", to="codex", message="$(rm -rf x)", wait_seconds=0)

    assert "being woken" in ask_result
    invocation = receive_invocation(codex)
    assert invocation.subcommand == "queue"
    assert invocation.thread_option == f"--thread={chat.id}"
    assert invocation.codex_home == codex_home
    assert f"ask from {asker.address}" in invocation.prompt
    assert "rm -rf" not in invocation.prompt
    # An exit status of 0 does not prove that the chat received the ask.
    wait_until(lambda: "" in list_wake_errors(environment))
    assert environment.export_records(kind="delivery")[0]["state"] == "queued"


def test_only_asks_answers_and_urgent_whispers_cause_wakes(environment):
    codex = install_fake_codex(environment)
    chat = FakeHostChat(environment, "codex").complete_turn()
    (peer,) = environment.start_agents("peer")

    def start_woken_turn():
        chat.submit_prompt(receive_invocation(codex).prompt)
        chat.call_tool("ncp_inbox")

    peer.send_whisper("codex", "not urgent", type="request", signals={"urgency": 0.6})
    assert count_wakes(environment) == 0

    peer.send_whisper("codex", "urgent", signals={"urgency": 0.7})
    start_woken_turn()
    chat.get_hook_output("Stop")

    peer.send_whisper("codex", "the disk is full", type="alert")
    start_woken_turn()
    chat.call_tool("ncp_ask", to="peer", message="?", wait_seconds=0)
    chat.get_hook_output("Stop")

    peer.reply_to_next_ask()
    assert f"answer from {peer.address}" in receive_invocation(codex).prompt
    assert count_wakes(environment) == 3


def test_message_that_is_read_first_causes_no_wake(environment):
    install_fake_codex(environment)
    chat = FakeHostChat(environment, "codex")
    (sender,) = environment.start_agents("sender")
    chat.submit_prompt()
    sender.send_whisper("codex", "urgent", type="alert")
    chat.call_tool("ncp_inbox")
    assert chat.get_hook_output("Stop") == {}
    assert count_wakes(environment) == 0

    # A background task of the idle chat waits for messages.
    metadata = {"threadId": chat.id, "progressToken": 1}
    params = {"name": "ncp_inbox", "arguments": {"wait_seconds": 60}, "_meta": metadata}
    request_id = chat.agent.send_request("tools/call", params)
    chat.agent.receive_message()
    message_id = sender.send_whisper("codex", "urgent again", type="alert")
    assert parse_message_ids(chat.agent.wait_for_tool_text(request_id)) == [message_id]
    assert count_wakes(environment) == 0


def test_failed_wake_is_reported_and_retried_at_next_ask(environment):
    codex = install_fake_codex(environment, exit_status=1)
    environment.run_cli_expecting_success("connect", "--yes")
    FakeHostChat(environment, "codex").complete_turn()
    asker = environment.start_agent("asker")

    asker.send_ask("codex")
    codex.receive_text()

    assert "codex-" in wait_for_user_mail(environment, "ncp doctor")
    wake_error = environment.get_status()["wake_problems"]["codex"]
    assert "status 1" in wake_error
    wait_until(lambda: wake_error in asker.call_tool("ncp_ask", to="codex", message="?", wait_seconds=1))
    assert f"ask from {asker.address}" in receive_invocation(codex).prompt
    assert "FAIL wake" in environment.run_cli("doctor").stdout


def test_restart_does_not_repeat_completed_wake(environment):
    codex = install_fake_codex(environment)
    FakeHostChat(environment, "codex").complete_turn()
    environment.start_agent("asker").send_ask("codex")
    codex.receive_text()
    wait_until(lambda: "" in list_wake_errors(environment))

    environment.run_cli_expecting_success("stop")

    assert list_wake_errors(environment) == [""]
    assert count_wakes(environment) == 1  # A repeated wake could be recorded after the first query.
    with pytest.raises(BlockingIOError):
        codex.receive_text(timeout_seconds=0)


def test_claude_is_woken_through_messaging_socket_once_user_enables_it(environment):
    token = "messaging-token"
    listener = SocketListener(environment)
    chat = FakeHostChat(environment, CLAUDE_CODE_MESSAGING_SOCKET=listener.path, CLAUDE_CODE_MESSAGING_TOKEN=token)
    chat.complete_turn()
    wait_until(lambda: list(environment.home.pipe_directory.glob("????????")))
    (asker,) = environment.start_agents("asker")

    assert "--wake" in asker.call_tool("ncp_ask", to="claude", message="?", wait_seconds=0)
    assert count_wakes(environment) == 0

    environment.run_cli_expecting_success("stop")  # The wake must not depend on a connected sidecar.
    assert WAKE_EXPLANATION in environment.run_cli_expecting_success("chat", "claude", "--wake")

    authentication, prompt = map(json.loads, listener.receive_text().splitlines())
    assert authentication == {"type": "auth", "token": token}
    assert "ncp_reply" in prompt["message"]["content"]
    assert token not in environment.run_cli_expecting_success("export")
    assert token not in str(environment.get_broker_process().environ())
    assert chat.get_chat_settings()["state"] == "idle"


def test_signal_file_wakes_only_recipient_when_there_is_no_messaging_socket(environment):
    environment.write_user_config("[wake]\nclaude = true")
    recipient = FakeHostChat(environment)
    other_chat = FakeHostChat(environment)
    recipient.get_hook_output("SessionStart", source="startup")
    other_chat.complete_turn()
    asker = environment.start_agent("asker")

    asker.send_ask(recipient.address)
    wait_until(environment.home.wake_signal_file.read_text)

    event_fields = {"file_path": str(environment.home.wake_signal_file), "event": "change"}
    assert other_chat.run_hook("FileChanged", **event_fields).returncode == 0
    result = recipient.run_hook("FileChanged", **event_fields)
    assert result.returncode == 2
    assert f"ask from {asker.address}" in result.stderr.decode()
    assert recipient.run_hook("FileChanged", **event_fields).returncode == 0


def test_wakes_cannot_be_enabled_for_gemini(shared_environment):
    FakeHostChat(shared_environment, "gemini").complete_turn()

    refusal = shared_environment.get_cli_refusal("chat", "gemini", "--wake")

    assert refusal.code == "invalid_argument"
    assert "gemini-" in refusal.message


@pytest.mark.parametrize("chat_count", [2, 3])
def test_message_loop_is_stopped_and_reported_to_user(environment, chat_count):
    environment.write_user_config("[wake]\nturns_without_user = 3")
    codex = install_fake_codex(environment)
    chats = [FakeHostChat(environment, "codex").complete_turn() for _ in range(chat_count)]
    chats_by_thread_option = {f"--thread={chat.id}": chat for chat in chats}
    addresses = [chat.address for chat in chats]

    environment.start_agent("starter").send_whisper(addresses[0], "thanks", type="alert")
    for turn_index in range(3 * chat_count):
        invocation = receive_invocation(codex)
        chat = chats_by_thread_option[invocation.thread_option]
        chat.submit_prompt(invocation.prompt)
        assert parse_message_ids(chat.call_tool("ncp_inbox"))
        next_address = addresses[(turn_index + 1) % chat_count]
        chat.call_tool("ncp_emit_whisper", target=next_address, payload="thank you", type="alert")
        chat.get_hook_output("Stop")

    report = wait_for_user_mail(environment, "loop")
    assert addresses[0] in report
    assert "3 turns" in report
    assert count_wakes(environment) == 3 * chat_count

    chats[-1].submit_prompt("the user is back")
    assert f"alert from {addresses[-1]}" in receive_invocation(codex).prompt


def test_continued_turns_count_toward_turn_limit(environment):
    environment.write_user_config("[wake]\nturns_without_user = 2")
    chat = FakeHostChat(environment)
    (asker,) = environment.start_agents("asker")
    chat.submit_prompt()
    for _ in range(2):
        asker.send_ask("claude")
        assert chat.get_hook_output("Stop")["decision"] == "block"

    asker.send_ask("claude")
    stop_output = chat.get_hook_output("Stop")

    assert "decision" not in stop_output
    assert "loop" in stop_output["systemMessage"]
    assert "loop" in environment.run_cli_expecting_success("inbox")


def test_wakes_per_hour_are_limited(environment):
    environment.write_user_config("[wake]\nper_hour = 1")
    codex = install_fake_codex(environment)
    chat = FakeHostChat(environment, "codex").complete_turn()
    (asker,) = environment.start_agents("asker")
    asker.send_whisper("codex", "first", type="alert")
    codex.receive_text()
    chat.call_tool("ncp_inbox")
    chat.complete_turn()

    ask_result = asker.call_tool("ncp_ask", to="codex", message="?", wait_seconds=0)

    assert "this hour" in ask_result
    assert count_wakes(environment) == 1


def test_wake_interrupted_by_crash_is_retried_by_next_broker(environment):
    codex = install_fake_codex(environment)
    environment.start_broker(setup=broker_faults.crash_before_wake)
    FakeHostChat(environment, "codex").complete_turn()
    asker = environment.start_agent("asker")

    asker.call_tool("ncp_ask", to="codex", message="?", wait_seconds=1)

    assert f"ask from {asker.address}" in receive_invocation(codex).prompt
    assert environment.count_broker_starts() == 2


def test_wake_completes_when_command_exits_and_leaves_child_process(environment):
    install_fake_codex(environment)
    (environment.root_directory / "bin/codex").write_text("#!/bin/sh\ntail --pid=$PPID -f /dev/null &")
    FakeHostChat(environment, "codex").complete_turn()

    environment.start_agent("asker").send_ask("codex")

    assert wait_until(lambda: environment.query_rows("SELECT error FROM wakes WHERE error IS NOT NULL")) == [("",)]
