"""Asks and replies: waiting, late answers, recipient resolution, reassignment and expiry."""

import subprocess

import pytest

from ncp_broker.cli.stdio_client import SIDECAR_EXECUTABLE
from ncp_sidecar.errors import ErrorCode
from tests.support.environment import count_reference_tokens, parse_message_ids, wait_until
from tests.support.fake_host import FakeHostChat, install_fake_codex
from tests.support.result_checks import assert_inbox_empty, parse_header_field


def assert_answer_arrives(json_agent, ask_id, expected_state):
    (message,) = json_agent.call_json("ncp_inbox", wait_seconds=30)["messages"]
    assert message["type"] == "answer"
    assert message["state"] == expected_state
    assert message["ref"] == ask_id


def test_answer_within_wait_is_returned_as_result_and_not_as_mail(shared_environment):
    asker, recipient = shared_environment.start_agents("claude", "codex")

    request_id = asker.start_tool_call("ncp_ask", to="codex", message="Where is the TTL set?", kind="task")
    inbox = recipient.read_inbox(wait_seconds=30)
    assert "from:claude t:ask kind:task" in inbox
    assert "ncp_reply" in inbox
    assert "\n  Where is the TTL set?" in inbox

    (ask_id,) = parse_message_ids(inbox)
    assert recipient.call_tool("ncp_reply", id=ask_id, message="In cache.py.") == f"ask id:{ask_id} state:answered"
    result = asker.wait_for_tool_text(request_id)
    assert result.startswith(f"ask id:{ask_id} to:{recipient.address} state:answered")
    assert result.endswith("  In cache.py.")
    assert_inbox_empty(asker)
    assert_inbox_empty(recipient)

    refusal = recipient.get_refusal("ncp_reply", id=ask_id, message="Again.")
    assert refusal.code == ErrorCode.ASK_ENDED
    assert "answered" in refusal.message


@pytest.mark.parametrize(("decline", "expected_state"), [(False, "answered"), (True, "declined")])
def test_late_answer_is_mailed_only_to_asking_chat(shared_environment, decline, expected_state):
    recipient, *same_name_agents = shared_environment.start_agents("codex", "claude", "claude")
    asker = shared_environment.start_json_agent("claude")

    (ask,) = asker.call_json("ncp_ask", to="codex", message="Well?", wait_seconds=0.1)["asks"]
    assert ask["state"] == "queued"
    assert ask["answer"] is None
    error_code = same_name_agents[0].get_error_code("ncp_reply", id=ask["id"], message="Not mine.")
    assert error_code == ErrorCode.RECORD_NOT_FOUND

    recipient.reply_to_next_ask(decline=decline)
    assert_answer_arrives(asker, ask["id"], expected_state)
    for agent in same_name_agents:
        assert_inbox_empty(agent)


def test_wait_ends_when_recipient_asks_back(shared_environment):
    manager, worker = shared_environment.start_agents("manager", "worker")
    manager_request_id = manager.start_tool_call("ncp_ask", to="worker", message="Drop the table.", wait_seconds=50)
    worker.read_inbox(wait_seconds=30)

    worker_request_id = worker.start_tool_call("ncp_ask", to="manager", message="Really?", wait_seconds=50)

    assert "unread:1" in manager.wait_for_tool_text(manager_request_id)
    manager.reply_to_next_ask("No.")
    assert "state:answered" in worker.wait_for_tool_text(worker_request_id)


def test_wait_is_capped_below_host_timeout(shared_environment):
    asker, _ = shared_environment.start_agents("asker", "recipient")
    arguments = {"to": "recipient", "message": "?", "wait_seconds": 90}

    asker.send_request("tools/call", {"name": "ncp_ask", "arguments": arguments, "_meta": {"progressToken": 1}})

    assert asker.receive_message()["params"]["total"] == 50


def test_ask_that_exceeds_max_wait_returns_queued_and_is_answered_by_mail(environment):
    environment.start_broker(max_ask_wait_seconds=0.1)
    asker, recipient = environment.start_agents("asker", "recipient")

    result = asker.call_tool("ncp_ask", to="recipient", message="?", wait_seconds=3600)
    assert parse_header_field(result, "state") == "queued"
    assert "ncp_inbox" in result.splitlines()[-1]

    recipient.reply_to_next_ask("At last.")
    assert f"ref:{parse_header_field(result, 'id')}\n  At last." in asker.read_inbox()


def test_broadcast_ask_returns_every_answer_within_token_budget(shared_environment):
    asker, verbose, concise, declining = shared_environment.start_agents("asker", "verbose", "concise", "declining")

    request_id = asker.start_tool_call("ncp_ask", to="*", message="Opinions?")
    verbose.reply_to_next_ask("many words " * 5000)
    concise.reply_to_next_ask("Use Redis.")
    declining.reply_to_next_ask("Not my field.", decline=True)
    result = asker.wait_for_tool_text(request_id)

    assert result.count("state:answered") == 4  # Each answer has an ask header and a message header.
    assert "Use Redis." in result
    assert "Not my field." in result
    assert len(parse_message_ids(result)) == 3
    assert count_reference_tokens(result) < 2200


def test_unknown_or_ambiguous_recipient_is_refused_with_candidate_addresses(environment):
    advance_clock = environment.start_broker_with_clock()
    asker, reviewer, idle, active = environment.start_agents("asker", "reviewer", "codex", "codex")

    refusal = asker.get_refusal("ncp_ask", to="reveiwer", message="?")
    assert refusal.code == ErrorCode.CHAT_NOT_FOUND
    assert f"{reviewer.address}, {idle.address}, {active.address}" in refusal.message
    assert asker.address not in refusal.message

    refusal = asker.get_refusal("ncp_ask", to="codex", message="?")
    assert refusal.code == ErrorCode.AMBIGUOUS_NAME
    assert idle.address in refusal.message
    assert active.address in refusal.message

    advance_clock(hours=1)
    active_address = active.address  # This call makes it the only recently active chat of its name.
    result = asker.call_tool("ncp_ask", to="codex", message="?", wait_seconds=0)
    assert parse_header_field(result, "to") == active_address

    assert asker.get_error_code("ncp_ask", to="asker", message="?") == ErrorCode.CHAT_NOT_FOUND
    assert len(environment.export_records(kind="message")) == 1


def test_ask_is_reassigned_to_next_chat_and_then_ends_as_gone(environment):
    advance_clock = environment.start_broker_with_clock()
    asker = environment.start_json_agent()
    (first_recipient,) = environment.start_agents("codex")
    ask_id = asker.call_json("ncp_ask", to="codex", message="?", wait_seconds=0)["asks"][0]["id"]
    first_recipient.read_inbox()
    first_recipient.call_tool("ncp_peers")  # Acknowledges the delivery. The ask stays open.

    first_recipient.kill()
    wait_until(lambda: not asker.call_json("ncp_peers")["peers"])
    with environment.start_agent("codex") as second_recipient:
        assert parse_message_ids(second_recipient.read_inbox()) == [ask_id]

    wait_until(lambda: not asker.call_json("ncp_peers")["peers"])
    advance_clock(seconds=61)
    assert_answer_arrives(asker, ask_id, "gone")
    assert_inbox_empty(environment.start_agent("codex"))


def test_unanswered_ask_expires(environment):
    environment.write_user_config("[mail]\nask_hours = 0.0002")
    asker = environment.start_json_agent()
    (recipient,) = environment.start_agents("codex")

    (ask,) = asker.call_json("ncp_ask", to="codex", message="?")["asks"]

    assert ask["state"] == "expired"
    assert ask["answer"] is None
    assert "in time" in ask["detail"]
    assert_inbox_empty(recipient)


def test_waiting_ask_survives_broker_crash_and_is_stored_once(environment):
    asker, recipient = environment.start_agents("asker", "recipient")
    request_id = asker.start_tool_call("ncp_ask", to="recipient", message="?", wait_seconds=50)
    (ask_id,) = parse_message_ids(recipient.read_inbox(wait_seconds=30))

    environment.get_broker_process().kill()
    recipient.call_tool("ncp_reply", id=ask_id, message="Still here.")

    assert "Still here." in asker.wait_for_tool_text(request_id)
    assert [message["type"] for message in environment.export_records(kind="message")] == ["ask", "answer"]


def test_ask_command_prints_answer(shared_environment):
    (recipient,) = shared_environment.start_agents("codex")
    command = [SIDECAR_EXECUTABLE.with_name("ncp"), "ask", "codex", "Where is the TTL set?"]

    with subprocess.Popen(
        command, env=shared_environment.variables, cwd=shared_environment.project, stdout=subprocess.PIPE, text=True
    ) as process:
        recipient.reply_to_next_ask("In cache.py.")
        assert "In cache.py." in process.stdout.read()

    assert process.returncode == 0
    assert shared_environment.run_cli_json("inbox")["messages"] == []


def test_late_answer_to_ask_command_goes_to_user_inbox(shared_environment):
    (recipient,) = shared_environment.start_agents("codex")

    (ask,) = shared_environment.run_cli_json("ask", "codex", "And later?", "--wait-seconds", "0")["asks"]
    assert ask["state"] == "queued"

    recipient.reply_to_next_ask("Later.")
    assert "Later." in shared_environment.run_cli_expecting_success("inbox")


@pytest.mark.parametrize(("target", "expected_code"), [("codex", ErrorCode.CHAT_NOT_FOUND), ("*", ErrorCode.NO_LINE)])
def test_chat_cannot_be_asked_before_its_first_prompt(shared_environment, target, expected_code):
    FakeHostChat(shared_environment, "codex")

    refusal = shared_environment.get_cli_refusal("ask", target, "?")

    assert refusal.code == expected_code
    assert "first prompt" in refusal.message


@pytest.mark.parametrize("is_read", [True, False])
def test_ask_result_reports_turn_that_ended_without_answer(environment, is_read):
    wake_listener = install_fake_codex(environment)
    chat = FakeHostChat(environment, "codex").complete_turn()
    asker = environment.start_agent("asker")
    request_id = asker.start_tool_call("ncp_ask", to="codex", message="?", wait_seconds=50)
    chat.submit_prompt(wake_listener.receive_text())
    if is_read:
        chat.call_tool("ncp_inbox")

    assert chat.get_hook_output("Stop")
    assert not chat.get_hook_output("Stop", stop_hook_active=True)
    chat.call_tool("ncp_ask", to="asker", message="This ends your wait.", wait_seconds=0)
    result = asker.wait_for_tool_text(request_id)

    assert "next prompt" in result
    assert "being woken" not in result
    assert ("state:acknowledged" in result) == is_read
    assert ("without answering" in result) == is_read
